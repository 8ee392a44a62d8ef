"""Effects on an array whose first axis is time. None changes its input in place."""

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.dataloading.augmentation.context import Context


def pitch(power: Floats, context: Context, pitch: float) -> Floats:
    bins = power.shape[1]
    stretched = _resize(power.T, max(int(bins * pitch), 1))[:bins].T
    return np.pad(stretched, ((0, 0), (0, bins - stretched.shape[1])))


def tempo(power: Floats, context: Context, factor: float, max_time: float) -> Floats:
    frames = int(len(power) / factor)
    if max_time > 0:
        frames = min(frames, context.steps_in(max_time))
    return _resize(power, max(frames, context.min_frames))


def warp(power: Floats, context: Context, nt: int, nf: int, wt: float, wf: float) -> Floats:
    frames, bins = power.shape

    def shifts(deviation: float) -> Floats:
        interior = deviation * context.random.standard_normal((nt, nf), np.float32)
        grid = np.pad(interior, 1)
        across = _interpolate(grid.T, np.linspace(0, nf + 1, bins)).T
        return _interpolate(across, np.linspace(0, nt + 1, frames))

    times = np.arange(frames)[:, None] + shifts(wt * frames / (nt + 1) / 2)
    frequencies = np.arange(bins) + shifts(wf * bins / (nf + 1) / 2)
    before, after, late = _neighbours(times, frames)
    below, above, high = _neighbours(frequencies, bins)
    return _blend(
        _blend(power[before, below], power[before, above], high),
        _blend(power[after, below], power[after, above], high),
        late,
    )


def frequency_mask(power: Floats, context: Context, n: int, size: int) -> Floats:
    masked = power.copy()
    _zero_spans(masked.T, context, n, size)
    return masked


def time_mask(array: Floats, context: Context, n: int, size: float) -> Floats:
    masked = array.copy()
    _zero_spans(masked, context, n, context.steps_in(size))
    return masked


def dropout(array: Floats, context: Context, rate: float) -> Floats:
    return array * (context.random.random(array.shape, np.float32) >= rate)


def add(array: Floats, context: Context, stddev: float) -> Floats:
    return array + _noise(array, context, stddev)


def multiply(array: Floats, context: Context, stddev: float) -> Floats:
    return array * (np.float32(1) + _noise(array, context, stddev))


def _noise(like: Floats, context: Context, stddev: float) -> Floats:
    return np.float32(stddev) * context.random.standard_normal(like.shape, np.float32)


def _zero_spans(array: Floats, context: Context, count: int, size: int) -> None:
    size = min(max(size, 1), len(array) - 1)
    for start in context.random.integers(len(array) - size + 1, size=count):
        array[start : start + size] = 0


def _resize(array: Floats, rows: int) -> Floats:
    return _interpolate(array, np.arange(rows) * len(array) / rows)


def _interpolate(array: Floats, rows: NDArray[np.floating]) -> Floats:
    before, after, share = _neighbours(rows, len(array))
    return _blend(array[before], array[after], share[:, None])


def _neighbours(
    positions: NDArray[np.floating], size: int
) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """The indices on either side of each position, and the second one's share."""
    inside = np.clip(positions, 0, size - 1)
    before = inside.astype(np.intp)
    return before, np.minimum(before + 1, size - 1), (inside - before).astype(np.float32)


def _blend(first: Floats, second: Floats, share: Floats) -> Floats:
    # In this form rounding cannot make a power negative.
    blended: Floats = first * (1 - share) + second * share
    return blended
