"""No model, scorer or export is replaced by a worse one."""

import shutil

import pytest

from deepspeech_pt import InputError, Model, train
from deepspeech_pt.cli import export
from tests.support import DEMO, random_checkpoint
from tests.training.support import corpus, saved, train_tiny

DEV, CLIP = DEMO / "dev.csv", min(DEMO.glob("clips/test-*"))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def exported(run, folder):
    return export.COMMAND.run(["--checkpoint_dir", str(run), "--export_dir", str(folder)])


@pytest.fixture
def spoilt(trained, tmp_path):
    """The flags of a command that makes the good model worse, but not deaf."""
    manifest = corpus(tmp_path, 6, transcripts=["the the lamp"])
    flags = {"load_checkpoint_dir": trained, "n_hidden": None, "train_files": manifest}
    return flags | {"learning_rate": 0.002, "dev_files": DEV, "export_dir": tmp_path / "export"}


def test_a_worse_model_does_not_replace_an_export(trained, tmp_path, spoilt, capsys):
    exported(trained, tmp_path / "export")
    before = contents(tmp_path / "export")
    assert not train_tiny(tmp_path, **spoilt, load_evaluate="last").exported
    assert contents(tmp_path / "export") == before
    assert "output_graph.onnx stays" in capsys.readouterr().err


@pytest.mark.slow
def test_a_better_model_replaces_one_that_can_be_got_back(trained, tmp_path, spoilt):
    train_tiny(tmp_path, **spoilt, load_evaluate="last")
    before = contents(tmp_path / "export")
    assert train(checkpoint_dir=trained, export_dir=tmp_path / "export").exported
    assert contents(tmp_path / "export.earlier" / "1") == before
    assert Model(tmp_path / "export").stt(CLIP) == Model(trained).stt(CLIP)


def test_without_dev_files_the_runs_earlier_ones_choose(trained, tmp_path, spoilt):
    folder = shutil.copytree(trained, tmp_path / "run")
    flags = spoilt | {"load_checkpoint_dir": None, "dev_files": None, "learning_rate": 0.05}
    result = train_tiny(tmp_path, **flags)
    assert saved(result.model).state["step"] == saved(trained, "best").state["step"]
    assert "dev_cer" in result.history[-1] and saved(folder).state["epoch"] == 12


def test_a_deaf_model_is_not_exported_and_does_not_teach(tmp_path, capsys):
    result = train_tiny(tmp_path, export_dir=tmp_path / "export")
    assert not result.exported and not any((tmp_path / "export").iterdir())
    assert "the model hears nothing yet" in capsys.readouterr().err
    corpus(tmp_path / "raw", 2, first=20)
    with pytest.raises(InputError, match=r"hears too little .* Train for longer"):
        train_tiny(tmp_path, unlabelled_files=tmp_path / "raw")
    with pytest.raises(InputError, match="Give another --teacher"):
        teacher = random_checkpoint(tmp_path / "teacher")
        train_tiny(tmp_path, unlabelled_files=tmp_path / "raw", teacher=teacher)
    assert not any(tmp_path.glob("run/model-labelled-*"))


@pytest.mark.slow
def test_ds_export_does_as_it_is_told_but_for_step_0_and_keeps_what_it_replaces(
    trained, tmp_path, capsys
):
    train_tiny(tmp_path, epochs=0)
    assert exported(tmp_path / "run", tmp_path / "export") == 2
    assert "before the run's first step" in capsys.readouterr().err
    for _ in range(2):
        exported(trained, tmp_path / "export")
    assert not (tmp_path / "export.earlier").exists()
    good = contents(tmp_path / "export")
    train_tiny(tmp_path)
    assert exported(tmp_path / "run", tmp_path / "export") == 0
    assert contents(tmp_path / "export.earlier" / "1") == good != contents(tmp_path / "export")


@pytest.mark.slow
def test_the_earlier_scorer_stands_until_it_is_beaten(trained, tmp_path, capsys):
    flags = {"checkpoint_dir": shutil.copytree(trained, tmp_path / "run"), "beam_width": 16}
    train(**flags, scorer_text=DEMO / "train.csv", dev_files=DEV)
    good = (tmp_path / "run" / "tuned.scorer").read_bytes()
    (unrelated := tmp_path / "unrelated.txt").write_text("quartz jinx vex\nglyph nymph waltz\n")
    train(**flags, scorer_text=unrelated)
    assert (tmp_path / "run" / "tuned.scorer").read_bytes() == good
    assert "The earlier scorer stays" in capsys.readouterr().err
