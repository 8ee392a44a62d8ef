"""Language models of raw text, with acoustic models that write it otherwise."""

import math
import random
from unicodedata import normalize

import kenlm
import pytest

from deepspeech_pt import Alphabet, Decoder, InputError
from deepspeech_pt.scorer import scorer as scorer_module
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.text.error_rates import word_distance
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules
from tests.decoding.cases import (
    BYTES,
    LETTERS,
    best_text,
    mumble,
    noisy_speech,
    pyctcdecode,
    scores_of,
    speak,
)
from tests.scorer.support import COMMANDS, build, ds_scorer, without_our_part, write_alphabet
from tests.support import ENGLISH

AS_TYPED = TextRules(normalize=False)
# As Arabic is typed: the shadda before its vowel, and the madda apart from its alef.
SYLLABLES = [
    *(c + v for c in "بتدرسكلم" for v in ("\u064e", "\u0650", "\u0651\u064e", "\u0651\u064f")),
    "\u0627\u0653",
]
ARABIC = Alphabet(tuple(sorted({" ", *"".join(SYLLABLES)})))
FIT = Normaliser(ARABIC)
WORD, RIVAL = "رَب\u0651\u064e", "رَت\u0651\u064e"
PROSE = 'The door opens.\nOpen the door, please!\n"Close the door" - The End\nthe 7 doors\n'


def arabic_lines(count, seed):
    lexicon, draw = random.Random(0), random.Random(seed)
    words = ["".join(lexicon.choices(SYLLABLES, k=lexicon.randint(2, 4))) for _ in range(1500)]
    weights = [1 / (rank + 5) for rank in range(len(words))]
    return [" ".join(draw.choices(words, weights, k=4)) for _ in range(count)]


def raw_models(folder, text, alphabet):
    """The forms in which a language model of the text as typed reaches us."""
    labels = write_alphabet(folder / "alphabet.txt", alphabet.labels)
    build(folder, text, "--nonormalize_text", alphabet=None)
    arpa = (folder / "lm.arpa").rename(folder / "raw.arpa")
    ds_scorer("package", "--lm", arpa, "--alphabet", labels, "--package", folder / "p.scorer")
    built = build(folder, text, "--nonormalize_text", alphabet=labels)
    forms = {"arpa": arpa, "packaged": folder / "p.scorer", "built": built}
    return forms | {"deepspeech": without_our_part(built)}


@pytest.fixture(scope="module")
def arabic(tmp_path_factory):
    folder, text = tmp_path_factory.mktemp("raw"), "\n".join([*arabic_lines(300, 0), WORD, WORD])
    default = build(folder, text, alphabet=write_alphabet(folder / "a.txt", ARABIC.labels))
    default = default.rename(folder / "default.scorer")
    return raw_models(folder, text, ARABIC) | {"default": default, "text": text}


def test_no_word_leaves_a_scorer_built_with_the_alphabet_of_its_text(arabic):
    words = {normalize("NFD", word) for word in open_scorer(arabic["default"]).words(ARABIC)}
    assert words == set(normalize("NFD", arabic["text"]).split())


@pytest.mark.parametrize("form", ["arpa", "packaged", "built", "deepspeech"])
def test_the_other_order_of_marks_is_the_same_word(arabic, form):
    decoder = Decoder(ARABIC, arabic[form], text_rules=TextRules())
    assert all(decoder.scorer.knows(FIT(word), ARABIC) for word in arabic["text"].split())
    assert decoder.scorer.count_leaked(map(FIT, arabic["text"].splitlines()[:40])) == 40
    for spell in (FIT, str):  # a model of DeepSpeech's writes as its transcripts were typed
        assert best_text(decoder, mumble(spell(RIVAL), spell(WORD), ARABIC)) == spell(WORD)


def test_a_model_that_learnt_text_as_typed_finds_its_words_in_a_normalised_scorer(arabic):
    decoder = Decoder(ARABIC, arabic["default"], text_rules=AS_TYPED)
    assert all(decoder.scorer.knows(word, ARABIC) for word in arabic["text"].split())
    assert best_text(decoder, mumble(RIVAL, WORD, ARABIC)) == WORD


def test_a_raw_arpa_file_makes_as_few_errors_as_a_scorer_built_by_default(arabic):
    said = list(map(FIT, arabic_lines(100, 1)))
    heard = [noisy_speech(seed, text, ARABIC, 1.9) for seed, text in enumerate(said)]

    def wer(scorer):
        found = Decoder(ARABIC, scorer, 32, text_rules=TextRules()).decode_batch(heard)
        return sum(word_distance(a, b[0].text) for a, b in zip(said, found, strict=True)) / 400

    ours = wer(arabic["default"])
    assert ours < wer(None) - 0.1
    theirs = [wer(arabic[form]) for form in ("arpa", "packaged", "built")]
    assert max(theirs) <= ours + 0.01


@pytest.mark.parametrize("form", ["arpa", "packaged"])
def test_capitals_and_punctuation_are_variants_whose_probabilities_add_up(tmp_path, form, capsys):
    models = raw_models(tmp_path, PROSE, LETTERS)
    oracle, heard = kenlm.Model(str(models["arpa"])), speak("the")
    expected = math.log(sum(10 ** oracle.score(word, eos=False) for word in ("the", "The")))
    capsys.readouterr()
    decoder = Decoder(LETTERS, models[form], alpha=1, beta=0)
    without = Decoder(LETTERS, models[form], alpha=0, beta=0)
    gain = scores_of(decoder, heard, 1)["the"] - scores_of(without, heard, 1)["the"]
    assert gain == pytest.approx(expected, abs=0.02)
    words = set(decoder.scorer.words(LETTERS))
    assert words == {"the", "door", "opens", "open", "please", "close", "end", "doors"}
    assert decoder.scorer.has_seen("open the door please")
    assert form == "packaged" or "are left out: '7'." in capsys.readouterr().err


def test_pyctcdecode_asks_in_the_language_models_spelling(tmp_path):
    arpa = raw_models(tmp_path, COMMANDS.upper(), Alphabet(tuple(" " + "THEDORPN")))["arpa"]
    heard = mumble("open the dour", "open the door")
    ours, theirs = (d.decode(heard)[0] for d in (Decoder(LETTERS, arpa), pyctcdecode(scorer=arpa)))
    assert ours.text == theirs.text == "open the door"
    assert ours.score == pytest.approx(theirs.score, abs=0.01)


def test_a_package_of_capitals_alone_can_be_packaged_again(tmp_path):
    build(tmp_path, COMMANDS.upper(), "--nonormalize_text", alphabet=None)
    first, second = tmp_path / "1.scorer", tmp_path / "2.scorer"
    ds_scorer("package", "--lm", tmp_path / "lm.arpa", "--alphabet", ENGLISH, "--package", first)
    ds_scorer("package", "--lm", first, "--package", second, "--closed_vocabulary")
    assert best_text(Decoder(LETTERS, second), mumble("the dour", "the door")) == "the door"


def test_the_models_replacements_run_on_the_words_once(tmp_path):
    rules = TextRules(replacements=(("7", "seven"), ("oo", "ooo")))
    arpa = raw_models(tmp_path, PROSE, LETTERS)["arpa"]
    assert Decoder(LETTERS, arpa, text_rules=rules).scorer.knows("seven", LETTERS)
    (tmp_path / "rules.txt").write_text("oo -> ooo\n")
    built = build(tmp_path, PROSE, "--text_replacements", tmp_path / "rules.txt")
    words = Decoder(LETTERS, built, text_rules=rules).scorer.words(LETTERS)
    assert "dooor" in words and "doooor" not in words


def test_a_scorer_that_needs_nothing_is_not_matched(arabic, tmp_path, monkeypatch):
    ours = build(tmp_path, COMMANDS)
    monkeypatch.setattr(scorer_module, "match_words", lambda *_: pytest.fail("matched"))
    Decoder(ARABIC, arabic["default"], text_rules=TextRules())
    Decoder(ARABIC, arabic["built"], text_rules=AS_TYPED)
    for scorer in (ours, without_our_part(ours)):
        assert Decoder(LETTERS, scorer, text_rules=TextRules()).scorer.knows("door", LETTERS)


def test_equivalent_labels_are_the_same_alphabet(tmp_path):
    whole, parts = Alphabet((" ", "\u0930", "\u095b")), Alphabet((" ", "\u0930", "\u091c\u093c"))
    built = build(tmp_path, "\u095b\u0930\n", alphabet=write_alphabet(tmp_path / "a", whole.labels))
    assert Decoder(parts, built).scorer.knows("\u091c\u093c\u0930", parts)


def test_in_bytes_mode_the_other_order_is_refused_and_leaks_are_counted(arabic, tmp_path):
    lines = [*arabic["text"].splitlines()[:40], WORD]
    default = build(tmp_path, "\n".join(lines), "--bytes_output_mode")
    assert Decoder(BYTES, default).scorer.count_leaked(map(Normaliser(BYTES), lines)) == 41
    as_typed = build(tmp_path, "\n".join(lines), "--bytes_output_mode", "--nonormalize_text")
    Decoder(BYTES, as_typed, text_rules=AS_TYPED)
    with pytest.raises(InputError, match=r"--nonormalize_text, and spells .*u0651"):
        Decoder(BYTES, as_typed, text_rules=TextRules())
    harmless = build(tmp_path, "café हिन्दी\n", "--bytes_output_mode", "--nonormalize_text")
    Decoder(BYTES, harmless, text_rules=TextRules())


def test_digits_and_commands_alone_are_no_leak(tmp_path):
    scorer = open_scorer(build(tmp_path, COMMANDS + "yes\nno\n"))
    assert scorer.count_leaked(["yes", "no", "open the door", "open the light now"]) == 0
    assert scorer.count_leaked(["yes", "maybe", "turn the light on"]) == 2
