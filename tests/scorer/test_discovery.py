"""A model is used with its own scorer, and no other."""

import shutil
from pathlib import Path

import pytest

from deepspeech_pt.checkpoints.stored import RUNNABLE, load_model
from deepspeech_pt.cli.export import COMMAND
from deepspeech_pt.scorer.discovery import scorer_of_model
from deepspeech_pt.scorer.package import write_weights
from deepspeech_pt.scorer.scorer import Weights
from tests.scorer.support import COMMANDS, build
from tests.support import FIXTURES, random_checkpoint


def found_for(model):
    scorer = scorer_of_model(model, load_model(model, wanted=RUNNABLE).description.alphabet)
    return scorer and scorer.path.name


def exported(tmp_path, scorer, *flags):
    source, folder = random_checkpoint(tmp_path / "run"), tmp_path / "export"
    flags += ("--checkpoint_dir", source, "--export_dir", folder, "--scorer", scorer)
    assert COMMAND.run(list(map(str, flags))) == 0
    return folder


@pytest.mark.parametrize("kind", ["onnx", "pb", "pbmm", "tflite"])
def test_an_export_takes_only_the_scorer_that_it_names(tmp_path, capsys, kind):
    folder = exported(tmp_path, build(tmp_path, COMMANDS), "--export_format", kind, "--n_steps", 2)
    own, other = folder / "output_graph.scorer", build(tmp_path, "another text\n")
    shutil.copy(other, folder / "tuned.scorer")
    assert found_for(folder) == own.name
    own.rename(folder / "renamed.scorer")
    assert found_for(folder) == "renamed.scorer"
    (folder / "renamed.scorer").unlink()
    assert found_for(folder) is None and f"{own} is missing" in capsys.readouterr().err
    shutil.copy(other, own)
    assert found_for(folder) is None and "is not the one" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["onnx", "pb"])
def test_an_export_without_a_scorer_takes_none(tmp_path, capsys, kind):
    folder = exported(tmp_path, "none", "--export_format", kind, "--n_steps", 2)
    stray = build(tmp_path, COMMANDS).rename(folder / "output_graph.scorer")
    assert found_for(folder) is found_for(folder / f"output_graph.{kind}") is None
    assert f"--scorer {stray} uses it" in capsys.readouterr().err


def test_an_exports_scorer_stays_its_own_when_it_is_tuned(tmp_path):
    folder = exported(tmp_path, build(tmp_path, COMMANDS))
    alphabet = load_model(tmp_path / "run").description.alphabet
    for alpha in (2.5, 3.5):
        write_weights(folder / "output_graph.scorer", Weights(alpha, 1, 1))
        assert scorer_of_model(folder, alphabet).alpha == alpha


def test_an_export_of_a_release_still_finds_its_scorer(tmp_path):
    released = FIXTURES / "released" / "0.2.0"
    graph = Path(shutil.copy(released / "conformer.onnx", tmp_path / "output_graph.onnx"))
    flags = "--checkpoint_dir", released / "conformer"
    shutil.copy(build(tmp_path, COMMANDS, *flags, alphabet=None), graph.with_suffix(".scorer"))
    assert found_for(tmp_path) == found_for(graph) == "output_graph.scorer"


def test_one_checkpoint_of_a_run_has_the_runs_scorer(tmp_path):
    run = random_checkpoint(tmp_path / "run")
    build(tmp_path, COMMANDS).rename(run / "tuned.scorer")
    assert found_for(load_model(run).source) == "tuned.scorer"
