import json
import sys

import pytest

from tests.scorer.support import (
    COMMANDS,
    assert_same_model,
    build,
    parse_arpa,
    random_sentences,
    textbook_model,
    vocabulary_of,
)
from tests.support import KENLM, ROOT, posix_only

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
def test_reproduces_lmplz(tmp_path, text, reference, flags):
    build(tmp_path, KENLM / text, *flags, alphabet=None)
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


def test_a_text_too_large_is_refused_before_it_is_read_to_the_end(tmp_path, capsys):
    text = COMMANDS.encode() * 60_000 + b"\xff\n" * 100_000  # the end would be another error
    build(tmp_path, text, "--max_arpa_memory", "8M", status=2)
    message = capsys.readouterr().err
    assert "--max_arpa_memory allows 8.0 MB" in message and "--kenlm_bins" in message
    assert [path.name for path in tmp_path.iterdir()] == ["text.txt"]


# Takes lmplz's arguments, and writes the textbook model.
LMPLZ = f"""#!{sys.executable}
import json, pathlib, sys
sys.path.insert(0, {str(ROOT)!r})
from tests.scorer.support import textbook_model
words = sys.argv[1:]
pathlib.Path(sys.argv[0]).with_name("arguments.json").write_text(json.dumps(words))
text, arpa = (pathlib.Path(words[words.index(flag) + 1]) for flag in ("--text", "--arpa"))
thresholds = [int(word) for word in words[words.index("--prune") + 1 :]]
model = textbook_model(text.read_text().splitlines(), thresholds)
header, body = "\\\\data\\\\\\n", ""
for n in range(1, len(thresholds) + 1):
    rows = [f"{{p}}\\t{{' '.join(k)}}\\t{{b}}\\n" for k, (p, b) in model.items() if len(k) == n]
    header += f"ngram {{n}}={{len(rows)}}\\n"
    body += f"\\n\\\\{{n}}-grams:\\n" + "".join(rows)
arpa.write_text(header + body + "\\n\\\\end\\\\\\n")
"""


def kenlm_bins(folder, script):
    folder.mkdir()
    (folder / "lmplz").write_text(script)
    (folder / "lmplz").chmod(0o755)
    return folder


@pytest.mark.parametrize(
    ("memory", "mode"),
    [("1K", []), ("100K", []), ("1K", ["--bytes_output_mode"])],
    ids=["while reading", "after counting", "bytes mode"],
)
@posix_only
def test_lmplz_takes_over_and_gives_the_same_model(tmp_path, memory, mode):
    text = "\n".join([*random_sentences(400), "Ż" if mode else LAST_LINE])
    bins = kenlm_bins(tmp_path / "bins", LMPLZ)
    flags = [
        *mode,
        "--arpa_order",
        4,
        "--arpa_prune",
        "0|0|0|1",
        "--top_k",
        100,
        "--kenlm_bins",
        bins,
    ]
    build(tmp_path, text, *flags)
    assert not (bins / "arguments.json").exists()
    in_memory = parse_arpa(tmp_path / "lm.arpa")

    build(tmp_path, text, *flags, "--max_arpa_memory", memory)
    assert_same_model(parse_arpa(tmp_path / "lm.arpa"), in_memory, 1e-5)
    arguments = json.loads((bins / "arguments.json").read_text())
    assert arguments[:4] == ["--order", "4", "--memory", memory]
    assert not list(tmp_path.glob(".*"))


@posix_only
def test_a_failing_or_absent_lmplz_is_reported(tmp_path, capfd):
    bins = kenlm_bins(tmp_path / "bins", "#!/bin/sh\necho 'No space left' >&2\nexit 3\n")
    build(tmp_path, COMMANDS, "--max_arpa_memory", "1b", "--kenlm_bins", bins, status=2)
    message = capfd.readouterr().err
    assert "No space left" in message and "failed with status 3" in message
    build(tmp_path, COMMANDS, "--max_arpa_memory", "1b", "--kenlm_bins", tmp_path, status=2)
    assert "holds no lmplz" in capfd.readouterr().err
