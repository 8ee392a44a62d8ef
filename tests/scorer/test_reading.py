"""Opening a scorer: damage, foreign files, and alphabets that do not fit."""

import gzip
import hashlib
import random
import struct

import pytest

from deepspeech_pt import Alphabet, Decoder, InputError
from deepspeech_pt.scorer.package import write_weights
from deepspeech_pt.scorer.reader import open_scorer, open_verified
from deepspeech_pt.scorer.scorer import Weights
from tests.scorer.support import COMMANDS, build, random_sentences, without_our_part
from tests.support import ENGLISH, posix_only, run

ALPHABET = Alphabet.from_file(ENGLISH)
REORDERED = Alphabet((*ALPHABET.labels[1:], " "))
SWAPPED = Alphabet(tuple("".join(ALPHABET.labels).replace("ab", "ba")))
ARPA = """\\data\\
ngram 1=4
ngram 2=2
ngram 3=1

\\1-grams:
-99 <s> -0.5
-1 </s>
-0.75 a -0.25
-1.5 b

\\2-grams:
-0.125 <s> a -1
-2 a </s>

\\3-grams:
-0.0625 <s> a b

\\end\\
"""


@pytest.mark.parametrize("recorded", [True, False], ids=["ours", "DeepSpeech's"])
@pytest.mark.parametrize(
    ("alphabet", "cause"),
    [
        (REORDERED, "order"),
        (SWAPPED, "order"),
        (Alphabet(tuple(" abc")), "only the scorer has|the model has 4"),
        (Alphabet.of_bytes(), "built for an alphabet, but the model uses bytes mode"),
    ],
)
def test_another_alphabet_is_refused_at_load(tmp_path, recorded, alphabet, cause):
    scorer = build(tmp_path, "\n".join(random_sentences(300)))
    scorer = scorer if recorded else without_our_part(scorer)
    Decoder(ALPHABET, scorer=scorer)
    with pytest.raises(InputError, match=cause):
        Decoder(alphabet, scorer=scorer)


def test_a_bytes_scorer_is_refused_with_an_alphabet_and_a_word_model_in_bytes_mode(tmp_path):
    with pytest.raises(InputError, match="built for bytes mode, but the model uses an alphabet"):
        Decoder(ALPHABET, scorer=build(tmp_path, COMMANDS, "--bytes_output_mode"))
    build(tmp_path, COMMANDS)
    with pytest.raises(InputError, match="needs a model of characters"):
        Decoder(Alphabet.of_bytes(), scorer=tmp_path / "lm.arpa")


def test_a_scorer_cut_off_anywhere_is_refused(tmp_path):
    scorer = build(tmp_path, "yes\nno\n", "--binary_q_bits", 0)
    content = scorer.read_bytes()
    still_whole = {open_scorer(scorer).model.size, content.index(b"DSPT-SCR")}
    for size in set(range(len(content))) - still_whole:
        (cut := tmp_path / "cut.scorer").write_bytes(content[:size])
        with pytest.raises(InputError, match=r"cut\.scorer"):
            open_scorer(cut)
        cut.unlink()


def test_a_changed_bit_is_refused_in_ours_and_harmless_in_deepspeechs(tmp_path):
    scorer = build(tmp_path, COMMANDS, "--binary_q_bits", 2)
    draw, damaged = random.Random(0), tmp_path / "damaged.scorer"
    for path in (scorer, without_our_part(scorer)):
        refused = 0
        for _ in range(300):
            content = bytearray(path.read_bytes())
            content[draw.randrange(len(content))] ^= 1 << draw.randrange(8)
            damaged.unlink(missing_ok=True)
            damaged.write_bytes(content)
            try:
                opened = open_scorer(damaged)
                opened.check_fits(ALPHABET)
            except InputError:
                refused += 1
            else:
                assert all(abs(p) < 1e4 for p, _ in opened.model.score_sentence(COMMANDS.split()))
        assert refused == 300 if path == scorer else 0 < refused < 300


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (COMMANDS.encode(), "use `ds-scorer build`"),
        (b"EIRT\4\0\0\0", "DeepSpeech 0.6"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (gzip.compress(b"mmap lm http"), "unpack it first"),
        (ARPA[:-20].encode(), "cut off"),
        (ARPA.replace("2=2", "2=3").encode(), "line 16: there are 2 2-grams"),
        (ARPA.replace("-2 a", "-2 c").encode(), "line 14: 'c' is not among the 1-grams"),
        (ARPA.replace("-1.5", "nan").encode(), "line 10: expected a log probability"),
        (ARPA.replace("-1.5 b", "-1.5 a").encode(), "'a' is listed twice"),
    ],
)
def test_a_foreign_file_is_named_for_what_it_is(tmp_path, content, complaint):
    (path := tmp_path / "lm.scorer").write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        open_scorer(path)


@pytest.mark.parametrize(
    "content",
    [ARPA.encode(), gzip.compress(f"\ufeffMade by hand\n{ARPA}".replace("\n", "\r\n").encode())],
    ids=["plain", "compressed, from Windows"],
)
def test_an_arpa_file_may_lack_unk_and_the_suffix_of_an_ngram(tmp_path, content):
    (path := tmp_path / "lm.arpa").write_bytes(content)
    model = open_verified(path).model
    assert [p for p, _ in model.score_sentence(["a", "b"])] == [-0.125, -0.0625, -1]
    assert [p for p, _ in model.score_sentence(["b", "a", "b"])] == [-2, -0.75, -1.75, -1]


def test_of_two_ends_of_sentence_the_first_counts_as_in_kenlm(tmp_path):
    text = ARPA.replace("1=4", "1=5").replace("-1 </s>", "-0.5 </s> -0.5\n-1 </s>")
    (path := tmp_path / "lm.arpa").write_text(text)
    assert [p for p, _ in open_verified(path).model.score_sentence(["b"])] == [-2, -0.5]


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    scorer = build(tmp_path, COMMANDS)
    first, second = (b"DSPT-SCR" + struct.pack("<I", version) for version in (1, 4))
    scorer.write_bytes(scorer.read_bytes().replace(first, second))
    with pytest.raises(InputError, match="Upgrade"):
        open_scorer(scorer)


@posix_only
def test_new_weights_change_nothing_else_and_spare_an_open_reader(tmp_path):
    scorer = build(tmp_path, COMMANDS)
    write_weights(scorer, Weights(1, 2, 3))
    before, earlier = scorer.read_bytes(), open_scorer(scorer)
    scorer.chmod(0o640)
    (link := tmp_path / "link.scorer").symlink_to(scorer)
    write_weights(link, Weights(0.25, -1.5, 7))
    tuned = open_scorer(scorer)
    assert (tuned.alpha, tuned.beta, tuned.unknown_word_penalty) == (0.25, -1.5, 7)
    assert link.is_symlink() and scorer.stat().st_mode & 0o777 == 0o640
    assert set(earlier.words(ALPHABET)) == set(COMMANDS.split())
    write_weights(scorer, Weights(earlier.alpha, earlier.beta, 3))
    assert scorer.read_bytes().split(b"DSPT-SCR")[0] == before.split(b"DSPT-SCR")[0]
    assert open_scorer(scorer).trailer.tuned_from[1] == hashlib.sha256(before).hexdigest()


def test_deepspeechs_scorer_stays_closed_when_tuned(tmp_path):
    scorer = without_our_part(build(tmp_path, COMMANDS))
    write_weights(scorer, Weights(2, 3, 1))
    tuned = open_scorer(scorer)
    assert (tuned.alpha, tuned.closed_vocabulary, tuned.alphabet) == (2, True, None)


def test_a_failed_rewrite_leaves_the_scorer_whole(tmp_path, monkeypatch):
    scorer = build(tmp_path, COMMANDS)
    before, names = scorer.read_bytes(), sorted(tmp_path.iterdir())
    with pytest.raises(InputError, match="must be numbers"):
        write_weights(scorer, Weights(float("nan"), 1, 3))

    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fill_the_disk)
    with pytest.raises(OSError, match=r"lm\.scorer"):
        write_weights(scorer, Weights(1, 1, 3))
    assert scorer.read_bytes() == before and sorted(tmp_path.iterdir()) == names


@pytest.mark.parametrize("flags", [[], ["--arpa_order", 2], ["--bytes_output_mode"]])
def test_a_scorer_knows_its_own_sentences(tmp_path, flags):
    scorer = open_scorer(build(tmp_path, COMMANDS, "--arpa_prune", "0|1", *flags))
    assert all(map(scorer.has_seen, COMMANDS.splitlines()))
    assert not any(
        map(scorer.has_seen, ["open the door please", "turn the light", "open the light"])
    )


def test_sentences_beyond_the_sample_are_known_by_their_ngrams(tmp_path):
    sentences = list(dict.fromkeys(random_sentences(3000)))
    inside, outside = sentences[:-200], [line for line in sentences[-200:] if line.count(" ") > 3]
    scorer = open_scorer(build(tmp_path, "\n".join(inside)))
    assert len(scorer.trailer.sentences.fingerprints) < len(inside) / 2
    assert all(map(scorer.has_seen, inside))
    assert sum(map(scorer.has_seen, outside)) < len(outside) / 10


def test_a_scorer_knows_its_words(tmp_path):
    scorer = open_scorer(build(tmp_path, COMMANDS))
    known = [
        word for word in ["door", "doo", "doors", "<s>", "dör"] if scorer.knows(word, ALPHABET)
    ]
    assert known == ["door"]


@pytest.mark.parametrize("modules", ["ngram, decoder", "decoder, ngram"])
def test_damage_is_named_whichever_native_module_loads_first(tmp_path, modules):
    (cut := tmp_path / "cut.scorer").write_bytes(build(tmp_path, COMMANDS).read_bytes()[:500])
    script = f"from deepspeech_pt._native import {modules}\n"
    script += "from deepspeech_pt.cli.scorer import main; raise SystemExit(main())"
    assert "cut off" in run("python", "-c", script, "info", cut, status=2).stderr


def test_a_stored_label_that_is_not_text_is_damage(tmp_path):
    scorer = build(tmp_path, COMMANDS)
    scorer.write_bytes(scorer.read_bytes().replace(b'"a","b","c"', b'"\\ud800"   '))
    with pytest.raises(InputError, match="last part is damaged"):
        open_scorer(scorer)
