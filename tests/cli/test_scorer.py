"""`ds-scorer` as a command."""

from dataclasses import replace

import numpy as np
import pytest

from deepspeech_pt import Alphabet
from deepspeech_pt.checkpoints.checkpoint import write_checkpoint
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.text.rules import TextRules
from tests.scorer.support import (
    COMMANDS,
    build,
    ds_scorer,
    parse_arpa,
)
from tests.support import DEMO, ENGLISH, FIXTURES, describe, posix_only, run

ALPHABET = Alphabet.from_file(ENGLISH)


@posix_only
def test_build_takes_a_models_alphabet_and_rules_and_never_imports_torch(tmp_path):
    rules = TextRules(replacements=(("7", "seven"),))
    description = replace(describe(Alphabet(ALPHABET.labels[::-1])), text_rules=rules)
    write_checkpoint(tmp_path / "model", "best", description, {"w": np.zeros(1, np.float32)})
    result = run(
        *("ds-scorer", "build", "--input_txt", DEMO / "train.csv", "/dev/stdin"),
        *("--checkpoint_dir", tmp_path / "model", "--package", tmp_path / "lm.scorer"),
        input="7 zebras\n",
        env={"PYTHONPROFILEIMPORTTIME": "1"},
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "deepspeech_pt.scorer.building" in imported and "torch" not in imported
    assert result.stdout == f"{tmp_path / 'lm.scorer'}\n"
    scorer = open_scorer(tmp_path / "lm.scorer")
    assert scorer.alphabet == description.alphabet and scorer.has_seen("seven zebras")


def test_build_takes_the_alphabet_of_deepspeechs_export(tmp_path):
    model = FIXTURES / "coqui"
    scorer = build(
        tmp_path, "call the office", "--checkpoint_dir", model / "output_graph.pb", alphabet=None
    )
    assert open_scorer(scorer).alphabet == Alphabet.from_file(model / "checkpoint" / "alphabet.txt")


@pytest.mark.slow
def test_the_two_command_lines_of_deepspeechs_manual(tmp_path):
    (tmp_path / "text.txt").write_text(COMMANDS.upper())
    run(
        *("ds-scorer", "build", "--input_txt", "text.txt", "--output_dir", ".", "--top_k", 500000),
        *(
            "--kenlm_bins",
            "path/to/kenlm/build/bin/",
            "--arpa_order",
            5,
            "--max_arpa_memory",
            "85%",
        ),
        *("--arpa_prune", "0|0|1", "--binary_a_bits", 255, "--binary_q_bits", 8),
        *("--binary_type", "trie", "--discount_fallback"),
        cwd=tmp_path,
    )
    assert (tmp_path / "vocab-500000.txt").read_text().split()[:4] == [
        "the",
        "turn",
        "light",
        "door",
    ]
    run(
        *("ds-scorer", "package", "--alphabet", ENGLISH, "--lm", "lm.binary"),
        *("--vocab", "vocab-500000.txt", "--package", "kenlm.scorer"),
        *("--default_alpha", 0.931289, "--default_beta", 1.183414),
        cwd=tmp_path,
    )
    text = run("ds-scorer", "info", "kenlm.scorer", cwd=tmp_path).stdout
    rows = dict(map(str.strip, line.split(":")) for line in text.splitlines())
    assert (rows["Alpha"], rows["Beta"], rows["Words"]) == ("0.931289", "1.18341", "9")


def test_arpa_output_alone_and_compressed(tmp_path):
    build(tmp_path, COMMANDS)
    ds_scorer("build", "--input_txt", tmp_path / "text.txt", "--arpa", tmp_path / "lm.arpa.gz")
    assert parse_arpa(tmp_path / "lm.arpa.gz") == parse_arpa(tmp_path / "lm.arpa")


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--arpa_order", 7),
        ("--arpa_prune", "1|0"),
        ("--arpa_prune", "0|x"),
        ("--arpa_prune", "99"),
        ("--max_arpa_memory", "plenty"),
        ("--binary_q_bits", 1),
        ("--top_k", 0),
        ("--default_alpha", "nan"),
        ("--package", "text.txt"),
        ("--arpa", "lm.scorer"),
        ("--package", "."),
    ],
)
def test_a_bad_flag_is_named(tmp_path, monkeypatch, capsys, flag, value):
    monkeypatch.chdir(tmp_path)
    build(tmp_path, COMMANDS, flag, value, status=2)
    assert flag in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [COMMANDS]
