import numpy as np
import pytest

from deepspeech_pt import InputError, Model, train
from deepspeech_pt.checkpoints.stored import load_model
from tests.support import DEMO
from tests.training.support import (
    assert_same_weights,
    corpus,
    interrupt_at,
    saved,
    train_tiny,
)


@pytest.fixture
def tuning(trained, tmp_path):
    return {
        "load_checkpoint_dir": trained,
        "save_checkpoint_dir": tmp_path / "tuned",
        "checkpoint_dir": None,
        "alphabet_config_path": None,
        "n_hidden": None,
    }


def unchanged_layers(source, folder):
    before, after = load_model(source).weights, saved(folder).model.weights
    changed = {key.split(".")[0] for key in before if not np.array_equal(before[key], after[key])}
    return {key.split(".")[0] for key in before} - changed


@pytest.mark.slow
def test_a_new_alphabet_tests_and_exports_the_weights_just_trained(tuning, tmp_path, trained):
    files_before = sorted(trained.rglob("*"))
    manifest = corpus(tmp_path, 2, transcripts=["да", "нет"], seconds=1)
    flags = {"drop_source_layers": 1, "test_files": manifest, "export_dir": tmp_path / "export"}
    outcome = train_tiny(tmp_path, **tuning, **flags, epochs=60, learning_rate=0.003, max_to_keep=1)
    assert outcome.tests[0].cer == 0
    assert Model(tmp_path / "export" / "output_graph.onnx").stt(tmp_path / "train1.wav") == "нет"
    assert sorted(trained.rglob("*")) == files_before


@pytest.mark.slow
def test_the_same_command_resumes_and_drops_layers_only_once(tuning, tmp_path, monkeypatch):
    flags = tuning | {"drop_source_layers": 2}
    train_tiny(tmp_path, **flags | {"save_checkpoint_dir": tmp_path / "whole"})
    interrupt_at(monkeypatch, tmp_path, 3, **flags)
    train_tiny(tmp_path, **flags)
    assert_same_weights(tmp_path / "whole", tmp_path / "tuned")


def test_dropping_and_freezing_count_from_opposite_ends(tuning, tmp_path, trained):
    statistics = {"feature_mean", "feature_scale"}
    train_tiny(tmp_path, **tuning, drop_source_layers=3, epochs=0)
    first_three = {"layer_1", "layer_2", "layer_3"}
    assert unchanged_layers(trained, tmp_path / "tuned") == statistics | first_three
    train_tiny(tmp_path, **tuning | {"save_checkpoint_dir": tmp_path / "frozen"}, freeze_layers=2)
    assert unchanged_layers(trained, tmp_path / "frozen") == statistics | {"layer_1", "layer_2"}


def test_shared_labels_keep_their_output_weights(tuning, tmp_path, trained):
    (alphabet := tmp_path / "alphabet.txt").write_text("b\né\n \na\n", "utf-8")
    corpus(tmp_path, 2, transcripts=["bé a"])
    train_tiny(tmp_path, **tuning | {"alphabet_config_path": alphabet}, epochs=0)
    before, after = load_model(trained).weights, saved(tmp_path / "tuned").model.weights
    for key in ("layer_6.weight", "layer_6.bias"):
        np.testing.assert_array_equal(after[key][[0, 2, 3, 4]], before[key][[2, 0, 1, 28]])


@pytest.mark.slow
def test_on_nine_clips_the_start_stays_best_until_beaten(tuning, tmp_path, trained, capsys):
    corpus(tmp_path, 9, transcripts=["quite wrong"])
    dev = DEMO / "dev.csv"
    start = train(checkpoint_dir=trained, test_files=dev).tests[0]
    outcome = train_tiny(tmp_path, **tuning, dev_files=dev, test_files=dev)
    assert f"Before training: dev loss {start.loss:.3f}" in capsys.readouterr().err
    assert outcome.history[-1]["dev_loss"] > start.loss == outcome.tests[0].loss
    assert saved(tmp_path / "tuned").state["learning_rate"] < saved(trained).state["learning_rate"]


def test_a_save_folder_with_another_run_and_other_sizes_are_refused(tuning, tmp_path):
    with pytest.raises(InputError, match="--n_hidden is 128 there and 16 here"):
        train_tiny(tmp_path, **tuning | {"n_hidden": 16})
    train_tiny(tmp_path, checkpoint_dir=tmp_path / "tuned")
    with pytest.raises(InputError, match="did not start from"):
        train_tiny(tmp_path, **tuning)


def test_dropping_layers_in_place_keeps_the_earlier_run(tmp_path):
    train_tiny(tmp_path)
    train_tiny(tmp_path, drop_source_layers=1, epochs=0)
    assert "layer_5" in unchanged_layers(tmp_path / "run" / "earlier-run-1", tmp_path / "run")
