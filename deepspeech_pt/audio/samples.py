"""Samples on the scale of -1 to 1, from callers' arrays and from files of floats."""

import numpy as np
from numpy.typing import ArrayLike

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError

_LOUDEST_ARRAY = 16  # decoders and filters overshoot 1; unscaled int16 goes far beyond this
_LOUDEST_FILE = 256  # 32-bit field recorders go far past 1, but not by 48 dB
_VAST = 2.0**31
_MOST_SPIKES = 16  # in one array or block, and at most one sample in a hundred
_LEAST_INTEGER_SHARE = 0.2  # of the samples that are not 0, those that must reach 1
_FEWEST_INTEGERS = 64


def as_floats(samples: ArrayLike) -> Floats:
    """From int16, or floats from -1 to 1, in the same shape. A lone wild sample becomes 0."""
    array = np.asarray(samples)
    if array.dtype.kind == "i" and array.itemsize == 2:
        return array.astype(np.float32) / np.float32(32768)
    if array.dtype.kind != "f":
        raise InputError(
            f"The audio is {array.dtype.name}, whose full scale is unknown. "
            "Give samples as int16, or as floats from -1 to 1."
        )
    if not np.isfinite(peak := _peak(array)):
        raise InputError("The audio holds NaN or infinite samples. Check what produced it.")
    if peak > _LOUDEST_ARRAY:
        if _level(magnitudes := np.abs(array)) > 2:
            raise InputError(
                f"Float samples run from -1 to 1, and these reach {peak:.5g}. "
                "Divide them by 32768, or give them as int16."
            )
        array = np.where(magnitudes > _LOUDEST_ARRAY, 0, array)
    return array.astype(np.float32, copy=False)


class FloatScale:
    """Finds a file's full scale as its blocks come, from the mass of the samples and not a few."""

    def __init__(self, remarks: set[str]) -> None:
        self._remarks = remarks
        self._full_scale = 1.0
        self._not_zero = self._from_one = 0  # samples so far

    def scaled(self, block: Floats) -> tuple[Floats, bool]:
        """With 0 for each sample that is no sound; and whether those amount to damage."""
        peak = _peak(block)
        self._not_zero += int(np.count_nonzero(block != 0))
        if peak <= 2 and self._full_scale == 1:
            return block, False
        has_nan, magnitudes = not np.isfinite(peak), np.abs(block)
        magnitudes[~(is_number := magnitudes <= _VAST)] = 0
        level, large = _level(magnitudes), magnitudes[magnitudes >= 1]
        self._from_one += len(large)
        are_many = self._from_one >= max(_LEAST_INTEGER_SHARE * self._not_zero, _FEWEST_INTEGERS)
        are_whole = 100 * np.count_nonzero(large % 1) < len(large)
        is_past_scale = self._full_scale == 1 or level > 2 * self._full_scale
        if are_many and is_past_scale and (are_whole or level > _LOUDEST_FILE):
            self._full_scale = next(2.0**bits for bits in (15, 23, 31) if level <= 2 ** (bits + 1))
            self._remarks.add("The samples are integers saved as floats. They are scaled down.")
        loudest = np.clip(8 * level / self._full_scale, _LOUDEST_ARRAY, _LOUDEST_FILE)
        is_sound = is_number & (magnitudes <= loudest * self._full_scale)
        wild = is_sound.size - np.count_nonzero(is_sound)
        is_damaged = has_nan or wild > _MOST_SPIKES
        if wild and not is_damaged:
            self._remarks.add("A few samples lie far beyond the rest, and are taken as 0.")
        kept: Floats = np.where(is_sound, block, np.float32(0))
        return kept / np.float32(self._full_scale), bool(is_damaged)


def _peak(samples: np.ndarray) -> float:
    return float(max(samples.max(initial=0), -samples.min(initial=0)))


def _level(magnitudes: np.ndarray) -> float:
    """The peak, but for as many samples as may be spikes."""
    rank = magnitudes.size - 1 - min(_MOST_SPIKES, magnitudes.size // 100)
    return float(np.partition(magnitudes, rank, axis=None)[rank])
