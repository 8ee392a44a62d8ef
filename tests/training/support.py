"""Tiny corpora and runs."""

import csv
import json
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import soundfile

from deepspeech_pt import train
from deepspeech_pt.checkpoints.checkpoint import read_newest
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.evaluation import verdict
from deepspeech_pt.training.optimizer import Optimizer
from deepspeech_pt.training.stages import pseudo_label
from deepspeech_pt.training.step import TrainingStep
from deepspeech_pt.training.validation import GreedyValidator
from tests.models.support import saved_encoder, saved_model
from tests.support import DEMO, ENGLISH, SCRIPTS

STREAMING = "streaming conformer"
STEADY = {"dropout_rate": 0, "epsilon": 1e-3}  # so that rounding is the only difference


def corpus(folder, count=6, name="train", first=0, transcripts=None, seconds=None):
    """A manifest over WAV copies of demo clips."""
    with (DEMO / "train.csv").open() as file:
        rows = list(csv.DictReader(file))[first : first + count]
    folder.mkdir(parents=True, exist_ok=True)
    lines = [("wav_filename", "wav_filesize", "transcript")]
    for number, row in enumerate(rows):
        samples, rate = soundfile.read(DEMO / row["wav_filename"])
        clip = folder / f"{name}{number}.wav"
        soundfile.write(clip, samples[: seconds and int(seconds * rate)], rate)
        text = transcripts[number % len(transcripts)] if transcripts else row["transcript"]
        lines.append((clip.name, clip.stat().st_size, text))
    with (manifest := folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(lines)
    return manifest


def tiny(folder, /, **flags):
    """The flags of a run that takes a fraction of a second. None leaves a flag out."""
    if "train_files" not in flags:
        flags["train_files"] = folder / "train.csv"
        if not flags["train_files"].exists():
            corpus(folder)
    defaults = {
        "alphabet_config_path": ENGLISH,
        "n_hidden": 16,
        "epochs": 2,
        "train_batch_size": 2,
        "checkpoint_dir": folder / "run",
        "device": "cpu",
        "beam_width": 4,
    }
    return {name: value for name, value in (defaults | flags).items() if value is not None}


def train_tiny(folder, /, **flags):
    return train(**tiny(folder, **flags))


def words(flags):
    return [
        f"--{name}={value}"
        for name, values in flags.items()
        for value in (values if isinstance(values, list) else [values])
    ]


def start(flags, *launcher, **options):
    command = [*(launcher or [SCRIPTS / "ds-train"]), *words(flags)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", **options)


def wait_until(condition, process):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def saved(folder, kind="latest"):
    return read_newest(folder, (kind,), with_trainer=True)


def history(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def assert_same_weights(first, second, atol=0.0):
    a, b = saved(first), saved(second)
    assert a.state["step"] == b.state["step"] > 0
    for mine, theirs in ((a.model.weights, b.model.weights), (a.trainer_arrays, b.trainer_arrays)):
        assert mine.keys() == theirs.keys()
        for key in mine:
            np.testing.assert_allclose(mine[key], theirs[key], atol, atol, err_msg=key)


def bare_step(network, recipe=None, device="cpu", half=None):
    network.prepare_to_train(recipe := recipe or Recipe())
    return TrainingStep(Optimizer(network.to(device), recipe, half))


def before_each_step(monkeypatch, action):
    """Call action(training step, micro-batches, number) before each update."""
    take = TrainingStep.take

    def watched(self, micro_batches, rows, lr, step):
        action(self, micro_batches, step)
        return take(self, micro_batches, rows, lr, step)

    monkeypatch.setattr(TrainingStep, "take", watched)


def script_dev_scores(monkeypatch, scores):
    remaining = iter(each if isinstance(each, dict) else {"loss": each} for each in scores)
    monkeypatch.setattr(GreedyValidator, "scores", lambda *_: next(remaining))


def label_with(monkeypatch, label):
    """label(clip's number) gives its confidence and its text."""

    def decoded(_clips, outputs, _decoder):
        return [pseudo_label.PseudoLabel(label(n)[0], n, label(n)[1]) for n in outputs]

    monkeypatch.setattr(pseudo_label, "_decoded", decoded)
    monkeypatch.setattr(verdict, "is_deaf", lambda _: False)


def interrupt_at(monkeypatch, tmp_path, at_step, **flags):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="resume"):
        before_each_step(
            patch, lambda _, __, n: n == at_step and signal.raise_signal(signal.SIGINT)
        )
        train_tiny(tmp_path, **flags)


def model_flags(name, folder, **config):
    if name in ("conformer", STREAMING):
        sizes = {"n_hidden": 16, "n_layers": 3, "streaming": name == STREAMING}
        return {"model": "conformer", "splice": 1, **sizes}
    if name == "encoder":
        saved_encoder(folder / "pretrained", "whisper")
        return {"model": name, "pretrained": folder / "pretrained", "n_hidden": 16}
    if name != "wav2vec2":
        return {"model": name, "n_hidden": 64 if name == "quartznet" else 16}
    saved_model(folder / "pretrained", **config)
    return {"pretrained": folder / "pretrained", "n_hidden": None, "layer_drop": 0.3}


def reuse_packed(monkeypatch, whisper):
    """Spares a run the seconds that packing the same Whisper again would take."""
    for module in ("baseline", "whisper_teacher"):
        monkeypatch.setattr(
            f"deepspeech_pt.training.{module}.pack_whisper",
            lambda _, file: shutil.copy(whisper.file, file),
        )
