"""A damaged file gets a message that names it, or else the damage changed nothing that we read."""

import shutil

import numpy as np
import pytest

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.export.legacy import write_legacy
from tests.checkpoints.tensorflow.support import COQUI

TRIALS = 60
WITH_CHECKSUMS = [
    "checkpoint/train-120.index",
    "checkpoint/train-120.data-00000-of-00001",
    "ours.pb",
    "ours.pbmm",
    "ours.tflite",
]
WITHOUT_CHECKSUMS = ["output_graph.pb", "output_graph.tflite"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(COQUI, tmp_path_factory.mktemp("damage") / "coqui")
    stored = load_model(folder / "checkpoint")
    for suffix in ("pb", "pbmm", "tflite"):
        write_legacy(stored, suffix, folder / f"ours.{suffix}", 500, n_steps=2, quantize=True)
    return folder


def cut(content, rng):
    lost = rng.integers(1, len(content) if rng.random() < 0.7 else 100, endpoint=True)
    return content[:-lost]


def overwritten(content, rng, patch):
    start = rng.integers(len(content) - len(patch) + 1)
    return content[:start] + patch + content[start + len(patch) :]


DAMAGE = {
    "cut": cut,
    "byte": lambda content, rng: overwritten(content, rng, rng.bytes(1)),
    "noise": lambda content, rng: overwritten(content, rng, rng.bytes(64)),
    "zeros": lambda content, rng: overwritten(content, rng, bytes(1024)),
}


def models_that_load(file, damage, trials=TRIALS):
    whole, rng = file.read_bytes(), np.random.default_rng(0)
    try:
        for _ in range(trials):
            file.write_bytes(damage(whole, rng))
            try:
                yield load_model(file)
            except InputError as error:
                assert file.name in str(error)
    finally:
        file.write_bytes(whole)


def assert_only_right_models_load(file, damage):
    expected = load_model(file)
    loaded = list(models_that_load(file, DAMAGE[damage]))
    assert len(loaded) < TRIALS
    for model in loaded:
        assert model.description == expected.description
        np.testing.assert_equal(model.weights, expected.weights)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", WITH_CHECKSUMS)
def test_any_damage_to_a_file_with_checksums(folder, name, damage):
    assert_only_right_models_load(folder / name, damage)


@pytest.mark.parametrize("name", WITHOUT_CHECKSUMS)
def test_a_cut_off_export_of_theirs(folder, name):
    assert_only_right_models_load(folder / name, "cut")


@pytest.mark.parametrize("damage", ["noise", "zeros"])
def test_a_ruined_stretch_in_their_graph(folder, damage):
    assert_only_right_models_load(folder / "output_graph.pb", damage)


@pytest.mark.parametrize("damage", ["byte", "noise", "zeros"])
@pytest.mark.parametrize("name", WITHOUT_CHECKSUMS)
def test_what_no_reader_could_notice_still_gives_a_sound_model(folder, name, damage):
    expected = load_model(folder / name)
    for model in list(models_that_load(folder / name, DAMAGE[damage], trials=25)):
        for key, array in model.weights.items():
            assert array.shape == expected.weights[key].shape and np.isfinite(array).all()
