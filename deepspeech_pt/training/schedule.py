"""How far a run has come, by its epochs or by the clock, and the learning rate at that point."""

import math
import time
from collections.abc import Callable

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.network import Network

_SECONDS_TO_START_AND_EXIT = 4  # Python's and torch's, which no clock of ours sees
_MARGIN = 1.25  # on the estimate of the work that follows training
_ESTIMATE_AT = (0, 0.4, 0.8)  # of the time. A network that has learnt more decodes faster
_MOST_FOR_VALIDATION = 0.04  # of the time


def rate_factor(recipe: Recipe, progress: float) -> float:
    """The share of the peak rate to use, `progress` of the way through the run."""
    if progress < recipe.warmup:
        return progress / recipe.warmup
    decayed = (progress - recipe.warmup) / (1 - recipe.warmup)
    if recipe.lr_decay == "cosine":
        return (1 + math.cos(math.pi * decayed)) / 2
    return 1 - decayed if recipe.lr_decay == "linear" else 1.0


class Deadline:
    """Spreads what is left of a schedule over what is left of `--max_minutes`."""

    def __init__(
        self,
        minutes: float,
        started: float,
        finishing_seconds: Callable[[Network], float],
        part: float = 1.0,
    ) -> None:
        """`started` is by `time.monotonic`. Finishing is the last validation and all after it.

        `part` is how much of the time left is for this stage, and not for later ones.
        """
        self._part = part
        self._minutes, self._started, self._finishing_seconds = minutes, started, finishing_seconds
        self._limit = started + 60 * minutes - _SECONDS_TO_START_AND_EXIT
        self._began = self._read_at = self._end = self._latest_end = 0.0
        self._estimates = 0
        self._validated_at = self._validation_seconds = 0.0

    def begin(self, share: float) -> None:
        """A resumed run has used that share of its time, and gets the rest."""
        self._began = self._read_at = now = time.monotonic()
        if now >= self._limit:
            raise InputError(
                f"--max_minutes {self._minutes:g} leaves no time to train: starting took "
                f"{now - self._started:.0f} s. Allow more. A second start is quicker."
            )
        self._end = self._latest_end = now + (self._limit - now) * self._part * (1 - share)

    def advance(self, share: float, network: Network) -> float:
        """The share of the time that is used by now, given that at the last call."""
        if (due := sum(share >= point for point in _ESTIMATE_AT)) > self._estimates:
            self._estimates = due
            reserve = _MARGIN * self._finishing_seconds(network)
            if due == 1:  # an untrained network's estimate must not use up the time
                reserve = min(reserve, (self._limit - self._read_at) / 2)
            for_all_stages = self._limit - reserve - self._began
            self._end = min(self._latest_end, self._began + self._part * for_all_stages)
        before, self._read_at = self._read_at, time.monotonic()
        if self._read_at >= self._end:
            return 1.0
        return share + (1 - share) * (self._read_at - before) / (self._end - before)

    @property
    def seconds_left(self) -> float:
        return max(self._limit - time.monotonic(), 0)

    @property
    def allows_validation(self) -> bool:
        """Epochs of a small corpus are so short that scoring each would cost much of the time."""
        now, pause = time.monotonic(), self._validation_seconds / _MOST_FOR_VALIDATION
        return self._validated_at + pause <= now <= self._end - pause / 2

    def count_validation(self, seconds: float) -> None:
        self._validated_at, self._validation_seconds = time.monotonic(), seconds
