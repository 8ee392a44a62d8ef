"""Models that DeepSpeech 0.9.3 and Coqui 1.4 trained, against what those programs gave."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from deepspeech_pt import Model, train
from tests.checkpoints.tensorflow.support import loss_before_training, snapshot
from tests.support import shared


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("digits-model", "checkpoint"),
        ("digits-model", "output_graph.pb"),
        ("bytes-model", "checkpoint"),
        ("bytes-model", "output_graph.pb"),
        ("bytes-model", "output_graph.pbmm"),
    ],
)
def test_probabilities(model, name):
    folder = shared(f"reference/{model}")
    recordings = folder if model == "bytes-model" else shared("fsdd/recordings")
    opened = Model(folder / name)
    for recording, expected in np.load(folder / "probabilities.npz").items():
        samples, _ = soundfile.read(recordings / recording, dtype="int16")
        np.testing.assert_allclose(np.exp(opened.log_probs(samples)), expected, rtol=0, atol=1e-4)


def test_coquis_loss(tmp_path):
    folder = shared("reference/coqui-model")
    manifest = tmp_path / "one.csv"
    manifest.write_text(f"wav_filename,transcript\n{folder}/speech.wav,please call the office\n")
    [scores] = train(checkpoint_dir=folder / "checkpoint", test_files=[manifest]).tests
    assert scores.loss == pytest.approx(14.0648, abs=1e-3)


def on_digits(name, **flags):
    model, rows = shared(f"reference/digits-model/{name}"), shared("fsdd/test.csv")
    return train(checkpoint_dir=model, test_files=[rows], beam_width=32, **flags).tests[0]


@pytest.mark.parametrize("column", ["without_scorer", "with_digits_scorer"])
def test_the_digits_test_results(tmp_path, column):
    scorer = shared("reference/lm/digits.scorer") if column == "with_digits_scorer" else None
    checkpoint = on_digits("checkpoint", scorer=scorer, test_output_file=tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    found = {Path(row["wav_filename"]).name: row for row in results}
    with shared("reference/digits-model/test_results.csv").open() as file:
        pairs = [(row, found[row["recording"]]) for row in csv.DictReader(file)]
    assert max(abs(float(theirs["loss"]) - ours["loss"]) for theirs, ours in pairs) <= 1e-3
    assert np.mean([theirs[column] == ours["res"] for theirs, ours in pairs]) >= 0.98
    assert abs(on_digits("output_graph.tflite", scorer=scorer).wer - checkpoint.wer) <= 0.01


def test_fine_tuning_starts_from_the_tests_loss_and_improves_it(tmp_path, capsys):
    source, dev = shared("reference/digits-model/checkpoint"), shared("fsdd/dev.csv")
    before = snapshot(source)
    [tested] = train(checkpoint_dir=source, test_files=[dev], decoder="greedy").tests
    outcome = train(
        load_checkpoint_dir=source,
        save_checkpoint_dir=tmp_path,
        train_files=[shared("fsdd/train.csv")],
        dev_files=[dev],
        epochs=1,
    )
    assert loss_before_training(capsys.readouterr().err) == pytest.approx(tested.loss, abs=1e-3)
    assert outcome.history[-1]["dev_loss"] < tested.loss
    assert snapshot(source) == before
