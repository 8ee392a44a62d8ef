#!/usr/bin/env python3
"""Time `mfcc` beside torchaudio's MFCC: one thread, 5 s clips, 16 kHz, 32 ms window, 20 ms step."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torchaudio

from deepspeech_pt import mfcc
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.audio.features import FeatureExtractor

CLIP_SECONDS = 5
CLIPS = 50
ROUNDS = 30


def times_real_time(extract: Callable[[Any], object], clips: Sequence[object]) -> float:
    started = time.perf_counter()
    for clip in clips:
        extract(clip)
    return len(clips) * CLIP_SECONDS / (time.perf_counter() - started)


def main() -> None:
    torch.set_num_threads(1)
    settings = FeatureSettings()
    shape = CLIPS, CLIP_SECONDS * settings.sample_rate
    clips = list(np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32))
    peer = torchaudio.transforms.MFCC(
        settings.sample_rate,
        n_mfcc=settings.width,
        log_mels=True,
        melkwargs={
            "n_fft": settings.window_samples,
            "hop_length": settings.step_samples,
            "n_mels": 40,
            "f_min": 20,
            "center": False,
        },
    )
    entrants = {
        "torchaudio": (peer, [torch.from_numpy(clip) for clip in clips]),
        f"mfcc ({FeatureExtractor(settings).instruction_set})": (mfcc, clips),
        "portable path, forced": (FeatureExtractor(settings, portable=True), clips),
    }
    speeds: dict[str, list[float]] = {name: [] for name in entrants}
    with torch.inference_mode():
        for _ in range(ROUNDS):  # in turns, so that a drifting machine slows all alike
            for name, (extract, inputs) in entrants.items():
                speeds[name].append(times_real_time(extract, inputs))

    medians = {name: statistics.median(rounds) for name, rounds in speeds.items()}
    print(f"{'':24}{'x real time':>12}{'x torchaudio':>14}")
    for name, speed in medians.items():
        print(f"{name:24}{speed:12,.0f}{speed / medians['torchaudio']:14.1f}")


if __name__ == "__main__":
    main()
