"""Decoding as the frames arrive."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol, Self

from numpy.typing import ArrayLike

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.arguments import as_count, checked_frames
from deepspeech_pt.decoding.hypothesis import Hypothesis
from deepspeech_pt.decoding.transcript import Transcript
from deepspeech_pt.text.alphabet import Alphabet


class Search(Protocol):
    """One utterance's search. Marks are packed as `transcript.MARK`."""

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
        self._transcript = Transcript(alphabet)
        self._lock = threading.Lock()  # the native search runs without the GIL

    def feed(self, log_probs: ArrayLike) -> None:
        frames = checked_frames(log_probs, self._alphabet)
        with self._lock:
            search = self._open_search()
            search.feed(frames)
            self._transcript.settle(search.take_settled())

    def partial(self, n_best: int = 1, pending: ArrayLike | None = None) -> list[Hypothesis]:
        """The result if the audio ended now, or after `pending`. The stream does not change."""
        with self._lock:
            search = self._open_search()
            if pending is not None:
                search = search.copy()
                search.feed(checked_frames(pending, self._alphabet))
            return self._results(search, n_best)

    def finish(self, n_best: int = 1) -> list[Hypothesis]:
        with self._lock:
            results = self._results(self._open_search(), n_best)
            self._search = None
            return results

    def _results(self, search: Search, n_best: int) -> list[Hypothesis]:
        endings = search.best(as_count("n_best", n_best))
        settled = search.take_settled()
        return self._transcript.hypotheses((settled + marks, score) for marks, score in endings)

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
