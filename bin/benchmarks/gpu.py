#!/usr/bin/env python3
"""For each network on a device: throughput, memory, and a short run's loss beside the CPU's.

The same short run is also interrupted and resumed. The exit status is 1 if a row has failed.
"""

import argparse
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import transformers
from throughput import ALPHABET, FRAMES_A_SECOND, BareNetworkStep, ours_and_bare, write_corpus

from deepspeech_pt import train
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
        print(f"{name:12}" + "".join(f"{cell:>13}" for cell in cells))
    return any(row[-1] == "FAILED" for row in table)


if __name__ == "__main__":
    sys.exit(main())
