"""How fast a run goes, how long it waits for its batches, and how much memory it takes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import psutil
import torch

from deepspeech_pt.base.progress import warn
from deepspeech_pt.training.distributed import World

_LIMITING_SHARE = 0.25  # of the time, spent waiting
_FEWEST_STEPS, _FEWEST_SECONDS = 50, 20  # to tell that from a slow start


class Pace:
    def __init__(self, now: Callable[[], float], sample_rate: int, world: World) -> None:
        self._now, self._rate, self._world = now, sample_rate, world
        self._began = self._step_began = now()
        self._steps, self._has_warned = 0, False
        self._totals = np.zeros(3)  # seconds of audio, in steps, and of those waiting
        self._read: dict[str, np.ndarray] = {}

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For a batch, with which a step begins. The first also waits for the loader to start."""
        began = self._now()
        yield
        self._step_began = began if self._steps else self._now()
        self._totals[2] += self._now() - self._step_began

    def add_step(self, samples: int) -> None:
        self._steps += 1
        self._totals[:2] += samples / self._rate, self._now() - self._step_began

    @property
    def seconds_a_step(self) -> float:
        """With the scoring and saving between them."""
        return (self._now() - self._began) / max(self._steps, 1)

    def reading(self, reader: str) -> dict[str, float]:
        """Since that reader's last, on the rank that is worst off. Every rank must call it."""
        audio, seconds, waited = (self._totals - self._read.get(reader, 0)).tolist()
        self._read[reader], device = self._totals.copy(), self._world.device
        peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else 0
        share, overall, spent, memory, on_card = self._world.maximum(
            waited / max(seconds, 1e-9),
            self._totals[2] / max(self._totals[1], 1e-9),
            self._totals[1],
            psutil.Process().memory_info().rss,
            peak,
        )
        if self._steps >= _FEWEST_STEPS and spent >= _FEWEST_SECONDS and overall > _LIMITING_SHARE:
            self._warn(overall)
        return {
            "audio_per_second": round(audio / max(seconds, 1e-9), 2),
            "waiting_share": round(share, 3),
            "memory_gb": round(memory / 1e9, 2),
            **({"gpu_memory_gb": round(on_card / 1e9, 2)} if on_card else {}),
        }

    def _warn(self, share: float) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"Loading is the limit: training waits for batches {share:.0%} of the time. Raise "
                "--loader_processes if cores are free. If none are, use --feature_cache with "
                "--augment none, or read shards from a local disk (ds-import pack)."
            )
