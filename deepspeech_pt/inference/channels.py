"""Tells whether the two channels of a recording hold a voice each, as those of a call do."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import numpy as np

from deepspeech_pt.audio.reading import Sound
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.inference import vad

_FIRST_LOOK = 120  # seconds. While a channel stays silent, the look doubles
_MOST_CORRELATION = 0.5  # of the samples
_MOST_KINSHIP, _CHANCE = 0.3, 4.0  # that of the envelopes; and more, over the root of the frames

# In decibels.
_LEAST_RANGE = 10  # from a channel's floor to its peak, if it holds a voice
_FAINTEST = 40  # below the other channel
_LOUD, _QUIET, _MUTE = 15, 6, 40  # under the peak, over the floor, and under the peak
_LEVEL = 6  # between two channels that are about as loud
_LEAST_SPREAD = 7.5  # of the difference between the channels in a band

_LEAST_SHARE = 0.15  # of the loud frames, in which a channel is alone or the two are level

Opener = Callable[[int | None], AbstractContextManager[Sound]]  # takes a channel, or None for all


def channels_to_hear(open_channel: Opener) -> list[int | None]:
    """Each of the two channels if mixing them would mix two voices. Otherwise the mix: [None]."""
    with open_channel(None) as sound:
        if sound.channels != 2:
            return [None]
    with open_channel(0) as left, open_channel(1) as right:
        pairs = zip(left.blocks, right.blocks, strict=False)
        return [0, 1] if _are_apart(pairs, left.rate) else [None]


def _are_apart(pairs: Iterable[tuple[Floats, Floats]], rate: int) -> bool:
    meters, powers = (vad.BandMeter(rate), vad.BandMeter(rate)), []
    products, samples, look = np.zeros((2, 2)), 0, _FIRST_LOOK * rate
    for pair in pairs:
        powers.append(np.stack([m.feed(block) for m, block in zip(meters, pair, strict=True)]))
        both = np.stack(pair)
        both -= both.mean(axis=1, keepdims=True)
        products += both @ both.T
        if (samples := samples + both.shape[1]) >= look:
            if _both_speak(np.concatenate(powers, axis=1)):
                break
            look *= 2
    if not powers or products[0, 1] ** 2 > _MOST_CORRELATION**2 * products.diagonal().prod():
        return False
    heard = np.concatenate(powers, axis=1)
    return _both_speak(heard) and _differ(heard)


def _levels(powers: Floats) -> tuple[Floats, Floats, Floats]:
    """From [2, frames, bands]: each frame's level, and each channel's floor and peak."""
    levels: Floats = 10 * np.log10(powers.sum(axis=2) + np.float32(1e-20))
    peaks = np.sort(levels)[:, -min(5, levels.shape[1]), None]  # a click is shorter
    return levels, np.percentile(levels, 5, axis=1, keepdims=True), peaks


def _both_speak(powers: Floats) -> bool:
    if not powers.size:
        return False
    _, floors, peaks = _levels(powers)
    return bool((peaks - floors).min() > _LEAST_RANGE and np.ptp(peaks) < _FAINTEST)


def _differ(powers: Floats) -> bool:
    """Two microphones on one voice rise and fall together. Where each of them hears both speakers,
    who take turns, the mix is sound and each channel alone would repeat the other's words.
    """
    levels, floors, peaks = _levels(powers)
    by_chance = _CHANCE / np.sqrt(levels.shape[1])
    if np.min(np.corrcoef(10 ** (levels / 20))) > _MOST_KINSHIP + by_chance:
        return False
    below_peak = peaks - levels
    is_loud = below_peak < _LOUD
    is_quiet = np.logical_or(levels < floors + _QUIET, below_peak > _MUTE)
    either = is_loud.any(axis=0)
    bands = 10 * np.log10(powers[:, either] + np.float32(1e-20))
    spread = np.median((bands[0] - bands[1]).std(axis=0))
    alone, level = (is_loud & is_quiet[::-1]).any(axis=0), np.ptp(below_peak, axis=0) < _LEVEL
    return bool(spread > _LEAST_SPREAD and np.mean(alone | level, where=either) > _LEAST_SHARE)
