"""What a decoder returns."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Token:
    """One character of the text, and the frame at which it starts."""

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
