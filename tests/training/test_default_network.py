"""`ds-train` with no --model."""

import numpy as np
import pytest
import torch

from deepspeech_pt import InputError, train
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.training.allowance import Allowance
from deepspeech_pt.training.default_network import suited_network
from deepspeech_pt.training.plan import Start
from tests.support import DEMO, describe
from tests.training.support import assert_same_weights, interrupt_at, saved, train_tiny


def suited(hours, device="cpu", n_hidden=None, clip=4.0, **flags):
    start = Start(describe(n_hidden=n_hidden or 2048), "fresh")
    model = ModelFlags(n_hidden=n_hidden)
    seconds = np.full(round(3600 * hours / clip), clip)
    allowance = Allowance.of(flags, torch.device(device), 1)
    start, choices = suited_network(start, model, flags, seconds, allowance)
    return start.description.architecture.n_hidden, choices


def test_the_width_follows_the_data_the_device_and_the_time(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    widths = [suited(hours, "cuda")[0] for hours in (0.01, 1.2, 10, 100, 1000)]
    assert widths == [128, 192, 512, 1024, 2048]
    assert suited(1000)[0] == 512
    assert [suited(10, max_minutes=minutes)[0] for minutes in (1, 60, 600)] == [128, 256, 512]
    assert suited(1.2, max_minutes=15)[0] == 192


def test_a_given_width_and_the_originals_recipe_stand():
    assert suited(0.01, n_hidden=2048)[0] == suited(0.01, recipe="deepspeech")[0] == 2048


def test_the_flat_start_ends_after_seven_hours_of_speech():
    assert suited(50, epochs=20)[1] == {"flat_start": 7 / 1000}
    assert suited(0.5)[1] == suited(50, max_steps=9)[1] == suited(50, recipe="adamw")[1] == {}


def test_single_words_are_not_spliced():
    assert suited(0.5, clip=0.5)[1] == {"splice": 0}


@pytest.mark.slow
def test_it_learns_the_demo_in_a_few_epochs_with_no_other_flag(tmp_path):
    sets = {"train_files": DEMO / "train.csv", "dev_files": DEMO / "dev.csv"}
    history = train(**sets, epochs=6, checkpoint_dir=tmp_path, device="cpu").history
    assert saved(tmp_path).model.description.architecture.n_hidden == 128
    assert history[-1]["dev_cer"] < 0.4


def uses_muon(folder):
    return "momentum/lstm.weight_hh_l0" in saved(folder).trainer_arrays


@pytest.mark.parametrize("flag", [{"beta1": 0.9}, {"epsilon": 1e-8}, {"optimizer": "adamw"}])
def test_a_flag_of_adams_chooses_its_recipe(tmp_path, flag):
    train_tiny(tmp_path, epochs=1, recipe="adamw", checkpoint_dir=tmp_path / "named")
    train_tiny(tmp_path, epochs=1, **flag)
    assert_same_weights(tmp_path / "named", tmp_path / "run")
    assert not uses_muon(tmp_path / "run")


def test_fine_tuning_keeps_to_adam(tmp_path):
    train_tiny(tmp_path, epochs=1)
    folders = {"load_checkpoint_dir": tmp_path / "run", "save_checkpoint_dir": tmp_path / "tuned"}
    train_tiny(tmp_path, epochs=1, checkpoint_dir=None, **folders)
    assert uses_muon(tmp_path / "run") and not uses_muon(tmp_path / "tuned")


@pytest.mark.slow
def test_a_run_from_before_plans_goes_on_with_adam(tmp_path, monkeypatch):
    train_tiny(tmp_path, recipe="adamw", checkpoint_dir=tmp_path / "whole")
    interrupt_at(monkeypatch, tmp_path, 2, recipe="adamw")
    (tmp_path / "run" / "plan.json").unlink()
    train_tiny(tmp_path)
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


def test_other_networks_have_no_recipe_of_that_name(tmp_path):
    with pytest.raises(InputError, match=r"does not apply to .*conformer.* --optimizer adamw"):
        train_tiny(tmp_path, model="conformer", recipe="adamw")
