"""Epochs in which each of several sets has a fixed share of the audio."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.dataloading.sampler import Budget, Epoch, fill, jittered

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Mix(NamedTuple):
    """The sets lie one after another in the training rows."""

    sizes: Sequence[int]
    weights: Sequence[float]

    def passes(self, samples: Ints) -> list[float]:
        """Over each set in an epoch, which has as much audio as all the sets hold."""
        audio = [int(samples[first:end].sum()) for first, end in self.bounds]
        shares = np.divide(self.weights, sum(self.weights))
        return [float(share) * sum(audio) / own for share, own in zip(shares, audio, strict=True)]

    @property
    def bounds(self) -> list[tuple[int, int]]:
        return list(pairwise(accumulate(self.sizes, initial=0)))


def plan_mixed_epoch(
    samples: Ints,
    mix: Mix,
    budget: Budget,
    seed: int,
    epoch: int,
    shuffle: bool,
    speed_spread: float = 0.0,
) -> Epoch:
    """Each set goes round in an order of its own, from where the last epoch left it.

    A batch joins the same quantile of each set's lengths, so it has the shares with little padding.
    The epoch is sorted in parts that hold no row twice, or a repeated row would fill a batch.
    """
    passes, drawn = mix.passes(samples), []
    for number, ((first, end), times) in enumerate(zip(mix.bounds, passes, strict=True)):
        count = max(round(times * (end - first)), 1)
        cycle = first + np.random.default_rng([seed, number, 1]).permutation(end - first)
        drawn.append(cycle.take(epoch * count % len(cycle) + np.arange(count), mode="wrap"))
    rows, counts = np.concatenate(drawn), list(map(len, drawn))
    lengths, random = samples[rows], np.random.default_rng([seed, epoch])
    keys = jittered(lengths, random, speed_spread) if shuffle else lengths
    parts, places = math.ceil(max(passes)), np.empty(len(rows))
    for first, end in pairwise(accumulate(counts, initial=0)):
        part = np.arange(end - first) * parts // (end - first)
        # Every other part runs from long to short, so that lengths do not jump between parts.
        order = first + np.lexsort((np.where(part % 2, -1, 1) * keys[first:end], part))
        ends = np.cumsum(lengths[order])
        places[order] = (ends - lengths[order] / 2) / ends[-1]
    batches = fill(np.argsort(places, kind="stable"), lengths, budget)
    if shuffle:
        sets = np.repeat(np.arange(len(counts)), counts)
        batches = _in_steady_order(batches, sets, lengths, mix.weights, random)
    return Epoch(batches, lengths, rows)


def _in_steady_order(
    batches: list[Ints],
    sets: Ints,
    lengths: Ints,
    weights: Sequence[float],
    random: np.random.Generator,
) -> list[Ints]:
    """A batch of few clips cannot have the shares, so those that err alike are spread evenly."""
    audio = np.stack([np.bincount(sets[b], lengths[b], len(weights)) for b in batches])
    excess = audio - audio.sum(1, keepdims=True) * np.divide(weights, sum(weights))
    alike = np.lexsort((random.random(len(batches)), excess.max(1), excess.argmax(1)))
    places = (random.random() + _GOLDEN_RATIO * np.arange(len(batches))) % 1
    return [batches[number] for number in alike[np.argsort(places)]]
