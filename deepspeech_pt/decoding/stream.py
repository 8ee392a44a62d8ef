"""Decoding as the frames arrive, and the checks on what callers hand to a decoder."""

import math
import numbers
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from deepspeech_pt._native import decoder as native
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.hypothesis import Hypothesis, SettledText
from deepspeech_pt.text.alphabet import Alphabet


class Search(Protocol):
    """One utterance's search. Marks are packed as `hypothesis.MARK`."""

    def feed(self, frames: Floats, /) -> None: ...

    def take_settled(self) -> bytes:
        """The marks that have become final since the last call."""

    def best(self, count: int, /) -> list[tuple[bytes, float]]:
        """The marks after the settled ones, and the score, of the best hypotheses."""

    def copy(self) -> Self: ...


class DecoderStream:
    """One utterance. However it is cut into chunks, the result is that of decoding it whole."""

    def __init__(self, search: Search, alphabet: Alphabet) -> None:
        self._search: Search | None = search
        self._alphabet = alphabet
        self._settled = SettledText(alphabet)
        self._lock = threading.Lock()  # the native search runs without the GIL

    def feed(self, log_probs: ArrayLike) -> None:
        frames = _checked_frames(log_probs, self._alphabet)
        with self._lock:
            search = self._open_search()
            search.feed(frames)
            self._settled.settle(search.take_settled())

    def partial(self, n_best: int = 1, pending: ArrayLike | None = None) -> list[Hypothesis]:
        """The result if the audio ended now, or after `pending`. The stream does not change."""
        with self._lock:
            search = self._open_search()
            if pending is not None:
                search = search.copy()
                search.feed(_checked_frames(pending, self._alphabet))
            return self._results(search, n_best)

    def finish(self, n_best: int = 1) -> list[Hypothesis]:
        with self._lock:
            results = self._results(self._open_search(), n_best)
            self._search = None
            return results

    def _results(self, search: Search, n_best: int) -> list[Hypothesis]:
        endings = search.best(as_count("n_best", n_best))
        settled = search.take_settled()
        return self._settled.hypotheses((settled + marks, score) for marks, score in endings)

    def _open_search(self) -> Search:
        if self._search is None:
            raise InputError("This stream is finished. Start a new one.")
        return self._search


class SerialDecoder(ABC):
    """Decodes whole clips through its stream, one after another."""

    @abstractmethod
    def stream(self) -> DecoderStream: ...

    def decode(self, log_probs: ArrayLike, n_best: int = 1) -> list[Hypothesis]:
        stream = self.stream()
        stream.feed(log_probs)
        return stream.finish(n_best)

    def decode_batch(self, batch: Iterable[ArrayLike], n_best: int = 1) -> list[list[Hypothesis]]:
        return [self.decode(log_probs, n_best) for log_probs in batch]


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


def _checked_frames(log_probs: ArrayLike, alphabet: Alphabet) -> Floats:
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
    with suppress(OverflowError):  # a whole number too large for a float
        if isinstance(value, numbers.Real) and lowest <= float(value) <= highest:
            return float(value)
    raise InputError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value!r}.")
