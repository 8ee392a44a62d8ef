"""Best-path decoding: the likeliest class of each frame, with repeats merged and blanks dropped."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.decoding.hypothesis import MARK
from deepspeech_pt.decoding.stream import DecoderStream, SerialDecoder
from deepspeech_pt.text.alphabet import Alphabet


def greedy_text(log_probs: ArrayLike, alphabet: Alphabet) -> str:
    return GreedyDecoder(alphabet).decode(log_probs)[0].text


@dataclass(frozen=True)
class GreedyDecoder(SerialDecoder):
    """Gives one hypothesis, whose score is the log-probability of its single path."""

    alphabet: Alphabet
    scorer = None

    def stream(self) -> DecoderStream:
        return DecoderStream(_GreedySearch(self.alphabet.blank), self.alphabet)


class _GreedySearch:
    def __init__(self, blank: int) -> None:
        self._blank = blank
        self._settled = b""
        self._last_run = np.array([(blank, 0, 0, 0)], MARK)  # the next frames may prolong it
        self._score = 0.0

    def feed(self, frames: Floats, /) -> None:
        sums = np.exp(frames - frames.max(axis=1, keepdims=True)).sum(axis=1, dtype=np.float64)
        self._score = float(np.cumsum(np.append(self._score, -np.log(sums)))[-1])

        steps = np.concatenate([self._last_run, np.zeros(len(frames), MARK)])
        steps["label"][1:] = frames.argmax(axis=1)
        steps["start"][1:] = self._last_run["end"] + np.arange(len(frames))
        steps["end"][1:] = steps["start"][1:] + 1
        steps["probability"][1:] = 1 / sums

        firsts = np.flatnonzero(np.diff(steps["label"], prepend=-1))
        runs = steps[firsts]
        runs["end"] = np.maximum.reduceat(steps["end"], firsts)
        runs["probability"] = np.maximum.reduceat(steps["probability"], firsts)
        self._settled += self._without_blanks(runs[:-1])
        self._last_run = runs[-1:]

    def take_settled(self) -> bytes:
        settled, self._settled = self._settled, b""
        return settled

    def best(self, count: int, /) -> list[tuple[bytes, float]]:
        return [(self._without_blanks(self._last_run), self._score)]

    def copy(self) -> Self:
        return copy.copy(self)

    def _without_blanks(self, runs: NDArray[np.void]) -> bytes:
        return runs.compress(runs["label"] != self._blank).tobytes()
