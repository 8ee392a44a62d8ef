"""Decoding to one of a list of phrases, or to nothing where something else was said.

An exact CTC Viterbi search runs over a trie of the phrases. The best of them must beat silence and
come close to the best unconstrained path, which stands for all other speech.
"""

import copy
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq, itemgetter
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import alignment as native
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.decoding.alignment import label_frames
from deepspeech_pt.decoding.hypothesis import MARK
from deepspeech_pt.decoding.stream import DecoderStream, SerialDecoder
from deepspeech_pt.text.alphabet import Alphabet, describe_character
from deepspeech_pt.text.files import read_text
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules

_LONGEST_PHRASE, _LONGEST_LIST = 1000, 500_000  # characters
_MOST_RESPELT_PHRASES = 50_000  # for a model that may write one in several equivalent ways

# How far a phrase may score below the best path, in nats: the lower of two margins. The second
# keeps a model that is sure of itself from passing a long phrase with one wrong word.
_MARGIN_PER_LABEL = 2.0
_BASE_MARGIN, _MARGIN_PER_ENTROPY = 8.0, 1.5

_LOWEST_LOG_PROB = -1e4  # in place of -inf, which would make the entropy NaN

_Scores = NDArray[np.float64]


class PhraseDecoder(SerialDecoder):
    """A phrase's score is the log-probability of its best path. Threads may share a decoder."""

    scorer = None

    def __init__(
        self,
        alphabet: Alphabet,
        phrases: Iterable[str],
        rules: TextRules | None = None,
        place: str = "Phrase",
    ) -> None:
        """`place` comes before a phrase's number in messages."""
        self.alphabet = alphabet
        self.phrases = _normalised(phrases, alphabet, rules, place)
        self._trie = _Trie([alphabet.encode(phrase) for phrase in self.phrases], alphabet.blank)

    @classmethod
    def from_file(cls, path: Path, model: ModelDescription) -> Self:
        lines = read_text(path).split("\n", _LONGEST_LIST)
        for number in (n for n, line in enumerate(lines, 1) if "\t" in line.strip()):
            raise InputError(f"{path}, line {number} has two columns. Give one phrase a line.")
        decoder = cls(model.alphabet, lines, model.text_rules, f"{path}, line")
        if len(decoder.phrases) == 1 and re.search(r"\w\S?\s*[,;]\s*\S?\w", "".join(lines)):
            warn(f"{path} is read as one phrase. If it holds several, give each its own line.")
        return decoder

    def stream(self) -> DecoderStream:
        return DecoderStream(_PhraseSearch(self._trie, self.alphabet), self.alphabet)


def _normalised(
    phrases: Iterable[str], alphabet: Alphabet, rules: TextRules | None, place: str
) -> list[str]:
    """Each once, as the model would write it."""
    if isinstance(phrases, str | bytes) or not isinstance(phrases, Iterable):
        raise InputError("phrases must be a list of texts, as in ['lights on', 'lights off'].")
    normalise, size = Normaliser(alphabet, rules), 0
    found: dict[str, None] = {}
    for number, given in enumerate(phrases, 1):
        if not isinstance(given, str):
            raise InputError(f"{place} {number}: {given!r} is not text. Write it in words.")
        size += len(given) + 1
        if len(given) > _LONGEST_PHRASE or size > _LONGEST_LIST:
            raise InputError(
                f"{place} {number}: a phrase may have {_LONGEST_PHRASE:,} characters, and the list "
                f"{_LONGEST_LIST:,}. For longer text, build a scorer with ds-scorer."
            )
        phrase = " ".join(normalise(given).split())
        if unknown := alphabet.unknown(phrase):
            raise InputError(
                f"{place} {number}: the model cannot write {given.strip()[:60]!r}, as its alphabet "
                f"has no {describe_character(unknown[0][0])}. Spell it as it is spoken."
            )
        if phrase:
            has_room = len(found) < _MOST_RESPELT_PHRASES
            found |= dict.fromkeys(normalise.spellings(phrase) if has_room else [phrase])
    if not found:
        raise InputError(f"{place} 1: the list has no words. Give at least one phrase.")
    return list(found)


class _Trie:
    """Node 0 is the root. Each other node has two CTC states: its label, and the blanks after."""

    def __init__(self, spellings: Sequence[list[int]], blank: int) -> None:
        self.spellings, self.ends = spellings, np.zeros(len(spellings), int)
        parents, labels, path = [0], [blank], [0]
        previous: list[int] = []
        # In order, a spelling shares the most nodes with the one before it.
        for number, spelling in sorted(enumerate(spellings), key=itemgetter(1)):
            shared = sum(takewhile(bool, map(eq, previous, spelling)))
            path[shared + 1 :] = range(len(labels), len(labels) + len(spelling) - shared)
            parents += path[shared:-1]
            labels += spelling[shared:]
            self.ends[number], previous = path[-1], spelling
        self.parents, self.labels = np.array(parents), np.array(labels)
        # A label can follow its parent's with no blank between, unless the two are the same.
        self.skips = np.where(self.labels == self.labels[self.parents], -np.inf, 0)

    def start(self) -> tuple[_Scores, _Scores]:
        on_label, on_blank = np.full((2, len(self.labels)), -np.inf)
        on_blank[0] = 0
        return on_label, on_blank

    def step(self, on_label: _Scores, on_blank: _Scores, frame: Floats) -> tuple[_Scores, _Scores]:
        """`frame` is the labels, the blank, and then silence: the better of blank and space."""
        entering = np.maximum(on_blank[self.parents], on_label[self.parents] + self.skips)
        next_label = np.maximum(on_label, entering)
        next_label += frame[self.labels]
        next_blank = np.maximum(on_label, on_blank) + frame[-2]
        next_label[0], next_blank[0] = -np.inf, on_blank[0] + frame[-1]
        return next_label, next_blank


class _PhraseSearch:
    """Keeps scores only. A phrase that is asked for gets its marks from a forced alignment."""

    def __init__(self, trie: _Trie, alphabet: Alphabet) -> None:
        self._trie, self._blank = trie, alphabet.blank
        self._silent = [label for label in (alphabet.blank, alphabet.space) if label is not None]
        self._states = trie.start()
        self._scores = np.full(len(trie.ends), -np.inf)  # of each phrase and the silence after it
        self._end_frames = np.zeros(len(trie.ends), int)  # where that silence starts
        self._best_path = self._entropy = 0.0
        self._frames: list[Floats] = []
        self._marks: dict[tuple[int, int], bytes] = {}  # by phrase and end frame

    def feed(self, frames: Floats, /) -> None:
        frames = np.maximum(frames - frames.max(axis=1, keepdims=True), _LOWEST_LOG_PROB)
        frames -= np.log(np.exp(frames).sum(axis=1, keepdims=True))
        entropies = -(np.exp(frames) * frames).sum(axis=1)
        with_silence = np.column_stack([frames, frames[:, self._silent].max(axis=1)])
        for frame, entropy in zip(with_silence, entropies.tolist(), strict=True):
            self._frames.append(frame)
            self._best_path += float(frame.max())
            self._entropy += entropy
            self._states = self._trie.step(*self._states, frame)
            ending, ended = self._states[0][self._trie.ends], self._scores + frame[-1]
            self._end_frames = np.where(ending > ended, len(self._frames), self._end_frames)
            self._scores = np.maximum(ending, ended)

    def take_settled(self) -> bytes:
        return b""  # any further speech may rule a phrase out

    def best(self, count: int, /) -> list[tuple[bytes, float]]:
        ranked = np.argsort(-self._scores, kind="stable")[:count].tolist()
        heard = takewhile(self._is_heard, ranked)
        found = [(self._marks_of(phrase), float(self._scores[phrase])) for phrase in heard]
        return found or [(b"", self._best_path)]

    def copy(self) -> Self:
        other = copy.copy(self)
        other._frames, other._marks = list(self._frames), dict(self._marks)
        return other

    def _is_heard(self, phrase: int) -> bool:
        margin = min(
            _MARGIN_PER_LABEL * len(self._trie.spellings[phrase]),
            _BASE_MARGIN + _MARGIN_PER_ENTROPY * self._entropy,
        )
        silence = self._states[1][0]
        return bool(self._scores[phrase] > max(silence, self._best_path - margin))

    def _marks_of(self, phrase: int) -> bytes:
        end = int(self._end_frames[phrase])
        if (phrase, end) not in self._marks:
            spelling, frames = self._trie.spellings[phrase], np.array(self._frames[:end], "f4")
            self._marks[phrase, end] = _aligned(spelling, frames, self._blank)
        return self._marks[phrase, end]


def _aligned(spelling: list[int], frames: Floats, blank: int) -> bytes:
    """The marks of the best path. The last column of `frames` is silence."""
    path = native.best_path(-frames, np.array(spelling, np.int32), blank, blank + 1)
    starts, ends = label_frames(path, len(spelling))
    marks = [
        (label, start, end, np.exp(frames[start:end, label].max()))
        for label, start, end in zip(spelling, starts.tolist(), ends.tolist(), strict=True)
    ]
    return np.array(marks, MARK).tobytes()
