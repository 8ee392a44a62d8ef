#!/usr/bin/env python3
"""Real frames a second in `ds-train`, beside a bare PyTorch step and Coqui STT's trainer.

`ds-train` reads clips of 1 to 9 s from disk, with its default recipe. The bare step and Coqui get
clips of exactly 5 s, so neither pads; the bare step has no dropout, masks or clipping either.
"""

import argparse
import csv
import math
import multiprocessing
import re
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile
import torch
from torch import nn

from deepspeech_pt import train
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.dataloading.batches import placeholder_batch
from deepspeech_pt.models.network import build_network, to_device
from deepspeech_pt.training.optimizer import Optimizer
from deepspeech_pt.training.step import TrainingStep

ROOT = Path(__file__).resolve().parents[2]
ALPHABET = ROOT / "data/alphabet.txt"
BATCH, RATE, FRAMES_A_SECOND, LABELS_A_SECOND = 16, 16000, 50, 12
STEPS = {512: 90, 2048: 8}  # on a CPU; at 512 they span an epoch's end, with its checkpoint
CONFORMER_STEPS = 70


def write_corpus(folder: Path, durations: np.ndarray) -> Path:
    """Stretches of the synthetic demo speech. Nothing here depends on the labels being right."""
    with (ROOT / "data/demo/train.csv").open() as file:
        rows = list(csv.DictReader(file))[:100]
    speech = np.concatenate(
        [soundfile.read(ROOT / "data/demo" / r["wav_filename"])[0] for r in rows]
    )
    text = " ".join(row["transcript"] for row in rows)
    folder.mkdir()
    lines = ["wav_filename,wav_filesize,transcript"]
    for number, seconds in enumerate(durations):
        start = number % 200
        soundfile.write(
            clip := folder / f"{number}.wav", speech[start * RATE :][: int(seconds * RATE)], RATE
        )
        said = text[start * LABELS_A_SECOND :][: int(seconds * LABELS_A_SECOND)].strip()
        lines.append(f"{clip},{clip.stat().st_size},{said}")
    (manifest := folder / "train.csv").write_text("\n".join(lines) + "\n")
    return manifest


class BareStep:
    def __init__(self, units: int, device: str) -> None:
        def dense(inputs: int) -> list[nn.Module]:
            return [nn.Linear(inputs, units), nn.Hardtanh(0, 20)]

        self.before = nn.Sequential(*dense(494), *dense(units), *dense(units))
        self.lstm = nn.LSTM(units, units)
        self.after = nn.Sequential(*dense(units), nn.Linear(units, 29), nn.LogSoftmax(-1))
        layers = nn.ModuleList([self.before, self.lstm, self.after]).to(device)
        self.optimiser = torch.optim.Adam(layers.parameters(), 1e-4, fused=True)
        self.inputs = torch.randn(5 * FRAMES_A_SECOND, BATCH, 494, device=device)
        self.labels = torch.randint(28, (BATCH, 5 * LABELS_A_SECOND), device=device)

    def __call__(self) -> int:
        log_probs = self.after(self.lstm(self.before(self.inputs))[0])
        lengths = [len(self.inputs)] * BATCH, [self.labels.shape[1]] * BATCH
        nn.functional.ctc_loss(log_probs, self.labels, *lengths, blank=28).backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return len(self.inputs) * BATCH


class BareNetworkStep:
    """A run's network and optimizer with torch's CTC loss, on a batch already on the device."""

    def __init__(self, run: Optimizer, rows: int) -> None:
        description, self.device = run.network.description, next(run.network.parameters()).device
        plain = Recipe(optimizer=description.architecture.recipe().optimizer, dropout_rate=0)
        (network := build_network(description)).prepare_to_train(plain)
        self.parts = Optimizer(network.to(self.device), plain, run.half)
        for ours, theirs in zip(
            self.parts.network.parameters(), run.network.parameters(), strict=True
        ):
            ours.requires_grad_(theirs.requires_grad)
        counts = np.full(rows, 5 * LABELS_A_SECOND)
        labels = np.random.default_rng(0).integers(28, size=counts.sum())
        batch = placeholder_batch(description, rows, 5 * RATE)
        self.batch = to_device(replace(batch, labels=labels, label_lengths=counts), self.device)

    def __call__(self) -> int:
        network, half = self.parts.network, self.parts.half
        inputs, lengths, labels, label_lengths = self.batch
        with torch.autocast(self.device.type, half) if half else nullcontext():
            log_probs = network(inputs, lengths).transpose(0, 1)
        frames, blank = network.output_frames(lengths), log_probs.shape[2] - 1
        nn.functional.ctc_loss(log_probs, labels, frames, label_lengths, blank).backward()
        self.parts._adam.step()
        self.parts._muon.update(1e-4, torch.ones((), dtype=torch.bool, device=self.device))
        network.zero_grad()
        return int(self.batch.lengths.sum())


def ours_and_bare(
    manifest: Path, device: str, make_bare, steps: int, most_seconds: float = math.inf, **flags
) -> tuple[float, float, int]:
    """Each one's frames of 20 ms a second, and our peak of CUDA memory in bytes.

    They take turns, so that a drifting machine slows both alike.
    """
    turn, is_cuda = 1 if device == "cpu" else 10, device.startswith("cuda")
    bare, update = None, TrainingStep.take
    frames, seconds, resumed, bare_bytes, peak = np.zeros(2), np.zeros(2), 0.0, 0, 0

    def now() -> float:
        if device != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    def timed_update(self, batches, rows, lr, step):
        nonlocal bare, resumed, bare_bytes, peak
        outcome = update(self, batches, rows, lr, step)
        frames_in = self.network.description.features.frames_in
        scale = FRAMES_A_SECOND / (frames_in(2 * RATE) - frames_in(RATE))
        frames[0] += scale * sum(int(batch.lengths.sum()) for batch in batches)
        if step % turn == 0:
            paused, held = now(), torch.cuda.memory_allocated() if is_cuda else 0
            if is_cuda and step:
                peak = max(peak, torch.cuda.max_memory_allocated() - bare_bytes)
            bare = bare or make_bare(self.optimizer)
            frames[1] += scale * sum(bare() for _ in range(turn))
            seconds[:] += paused - resumed, now() - paused
            if is_cuda:
                bare_bytes += torch.cuda.memory_allocated() - held
                torch.cuda.reset_peak_memory_stats()
            if step == 0:  # a warm-up
                frames[:] = seconds[:] = 0
            if step >= steps or seconds.sum() > most_seconds:
                raise StopIteration
            resumed = now()
        return outcome

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(TrainingStep, "take", timed_update),
        suppress(StopIteration),
    ):
        usual = {"alphabet_config_path": ALPHABET, "train_batch_size": BATCH, "log_level": 2}
        train(train_files=manifest, device=device, checkpoint_dir=folder, **usual | flags)
    return *(frames / seconds), peak


def with_repeats(manifest: Path, times: int, device: str) -> str:
    """The Conformer on that many copies of the rows. It runs in a new process, for its peak."""
    heading, *rows = manifest.read_text().splitlines(keepends=True)
    (repeated := manifest.with_name(f"{times}.csv")).write_text(heading + "".join(rows * times))
    bare = partial(BareNetworkStep, rows=BATCH)
    # The flat start, which guides only the first 15% of a run, would cover all the timed steps.
    flags = {"model": "conformer", "flat_start": 0}
    ours, theirs, _ = ours_and_bare(repeated, device, bare, CONFORMER_STEPS, **flags)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return (
        f"Conformer, {len(rows) * times:,} rows: ds-train {ours:,.0f} frames/s, "
        f"{ours / theirs:.1%} of the bare step's {theirs:,.0f}; {int(peak) / 1024:,.0f} MB"
    )


def coqui(manifest: Path, units: int) -> float:
    """The time from its first step's progress line to its last."""
    command = [ROOT / ".peers/bin/python", "-u", "-m", "coqui_stt_training.train", "--epochs=1"]
    command += [f"--train_files={manifest}", f"--alphabet_config_path={ALPHABET}"]
    command += [f"--n_hidden={units}", f"--train_batch_size={BATCH}", "--skip_batch_test=true"]
    command += [f"--checkpoint_dir={manifest.parent / 'coqui'}"]
    ended: dict[int, float] = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        while output := process.stdout.read1():
            for step in re.findall(rb"Steps: (\d+)", output):
                ended.setdefault(int(step), time.perf_counter())
    last = max(ended)
    return (last - 1) * BATCH * 5 * FRAMES_A_SECOND / (ended[last] - ended[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu or cuda; Coqui runs only with cpu")
    parser.add_argument("--only", choices=[*map(str, STEPS), "conformer"], help="one network")
    arguments = parser.parse_args()
    device = "cuda:0" if arguments.device == "cuda" else arguments.device

    with tempfile.TemporaryDirectory() as scratch:
        mixed = write_corpus(Path(scratch, "mixed"), np.random.default_rng(0).uniform(1, 9, 1200))
        for times in (1, 10) if arguments.only in (None, "conformer") else ():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(process.submit(with_repeats, mixed, times, device).result(), flush=True)
        for units in (units for units in STEPS if arguments.only in (None, str(units))):
            step, steps = BareStep(units, device), STEPS[units] if device == "cpu" else 400
            ours, bare, _ = ours_and_bare(
                mixed, device, lambda _, s=step: s, steps, n_hidden=units, recipe="adamw"
            )
            print(
                f"{units} units: ds-train {ours:,.0f} frames/s, "
                f"{ours / bare:.1%} of the bare step's {bare:,.0f}",
                flush=True,
            )
            if device == "cpu" and units == 2048:
                peer = coqui(write_corpus(Path(scratch, "even"), np.full(3 * BATCH, 5)), units)
                print(
                    f"{units} units: Coqui STT {peer:,.0f} frames/s; "
                    f"ds-train is {ours / peer:.1f} times as fast"
                )


if __name__ == "__main__":
    main()
