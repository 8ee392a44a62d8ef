"""Which rows go into which batch. Everything here is a pure function of its arguments."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deepspeech_pt.base.arrays import Ints

# Jitter mixes neighbouring lengths between epochs, for about that much padding.
_LEAST_JITTER, _MOST_JITTER = 0.06, 0.2


@dataclass(frozen=True)
class Budget:
    """The most that a batch holds. A clip that alone exceeds it gets a batch to itself."""

    rows: int | None = None
    samples: int | None = None  # padding included


class Epoch(NamedTuple):
    """A draw is a row's turn in the epoch, and seeds its augmentation."""

    batches: list[Ints]  # of draws, over all ranks
    samples: Ints  # each draw's length
    rows: Ints | None = None  # each draw's row, unless that has the same number

    def rows_of(self, draws: Ints) -> Ints:
        return draws if self.rows is None else self.rows[draws]


def default_batch_seconds(corpus_seconds: float, cards: int = 1) -> float:
    """Small corpora need many steps and large ones full devices: 15 s for 15 min, 95 s for 10 h.

    Each GPU gets that much, as far as an epoch keeps its hundred steps.
    """
    seconds = min(max(math.sqrt(corpus_seconds) / 2, 8), 1000)
    return max(min(seconds * cards, corpus_seconds / 100), seconds)


def plan_epoch(
    samples: Ints, budget: Budget, seed: int, epoch: int, shuffle: bool, speed_spread: float = 0.0
) -> list[Ints]:
    """An epoch's global batches, as row numbers. `samples` holds each row's length.

    Rows will be played faster by up to `speed_spread`, or slower, as their `shortening` says.
    """
    if not shuffle:
        return fill(np.argsort(samples, kind="stable"), samples, budget)
    random = np.random.default_rng([seed, epoch])
    order = np.argsort(jittered(samples, random, speed_spread), kind="stable")
    batches = fill(order, samples, budget)
    return [batches[position] for position in random.permutation(len(batches))]


def jittered(samples: Ints, random: np.random.Generator, speed_spread: float) -> np.ndarray:
    jitter = min(max(speed_spread, _LEAST_JITTER), _MOST_JITTER)
    factors = 1 + jitter * random.uniform(-1, 1, len(samples))
    return np.divide(samples, factors, out=factors)


def shortening(seed: int, epoch: int, draw: int) -> float:
    """From -1 to 1: how much shorter than it is `plan_epoch` takes a draw to be.

    A change of speed that follows this undoes the jitter's padding instead of adding its own.
    """
    stream = np.random.PCG64([seed, epoch]).advance(draw)
    return float(np.random.Generator(stream).uniform(-1, 1))


def share_of(batch: Ints, samples: Ints, rank: int, ranks: int) -> Ints:
    """One rank's rows of a global batch, longest first. It may be empty."""
    return batch[np.argsort(-samples[batch], kind="stable")][rank::ranks]


def split_to_fit(longest_first: Ints, samples: Ints, budget: Budget) -> list[Ints]:
    """Micro-batches that each fit the budget, and of which at most half is padding."""
    micro_batches = []
    for rows in fill(longest_first, samples, budget):
        while len(rows):
            mean_length = np.cumsum(samples[rows]) / np.arange(1, len(rows) + 1)
            count = int(np.sum(2 * mean_length >= samples[rows[0]]))
            micro_batches.append(rows[:count])
            rows = rows[count:]
    return micro_batches


def fill(order: Ints, samples: Ints, budget: Budget) -> list[Ints]:
    """A plain loop: NumPy's calls for each batch would take several times as long."""
    most_rows = budget.rows or len(order)
    most_samples = math.inf if budget.samples is None else budget.samples
    batches, first, rows, longest = [], 0, 0, 0
    for length in samples[order].data:
        rows += 1
        if length > longest:
            longest = length
        if rows > 1 and (rows > most_rows or rows * longest > most_samples):
            batches.append(order[first : first + rows - 1])
            first, rows, longest = first + rows - 1, 1, length
    return [*batches, order[first:]] if rows else []
