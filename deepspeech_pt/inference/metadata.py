"""Results with times, under the names that the `deepspeech` package gave them."""

import math
from dataclasses import dataclass
from functools import cached_property

from deepspeech_pt.decoding.hypothesis import Hypothesis


@dataclass(frozen=True, slots=True)
class TokenMetadata:
    """One character. `timestep` counts the model's output frames; times are in seconds."""

    text: str
    timestep: int
    start_time: float


@dataclass(frozen=True, slots=True)
class WordMetadata:
    text: str
    start_time: float
    end_time: float
    confidence: float  # from 0 to 1


@dataclass(frozen=True)
class Timeline:
    """Where frames lie in their recording, in seconds."""

    seconds_per_frame: float
    start: float = 0
    # A network sees a little ahead, so it can write a word before the sound begins.
    earliest: float = 0
    latest: float = math.inf

    def time_of(self, frame: int) -> float:
        time = self.start + frame * self.seconds_per_frame
        return round(min(max(time, self.earliest), self.latest), 6)


class CandidateTranscript:
    """`confidence` is the decoder's score: a logarithm, to compare the candidates of one clip.

    Tokens and words are made on first use, which keeps a long stream's partial results cheap.
    """

    def __init__(self, hypothesis: Hypothesis, timeline: Timeline) -> None:
        self.text = hypothesis.text
        self.confidence = hypothesis.score
        self._hypothesis, self._timeline = hypothesis, timeline

    @cached_property
    def tokens(self) -> list[TokenMetadata]:
        timeline = self._timeline
        times = [(token.text, timeline.time_of(token.frame)) for token in self._hypothesis.tokens]
        return [
            TokenMetadata(text, round(time / timeline.seconds_per_frame), time)
            for text, time in times
        ]

    @cached_property
    def words(self) -> list[WordMetadata]:
        time_of = self._timeline.time_of
        return [
            WordMetadata(w.text, time_of(w.start_frame), time_of(w.end_frame), w.confidence)
            for w in self._hypothesis.words
        ]

    def __repr__(self) -> str:
        return f"CandidateTranscript(confidence={self.confidence!r}, tokens={self.tokens!r})"


@dataclass(frozen=True)
class Metadata:
    transcripts: list[CandidateTranscript]  # the best first; never empty
