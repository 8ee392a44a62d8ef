"""Checks on what callers hand to a decoder."""

import math
import numbers
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from deepspeech_pt._native import decoder as native
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.text.alphabet import Alphabet


def as_frames(log_probs: ArrayLike, alphabet: Alphabet) -> Floats:
    """The input as contiguous float32 [frames, labels + 1]. Its values are not looked at."""
    classes = len(alphabet) + 1
    try:
        given = np.asarray(log_probs)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"log_probs must be an array of numbers ({error}).") from None
    if given.dtype.kind not in "fi":
        raise InputError(f"log_probs must be an array of numbers, not of {given.dtype}.")
    if given.shape == (0,):
        given = given.reshape(0, classes)
    if given.ndim != 2 or given.shape[1] != classes:
        hint = "Use decode_batch for a batch." if given.ndim == 3 else "Use the model's alphabet."
        raise InputError(
            f"log_probs must have the shape [frames, {classes}], for {len(alphabet)} labels and "
            f"then the blank, not {list(given.shape)}. {hint}"
        )
    return np.ascontiguousarray(given, np.float32)


def checked_frames(log_probs: ArrayLike, alphabet: Alphabet) -> Floats:
    frames = as_frames(log_probs, alphabet)
    with refusing_bad_frames():
        native.check(frames)
    return frames


@contextmanager
def refusing_bad_frames() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def as_count(name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return min(int(value), 2**30)


def as_number(name: str, value: object, lowest: float, highest: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not lowest <= float(value) <= highest:
        raise InputError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value!r}.")
    return float(value)
