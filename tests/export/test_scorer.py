"""The scorer that an export holds, and the figures that it states."""

import json
import re
import shutil
import zipfile

import pytest

from deepspeech_pt import Model, train
from deepspeech_pt.cli import export, transcribe
from tests.scorer.support import COMMANDS, build
from tests.support import DEMO, random_checkpoint
from tests.training.support import corpus


def command(module, *arguments):
    assert module.COMMAND.run(list(map(str, arguments))) == 0


def rates(model, rows, *flags):
    output = rows.with_suffix(".json")
    command(
        transcribe, "--model", model, "--test_files", rows, "--test_output_file", output, *flags
    )
    found = json.loads(output.read_text())
    return [
        sum(row[f"{unit}_distance"] for row in found) / sum(row[f"{unit}_length"] for row in found)
        for unit in ("word", "char")
    ]


def stated_rates(packed):
    readme = zipfile.ZipFile(packed).read("README.md").decode()
    return [float(rate) / 100 for rate in re.search(r"WER (.*?)%.*CER (.*?)%", readme).groups()]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["scorer", "arpa"])
@pytest.mark.usefixtures("hearing")
def test_an_export_keeps_the_scorer_weights_and_beam_that_were_tested(trained, tmp_path, kind):
    scorer = build(tmp_path, DEMO / "test.csv").with_suffix(f".{kind}")
    rows, folder = corpus(tmp_path, 8), tmp_path / "z"
    (tested,) = train(
        **{"checkpoint_dir": trained, "test_files": rows, "scorer": scorer, "beam_width": 3},
        **{"lm_alpha": 6, "lm_beta": -2, "unknown_word_penalty": 0.5},
        **{"export_dir": folder, "export_format": "onnx", "export_zip": True},
    ).tests
    expected = pytest.approx([tested.wer, tested.cer], abs=6e-4)
    assert rates(folder, rows) == expected != rates(folder, rows, "--scorer", scorer)
    assert rates(tmp_path / "z.zip", rows) == expected == stated_rates(tmp_path / "z.zip")
    assert (folder / "output_graph.scorer").read_bytes() == scorer.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["hot words", "narrow beam", "released scorer"])
def test_a_zip_states_its_own_figures_where_the_tests_were_others(trained, tmp_path, cause):
    run, rows = shutil.copytree(trained, tmp_path / "run"), corpus(tmp_path, 8)
    flags = {"hot words": {"hot_words": "the:-99"}, "narrow beam": {"export_beam_width": 1}}
    if cause != "hot words":
        scorer = build(tmp_path, COMMANDS, "--closed_vocabulary")
        flags["narrow beam"]["scorer"] = shutil.copy(scorer, tmp_path / "closed.scorer")
        scorer.rename(run / "tuned.scorer")
    (rules := tmp_path / "rules.txt").write_text("a -> e\n")
    (tested,) = train(
        **{"checkpoint_dir": run, "test_files": rows, "scoring_replacements": rules},
        **{"export_dir": tmp_path / "z", "export_format": "onnx", "export_zip": True},
        **flags.get(cause, {}),
    ).tests
    stated = pytest.approx(stated_rates(tmp_path / "z.zip"), abs=6e-4)
    assert rates(tmp_path / "z.zip", rows, "--scoring_replacements", rules) == stated
    assert [tested.wer, tested.cer] != stated


@pytest.mark.parametrize("named", ["", "run/tuned.scorer", "earlier/output_graph.scorer"])
def test_a_scorer_that_a_release_tuned_is_left_out(tmp_path, capsys, named):
    run, folder = random_checkpoint(tmp_path / "run"), tmp_path / "export"
    tuned = build(tmp_path, COMMANDS).rename(run / "tuned.scorer")  # whole, as theirs were
    for earlier in (folder, tmp_path / "earlier"):
        earlier.mkdir()
        shutil.copy(tuned, earlier / "output_graph.scorer")
        header = 'architecture: "x"\nfiles: []\ntuned_scorer: "output_graph.scorer"'
        (earlier / "author_model_0.0.1.md").write_text(f"---\n{header}\n---\n")
    flags = [
        "--export_format",
        "onnx",
        "--export_zip",
        *["--scorer", tmp_path / named] * bool(named),
    ]
    command(export, "--checkpoint_dir", run, "--export_dir", folder, *flags)
    assert "transcripts in its text can be read back" in capsys.readouterr().err
    names = [*zipfile.ZipFile(f"{folder}.zip").namelist(), *map(str, folder.iterdir())]
    assert not [name for name in names if ".scorer" in name]
    assert Model(run).disableExternalScorer() == 0


def test_a_scorer_that_lies_in_the_export_is_never_taken_for_a_copy(tmp_path):
    flags = ["--checkpoint_dir", random_checkpoint(tmp_path / "run"), "--export_dir", tmp_path]
    own = build(tmp_path, COMMANDS).rename(tmp_path / "output_graph.scorer")
    command(export, *flags, "--scorer", own)
    assert Model(tmp_path).disableExternalScorer() == 0
    command(export, *flags, "--remove_export")
    assert own.exists() and Model(tmp_path).disableExternalScorer() != 0
