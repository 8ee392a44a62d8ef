"""What a decoder returns, made from the labels that its search chose."""

import codecs
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from deepspeech_pt.text.alphabet import Alphabet

T = TypeVar("T")

# A label, its frames (`end` is one past the last) and its highest probability in them.
# The layout is that of `Mark` in native/decoder/trail.h.
MARK = np.dtype([("label", "i4"), ("start", "i4"), ("end", "i4"), ("probability", "f4")])

_SPACES = re.compile(" {2,}")


@dataclass(frozen=True, slots=True)
class Token:
    """One character of the text, or one label of several, and the frame at which it starts."""

    text: str
    frame: int


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start_frame: int
    end_frame: int  # one past the word's last frame
    confidence: float  # from 0 to 1


@dataclass(frozen=True, slots=True)
class Hypothesis:
    """A transcript, with one space between words and none at its ends. The tokens spell it."""

    text: str
    score: float  # a natural logarithm; higher is better
    tokens: Sequence[Token]
    words: Sequence[Word]


class SettledText:
    """The settled start of a transcript, to which each hypothesis adds its own ending.

    Marks come as packed bytes. Tokens and words are made only when someone reads them, so a
    partial result late in a long stream costs no more than a copy of its text.
    """

    def __init__(self, alphabet: Alphabet) -> None:
        self._alphabet = alphabet
        self._marks = bytearray()  # only ever grows, so hypotheses can share it
        self._text = ""
        self._unfinished_character = b""

    def settle(self, marks: bytes) -> None:
        if marks:
            self._text, self._unfinished_character = self._continued(marks)
            self._marks += marks

    def hypotheses(self, endings: Iterable[tuple[bytes, float]]) -> list[Hypothesis]:
        """Of endings that spell the same text, only the first is kept."""
        found = [self._hypothesis(marks, score) for marks, score in endings]
        if len(found) == 1:
            return found  # spares hashing a long text
        by_text: dict[str, Hypothesis] = {}
        for hypothesis in found:
            by_text.setdefault(hypothesis.text, hypothesis)
        return list(by_text.values())

    def _hypothesis(self, ending: bytes, score: float) -> Hypothesis:
        settled_size = len(self._marks)

        def characters() -> list[Character]:
            return _characters(bytes(self._marks[:settled_size]) + ending, self._alphabet)

        return Hypothesis(
            self._continued(ending)[0].rstrip(" "),
            score,
            _Deferred(lambda: tuple(Token(each.text, each.start) for each in characters())),
            _Deferred(lambda: tuple(_words(characters()))),
        )

    def _continued(self, marks: bytes) -> tuple[str, bytes]:
        labels = memoryview(marks).cast("i")[:: MARK.itemsize // 4]
        spelt = b"".join(map(self._alphabet.label_bytes.__getitem__, labels))
        spelt = self._unfinished_character + spelt
        added, used = codecs.utf_8_decode(spelt, "ignore", False)
        added = _SPACES.sub(" ", added)
        if self._text[-1:] in ("", " "):
            added = added.lstrip(" ")
        return self._text + added, spelt[used:]


class Character(NamedTuple):
    text: str
    start: int
    end: int
    probability: float


def hypothesis_of(characters: list[Character], score: float) -> Hypothesis:
    tokens = tuple(Token(each.text, each.start) for each in characters)
    return Hypothesis("".join(t.text for t in tokens), score, tokens, tuple(_words(characters)))


def _characters(marks: bytes, alphabet: Alphabet) -> list[Character]:
    """The characters of the text: no stray bytes, and no doubled, leading or trailing spaces."""
    found: list[Character] = []
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    rows = np.frombuffer(marks, MARK).tolist()
    for index, (label, _, end, _) in enumerate(rows):
        text = decoder.decode(alphabet.label_bytes[label])
        if not text or (text == " " and (not found or found[-1].text == " ")):
            continue
        parts = rows[index + 1 - (len(text.encode()) if alphabet.bytes_mode else 1) : index + 1]
        found.append(Character(text, parts[0][1], end, math.prod(part[3] for part in parts)))
    return found[:-1] if found and found[-1].text == " " else found


def _words(characters: list[Character]) -> Iterator[Word]:
    for is_space, run in groupby(characters, lambda character: character.text == " "):
        if not is_space:
            texts, starts, ends, probabilities = zip(*run, strict=True)
            yield Word("".join(texts), starts[0], ends[-1], min(probabilities))


class _Deferred(Sequence[T]):
    """A tuple that is made on first use."""

    def __init__(self, make: Callable[[], tuple[T, ...]]) -> None:
        self._make = make

    @cached_property
    def _items(self) -> tuple[T, ...]:
        return self._make()

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[T, ...]: ...
    def __getitem__(self, index: int | slice) -> T | tuple[T, ...]:
        return self._items[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | list | _Deferred) and self._items == tuple(other)

    def __hash__(self) -> int:
        return hash(self._items)

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._items,)
