import errno
import io
import random
import tempfile

import pytest

from tests.scorer.support import (
    COMMANDS,
    assert_same_model,
    build,
    ds_scorer,
    parse_arpa,
    random_sentences,
    textbook_model,
    vocabulary_of,
)
from tests.support import KENLM

# lmplz, which we follow, departs from the textbook for the n-grams that end in the newest word,
# unless that word occurs once.
LAST_LINE = "newest"


@pytest.mark.parametrize(
    ("text", "reference", "flags"),
    [
        ("corpus.txt", "order3.arpa.gz", ["--arpa_order", 3]),
        ("corpus.txt", "order5_pruned.arpa.gz", ["--arpa_order", 5, "--arpa_prune", "0|0|1"]),
        ("digits.txt", "digits.arpa", ["--arpa_order", 2]),
    ],
)
@pytest.mark.parametrize("memory", ["80%", "1K"])
def test_reproduces_lmplz(tmp_path, capsys, text, reference, flags, memory):
    build(tmp_path, KENLM / text, *flags, "--max_arpa_memory", memory, alphabet=None)
    assert ("sorted on disk" in capsys.readouterr().err) == (memory == "1K")
    assert_same_model(parse_arpa(tmp_path / "lm.arpa"), parse_arpa(KENLM / reference))


@pytest.mark.parametrize("count", [8, 700])
@pytest.mark.parametrize(
    "prune", ["0|0", "0|0|0", "0|1|1", "1|1|2", "0|0|0|0", "0|0|1|1|1", "0|0|0|0|0|0"]
)
def test_equals_the_textbook(tmp_path, count, prune):
    sentences = [*random_sentences(count, seed=len(prune)), LAST_LINE]
    thresholds = [int(number) for number in prune.split("|")]
    build(tmp_path, "\n".join(sentences), "--arpa_order", len(thresholds), "--arpa_prune", prune)
    assert_same_model(parse_arpa(tmp_path / "lm.arpa"), textbook_model(sentences, thresholds), 1e-5)


def test_top_k_drops_rare_words_and_changes_no_other_number(tmp_path):
    text = "\n".join(random_sentences(300))
    build(tmp_path, text, "--arpa_order", 3)
    whole, words = parse_arpa(tmp_path / "lm.arpa"), text.split()
    build(tmp_path, text, "--arpa_order", 3, "--top_k", 20)
    commonest = sorted(dict.fromkeys(words), key=words.count, reverse=True)[:20]
    assert vocabulary_of(tmp_path) == set(commonest)
    allowed = {*commonest, "<s>", "</s>", "<unk>"}
    filtered = {ngram: weights for ngram, weights in whole.items() if allowed.issuperset(ngram)}
    assert_same_model(parse_arpa(tmp_path / "lm.arpa"), filtered, 0)


@pytest.mark.parametrize(
    ("text", "order", "longest", "remark"),
    [
        (COMMANDS, 5, 5, "using the fallback"),
        (COMMANDS, 1, 2, "no order 1, so the model's order is 2"),
        ("yes\nno\n", 5, 3, "no 4-grams to keep, so the model's order is 3"),
    ],
)
def test_a_tiny_text_builds_with_a_note(tmp_path, capsys, text, order, longest, remark):
    build(tmp_path, text, "--arpa_order", order)
    assert remark in capsys.readouterr().err
    assert max(map(len, parse_arpa(tmp_path / "lm.arpa"))) == longest


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("sentences", "memory", "flags"),
    [
        (700, "1K", []),
        (700, "1K", ["--arpa_order", 2, "--binary_q_bits", 0]),
        (700, "1K", ["--arpa_order", 6, "--arpa_prune", "0|0|1|1|2", "--binary_a_bits", 0]),
        (700, "1K", ["--arpa_order", 4, "--arpa_prune", "2|2|3", "--top_k", 40]),
        (700, "1K", ["--arpa_prune", "0|0|9999"]),
        (700, "1K", ["--arpa_prune", "0|9999"]),
        (700, "1K", ["--bytes_output_mode", "--arpa_order", 6]),
        (1, "1b", []),
        (700, "400K", []),  # the words fit, and their n-grams do not
    ],
)
def test_sorting_on_disk_writes_the_same_files(tmp_path, capsys, sentences, memory, flags):
    text, results = "\n".join(random_sentences(sentences)), []
    for name, limit in [("memory", "80%"), ("disk", memory)]:
        (folder := tmp_path / name).mkdir()
        build(folder, text, *flags, "--output_dir", folder, "--max_arpa_memory", limit)
        assert ("sorted on disk" in capsys.readouterr().err) == (name == "disk")
        results.append(files_in(folder))
    assert results[0] == results[1]


def test_a_text_that_outgrows_memory_as_it_is_read(tmp_path):
    import kenlm  # here, so that bin/check-cross.sh can run the others

    parts = [tmp_path / f"{seed}.txt" for seed in range(3)]
    words, draw = sorted(set(" ".join(random_sentences(300)).split())), random.Random(0)
    for part in parts:
        part.write_text("".join(" ".join(draw.choices(words, k=20)) + "\n" for _ in range(2000)))
    for memory in ("80%", "2M"):
        flags = "--package", tmp_path / memory, "--max_arpa_memory", memory, "--binary_q_bits", 0
        ds_scorer("build", "--input_txt", *parts, *flags, "--spelling_order", 0)
    assert (tmp_path / "2M").read_bytes() == (tmp_path / "80%").read_bytes()
    model = kenlm.Model(str(tmp_path / "2M"))  # its higher orders were written in several pieces
    for line in parts[0].read_text().splitlines():
        assert [length for _, length, _ in model.full_scores(line)] == [2, 3, 4] + [5] * 18


def test_a_limit_that_the_vocabulary_alone_exceeds_gets_a_warning(tmp_path, capsys):
    build(tmp_path, COMMANDS, "--max_arpa_memory", "1K")
    assert "--max_arpa_memory 1K may be exceeded" in capsys.readouterr().err


def test_a_disk_that_fills_at_any_step_is_named_and_left_clean(tmp_path, capsys, monkeypatch):
    files = []

    class Filling(io.BufferedRandom):
        def write(self, data):
            if files.index(self) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    def temporary_file(dir, make=tempfile.TemporaryFile):
        files.append(Filling(make(dir=dir, buffering=0)))
        return files[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    for failing in range(8):  # noqa: B007 (the text, two sorts, back-offs, three orders, the trie)
        files.clear()
        build(tmp_path, COMMANDS, "--arpa_order", 3, "--max_arpa_memory", "1K", status=2)
        assert f"{tmp_path} has no room" in capsys.readouterr().err
        assert list(files_in(tmp_path)) == ["text.txt"]
