#!/usr/bin/env python3
"""For each network on a device: throughput, memory, and a short run's loss beside the CPU's.

The same short run is also interrupted and resumed. A second table undoes the choices that were made
for a card's speed, one at a time. The exit status is 1 if a row has failed.
"""

import argparse
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers
from throughput import ALPHABET, FRAMES_A_SECOND, BareNetworkStep, ours_and_bare, write_corpus

from deepspeech_pt import Alphabet, train
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.inference import runtime
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.models.deepspeech import DeepSpeechNetwork
from deepspeech_pt.models.devices import gpu_kernels
from deepspeech_pt.models.network import build_network
from deepspeech_pt.training.step import TrainingStep

SECONDS_TIMED = 20  # for each network
FROM_THE_CPU, AFTER_RESUMING = 0.05, 0.01  # how far a loss may lie; CUDA's sums vary in order
HEADINGS = [
    "Network",
    "x real time",
    "Of bare",
    "Peak GB",
    "CPU loss",
    "Device",
    "Resumed",
    "Verdict",
]


def networks(folder: Path, is_tiny: bool) -> dict[str, dict]:
    """The encoder has the size of whisper-tiny, and random weights."""
    sizes = {"d_model": 48, "encoder_ffn_dim": 64, "encoder_layers": 2} if is_tiny else {}
    config = transformers.WhisperConfig(decoder_layers=1, **sizes)
    transformers.WhisperModel(config).save_pretrained(folder)
    narrow = {"n_hidden": 32} if is_tiny else {}
    return {
        "deepspeech": {"n_hidden": 2048} | narrow,
        "quartznet": narrow,
        "conformer": narrow or {"preset": "medium"},
        "wav2vec2": {"preset": "small"},
        "encoder": {"pretrained": folder, "head_only": 0} | narrow,
    }


def short_run(manifest: Path, device: str, flags: dict, interrupted: bool = False) -> float:
    """The loss after four steps, without the draws that each kind of device makes its own way."""
    flags = flags | {"dropout_rate": 0, "epsilon": 1e-3, "train_batch_size": 2, "epochs": 1}
    if flags["model"] == "conformer":
        flags |= {"masked_share": 0, "voice_variation": 0}
    flags |= {"train_files": manifest, "dev_files": manifest, "alphabet_config_path": ALPHABET}
    flags |= {"device": device, "loader_processes": 0, "log_level": 2}
    update = TrainingStep.take

    def interrupting(self, batches, rows, lr, step):
        if step == 1:
            signal.raise_signal(signal.SIGINT)
        return update(self, batches, rows, lr, step)

    with tempfile.TemporaryDirectory() as folder:
        if interrupted:
            with patch.object(TrainingStep, "take", interrupting), suppress(KeyboardInterrupt):
                train(**flags, checkpoint_dir=folder)
                raise AssertionError("The run was not interrupted.")
        return train(**flags, checkpoint_dir=folder).history[-1]["dev_loss"]


def measured(flags: dict, device: str, timed: Path, short: Path) -> list[str]:
    rows, steps = (2, 2) if device == "cpu" else (16, 200)
    bare = partial(BareNetworkStep, rows=rows)
    ours, theirs, peak = ours_and_bare(
        timed, device, bare, steps, SECONDS_TIMED, **flags, train_batch_size=rows
    )
    on_cpu, there = short_run(short, "cpu", flags), short_run(short, device, flags)
    resumed = short_run(short, device, flags, interrupted=True)
    agrees = abs(there / on_cpu - 1) < FROM_THE_CPU and abs(resumed / there - 1) < AFTER_RESUMING
    return [
        *(
            f"{ours / FRAMES_A_SECOND:,.0f}",
            f"{ours / theirs:.0%}",
            f"{peak / 1e9:.2f}" if peak else "-",
        ),
        *(f"{loss:.3f}" for loss in (on_cpu, there, resumed)),
        "ok" if agrees else "FAILED",
    ]


@contextmanager
def without_tf32() -> Iterator[None]:
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"


def with_a_blocking_copy(self, log_probs, *others, loss=DeepSpeechNetwork.loss):
    log_probs.new_empty(2)[-1] = 0
    return loss(self, log_probs, *others)


def with_state_on_the_host(self, features, state, step=runtime.TorchRuntime.step):
    log_probs, new = step(self, features, [part.to(self._device) for part in state])
    return log_probs, [part.cpu() for part in new]


def training_choices(device: str, timed: Path) -> Iterator[tuple[str, float, float]]:
    """Frames a second, ours and the bare step's, which has the same precision."""
    units, rows, steps = (32, 2, 2) if device == "cpu" else (2048, 16, 100)
    for name, change, flags in [
        ("as it is", nullcontext(), {}),
        ("without TF32", without_tf32(), {}),
        ("in mixed precision", nullcontext(), {"automatic_mixed_precision": True}),
        ("with a blocking copy", patch.object(DeepSpeechNetwork, "loss", with_a_blocking_copy), {}),
    ]:
        bare, flags = partial(BareNetworkStep, rows=rows), flags | {"train_batch_size": rows}
        with change:
            ours, theirs, _ = ours_and_bare(timed, device, bare, steps, 8, n_hidden=units, **flags)
        yield f"Training {name}", ours, theirs


def inference_choices(device: str) -> Iterator[tuple[str, float, float]]:
    """Stepping through clips of 5 s, beside one call on a batch that is on the device already."""
    units, rows = (32, 4) if device == "cpu" else (2048, 256)
    sizes, alphabet = DeepSpeech(n_hidden=units), Alphabet.from_file(ALPHABET)
    network = build_network(description := ModelDescription(sizes, alphabet, FeatureSettings()))
    stored = StoredModel(description=description, weights={}, source=Path())
    model = AcousticModel(stored, runtime.TorchRuntime(network.to(device)))
    model.runtime.only_steps = True  # as an export does
    batch = torch.randn(rows, frames := 5 * FRAMES_A_SECOND, description.features.width)
    clips, batch = list(batch.numpy()), batch.to(device)

    def ours() -> None:
        for first in range(0, rows, size := model.runtime.call_size.clips):
            model.run(clips[first : first + size])

    def bare() -> None:
        with torch.no_grad(), gpu_kernels(batch.device):
            network(batch, torch.full((rows,), frames)).cpu()

    def speed(work: Callable[[], None]) -> float:
        work()
        started = time.perf_counter()
        for _ in range(5):
            work()
        return 5 * rows * frames / (time.perf_counter() - started)

    for name, change in {
        "as it is": nullcontext(),
        "without TF32": without_tf32(),
        "in a CPU's sizes": patch.object(model.runtime, "call_size", runtime._ON_A_CPU),
        "with the state on the host": patch.object(
            runtime.TorchRuntime, "step", with_state_on_the_host
        ),
    }.items():
        with change:
            yield f"Inference {name}", speed(ours), speed(bare)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="cpu tries this script on tiny networks")
    device, table = parser.parse_args().device, [HEADINGS]
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        durations = np.random.default_rng(0).uniform(1, 9, 8 if device == "cpu" else 3300)
        timed = write_corpus(Path(scratch, "timed"), durations)
        short = write_corpus(Path(scratch, "short"), np.linspace(1, 2, 8))
        for name, flags in networks(Path(scratch, "whisper"), device == "cpu").items():
            print(f"Measuring {name}.", file=sys.stderr, flush=True)
            try:
                table.append([name, *measured(flags | {"model": name}, device, timed, short)])
            except Exception:
                traceback.print_exc()
                table.append([name, *["-"] * (len(HEADINGS) - 2), "FAILED"])
        for name, *cells in table:
            print(f"{name:12}" + "".join(f"{cell:>13}" for cell in cells), flush=True)
        print(f"\n{'deepspeech':38}{'x real time':>13}{'Of bare':>13}")
        for name, ours, bare in chain(training_choices(device, timed), inference_choices(device)):
            print(f"{name:38}{ours / FRAMES_A_SECOND:13,.0f}{ours / bare:13.0%}", flush=True)
    return any(row[-1] == "FAILED" for row in table)


if __name__ == "__main__":
    sys.exit(main())
