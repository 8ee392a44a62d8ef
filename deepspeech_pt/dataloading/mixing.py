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
    passes = mix.passes(samples)
    counts = [max(round(times * size), 1) for times, size in zip(passes, mix.sizes, strict=True)]
    rows = np.concatenate([_drawn(mix, n, count, seed, epoch) for n, count in enumerate(counts)])
    lengths, random = samples[rows], np.random.default_rng([seed, epoch])
    places = jittered(lengths, random, speed_spread) if shuffle else lengths.astype(np.float64)
    for first, end in pairwise(accumulate(counts, initial=0)):
        _make_quantiles(places[first:end], lengths[first:end], math.ceil(max(passes)))
    order = np.argsort(places, kind="stable")
    del places
    batches = fill(order, lengths, budget)
    if shuffle:
        sets = np.repeat(np.arange(len(counts)), counts)
        batches = _in_steady_order(batches, sets, lengths, mix.weights, random)
    return Epoch(batches, lengths, rows)


def _drawn(mix: Mix, number: int, count: int, seed: int, epoch: int) -> Ints:
    first, end = mix.bounds[number]
    cycle = first + np.random.default_rng([seed, number, 1]).permutation(end - first)
    return np.resize(np.roll(cycle, -epoch * count), count)


def _make_quantiles(keys: np.ndarray, lengths: Ints, parts: int) -> None:
    """Replaces each key with the share of the set's audio that comes before its clip's middle."""
    done, total = 0, int(lengths.sum())
    starts = (-(-part * len(keys) // parts) for part in range(parts + 1))
    for part, (first, end) in enumerate(pairwise(starts)):
        # Every other part runs from long to short, so that lengths do not jump between parts.
        order = np.argsort(-keys[first:end] if part % 2 else keys[first:end], kind="stable")
        ordered = lengths[first:end][order]
        keys[first:end][order] = (done + np.cumsum(ordered) - ordered / 2) / total
        done += int(ordered.sum())


def _in_steady_order(
    batches: list[Ints],
    sets: Ints,
    lengths: Ints,
    weights: Sequence[float],
    random: np.random.Generator,
) -> list[Ints]:
    """A batch of few clips cannot have the shares, so those that err alike are spread evenly."""
    sums = (np.bincount(sets[batch], lengths[batch], len(weights)) for batch in batches)
    audio = np.fromiter(sums, np.dtype((np.float64, (len(weights),))), len(batches))
    excess = audio - audio.sum(1, keepdims=True) * np.divide(weights, sum(weights))
    alike = np.lexsort((random.random(len(batches)), excess.max(1), excess.argmax(1)))
    places = (random.random() + _GOLDEN_RATIO * np.arange(len(batches))) % 1
    return [batches[number] for number in alike[np.argsort(places)]]
