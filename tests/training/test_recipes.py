"""What a run remembers of its flags."""

import json

import numpy as np
import pytest

from deepspeech_pt import InputError, train
from tests.training.support import assert_same_weights, corpus, interrupt_at, saved, train_tiny

RECIPE = {
    "epochs": 3,
    "freeze_layers": 2,
    "optimizer": "muon",
    "augment": ["add[stddev=1]"],
    "dropout_rate": 0.4,
    "random_seed": 7,
    "train_batch_size": 3,
    "lr_decay": "cosine",
    "average_weights": False,
}


def first_layer(folder):
    return saved(folder / "run").model.weights["layer_1.linear.weight"]


@pytest.mark.slow
def test_a_resumed_run_keeps_its_whole_recipe(tmp_path, monkeypatch, capsys):
    train_tiny(tmp_path, **RECIPE, checkpoint_dir=tmp_path / "whole")
    interrupt_at(monkeypatch, tmp_path, 2, **RECIPE)
    train(train_files=tmp_path / "train.csv", checkpoint_dir=tmp_path / "run", device="cpu")
    assert_same_weights(tmp_path / "whole", tmp_path / "run")
    assert "--freeze_layers 2" in capsys.readouterr().err


@pytest.mark.slow
def test_a_finished_run_keeps_it_too_until_a_flag_is_given_again(tmp_path, capsys):
    train_tiny(tmp_path, freeze_layers=2)
    before = first_layer(tmp_path)
    train_tiny(tmp_path)
    np.testing.assert_array_equal(first_layer(tmp_path), before)
    train_tiny(tmp_path, freeze_layers=0)
    assert not np.array_equal(first_layer(tmp_path), before)
    assert "--freeze_layers 0 replaces the run's --freeze_layers 2" in capsys.readouterr().err


def test_one_way_to_size_batches_replaces_the_other(tmp_path):
    train_tiny(tmp_path, epochs=1, train_batch_size=1)
    train_tiny(tmp_path, epochs=1, train_batch_size=None, batch_seconds=100)
    assert saved(tmp_path / "run").state["step"] == 6 + 1


def test_auto_stays_on_with_its_dev_rows(tmp_path, monkeypatch):
    corpus(tmp_path, 10, seconds=0.5, transcripts=["a b", "c"])
    flags = {"n_layers": 1, "decoder": "greedy", "epochs": 1}
    train_tiny(tmp_path, **flags, model="auto")
    assert all("dev_cer" in record for record in train_tiny(tmp_path, **flags).history)


def test_a_damaged_plan_is_named_and_a_newer_one_refused(tmp_path, capsys):
    train_tiny(tmp_path, epochs=1)
    (file := tmp_path / "run" / "plan.json").write_text("{")
    assert len(train_tiny(tmp_path, epochs=1).history) == 2
    assert "plan.json is damaged" in capsys.readouterr().err
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="newer deepspeech_pt"):
        train_tiny(tmp_path)
