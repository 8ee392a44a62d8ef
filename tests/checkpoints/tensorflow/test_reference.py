"""Models that DeepSpeech 0.9.3 trained, against what it gave."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from deepspeech_pt import Decoder, Model, train
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.evaluation.results import ctc_loss
from tests.checkpoints.tensorflow.support import SPEECH, loss_before_training, snapshot
from tests.support import FIXTURES
from tests.training.support import corpus

ENGLISH_MODEL = FIXTURES / "deepspeech" / "english"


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


def test_the_test_results(tmp_path):
    train(
        checkpoint_dir=ENGLISH_MODEL / "checkpoint",
        test_files=corpus(tmp_path, 8),
        beam_width=32,
        test_output_file=tmp_path / "results.json",
    )
    results = json.loads((tmp_path / "results.json").read_text())
    found = {Path(row["wav_filename"]).name: row for row in results}
    with (ENGLISH_MODEL / "test_results.csv").open() as file:
        pairs = [(row, found[row["recording"]]) for row in csv.DictReader(file)]
    model = Model(ENGLISH_MODEL / "checkpoint")
    alphabet = load_model(ENGLISH_MODEL / "checkpoint").description.alphabet
    plain = Decoder(alphabet, beam_width=32, beam_margin=np.inf)
    for theirs, ours in pairs:
        assert ours["loss"] == pytest.approx(float(theirs["loss"]), rel=1e-3)
        log_probs, their_text = model.log_probs(ours["wav_filename"]), theirs["output"].strip()
        assert plain.decode(log_probs)[0].text == their_text
        # Merging hypotheses leaves room in the beam, so the default may find a likelier text.
        costs = [ctc_loss(log_probs, alphabet.encode(text)) for text in (ours["res"], their_text)]
        assert costs[0] <= costs[1]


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
