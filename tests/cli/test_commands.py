"""What holds for every installed command."""

import re
import tomllib
from importlib.metadata import version

import pytest

from deepspeech_pt.cli import import_corpus, scorer
from tests.support import DEMO, ENGLISH, ROOT, random_checkpoint, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
HEAVY = {"torch", "pandas", "onnxruntime", "onnx", "av", "optuna", "transformers"}


def imported_by(*command):
    result = run(*command, env={"PYTHONPROFILEIMPORTTIME": "1"})
    return result.stdout, set(re.findall(r"(?m)^import time:.*\| +(\w+)$", result.stderr))


@pytest.mark.parametrize("command", PROJECT["scripts"])
def test_help_and_version_load_nothing_heavy(command):
    text, modules = imported_by(command, "--help")
    assert f"Example:\n  {command} " in text
    assert "deepspeech_pt" in modules and not modules & {*HEAVY, "numpy"}
    assert run(command, "--version").stdout == f"deepspeech_pt {version('deepspeech_pt')}\n"


@pytest.mark.parametrize(
    "command",
    [*import_corpus.COMMANDS.values(), *scorer.COMMANDS.values()],
    ids=lambda command: command.name,
)
def test_each_subcommand_has_an_example(command, capsys):
    assert command.run(["--help"]) == 0
    assert f"Example:\n  {command.name} " in capsys.readouterr().out


@pytest.mark.slow
def test_checking_building_a_scorer_and_transcribing_never_load_torch(tmp_path):
    run("ds-export", "--checkpoint_dir", random_checkpoint(tmp_path), "--export_dir", tmp_path)
    alphabet, package = ["--alphabet_config_path", ENGLISH], tmp_path / "lm.scorer"
    model = ["--model", tmp_path / "output_graph.onnx", "--scorer", package]
    for command in [
        ["ds-check", DEMO / "dev.csv", *alphabet],
        ["ds-scorer", "build", "--input_txt", DEMO / "dev.csv", "--package", package, *alphabet],
        ["ds-transcribe", *model, "--audio", DEMO / "dev.csv"],
    ]:
        modules = imported_by(*command)[1]
        assert "numpy" in modules and "torch" not in modules
