"""Models that DeepSpeech 0.9.3 trained, against what it gave."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from deepspeech_pt import Model, train
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.cli import scorer
from tests.checkpoints.tensorflow.support import SPEECH, loss_before_training, snapshot
from tests.support import FIXTURES
from tests.training.support import corpus

ENGLISH_MODEL = FIXTURES / "deepspeech" / "english"
SCORER = FIXTURES / "released" / "0.1.0" / "lm.scorer"


@pytest.mark.parametrize("name", ["checkpoint", "output_graph.pb"])
@pytest.mark.parametrize("model", ["english", "bytes"])
def test_probabilities(model, name):
    folder = FIXTURES / "deepspeech" / model
    found = np.exp(Model(folder / name).log_probs(SPEECH[16000]))
    np.testing.assert_allclose(found, np.load(folder / "probabilities.npy"), rtol=0, atol=1e-4)


def test_the_converters_int8_weights_are_the_checkpoints_rounded():
    exact, rounded = (
        load_model(ENGLISH_MODEL / name).weights for name in ("checkpoint", "output_graph.tflite")
    )
    step = max(np.abs(values).max() for values in exact.values()) / 127
    assert 0 < max(np.abs(rounded[key] - exact[key]).max() for key in exact) <= 0.51 * step


@pytest.mark.parametrize("column", ["without_scorer", "with_scorer"])
def test_the_test_results(tmp_path, column):
    closed = tmp_path / "closed.scorer"  # DeepSpeech writes no word that its scorer lacks
    flags = ["--lm", str(SCORER), "--package", str(closed), "--closed_vocabulary"]
    assert scorer.COMMANDS["package"].run(flags) == 0
    train(
        checkpoint_dir=ENGLISH_MODEL / "checkpoint",
        test_files=corpus(tmp_path, 8),
        beam_width=32,
        scorer=closed if column == "with_scorer" else None,
        test_output_file=tmp_path / "results.json",
    )
    results = json.loads((tmp_path / "results.json").read_text())
    found = {Path(row["wav_filename"]).name: row for row in results}
    with (ENGLISH_MODEL / "test_results.csv").open() as file:
        pairs = [(row, found[row["recording"]]) for row in csv.DictReader(file)]
    for theirs, ours in pairs:
        assert ours["loss"] == pytest.approx(float(theirs["loss"]), rel=1e-3)
    same = [ours["res"].strip() == theirs[column].strip() for theirs, ours in pairs]
    assert sum(same) >= (6 if column == "with_scorer" else 8)  # narrow beams prune a little apart


def test_fine_tuning_starts_from_the_tests_loss_and_improves_it(tmp_path, capsys):
    source, rows = ENGLISH_MODEL / "checkpoint", corpus(tmp_path, 8)
    before = snapshot(source)
    [tested] = train(checkpoint_dir=source, test_files=rows, decoder="greedy").tests
    outcome = train(
        load_checkpoint_dir=source,
        save_checkpoint_dir=tmp_path / "run",
        train_files=rows,
        dev_files=rows,
        train_batch_size=2,
        epochs=1,
    )
    assert loss_before_training(capsys.readouterr().err) == pytest.approx(tested.loss, abs=1e-2)
    assert outcome.history[-1]["dev_loss"] < tested.loss
    assert snapshot(source) == before
