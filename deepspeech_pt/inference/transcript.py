"""What every output format and protocol takes: segments, each with a speaker, times and words.

Times are in seconds from the start of the recording.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from deepspeech_pt.audio.clip import Clip


@dataclass(frozen=True, slots=True)
class WordMetadata:
    text: str
    start_time: float
    end_time: float
    confidence: float = 1.0  # from 0 to 1
    is_spaced: bool = field(default=True, repr=False)  # from the word before


@dataclass(frozen=True, slots=True)
class Segment:
    """One speaker's stretch of speech. A poor model may have found no words in it."""

    start_time: float
    end_time: float
    words: Sequence[WordMetadata]
    speaker: str | None = None
    is_draft: bool = False  # a model wrote it, and no person has corrected or confirmed it
    score: float = 0.0  # the decoder's
    alternatives: Sequence["Segment"] = ()  # the decoder's other candidates, the best first

    @property
    def text(self) -> str:
        return joined(self.words)


@dataclass
class Transcript:
    """Its segments are in the order of their starts. Those of different speakers may overlap."""

    segments: list[Segment] = field(default_factory=list)
    duration: float = 0.0
    audio: Clip | None = None

    @property
    def words(self) -> list[WordMetadata]:
        return [word for segment in self.segments for word in segment.words]

    @property
    def text(self) -> str:
        return " ".join(segment.text for segment in self.segments if segment.words)

    def by_speaker(self) -> dict[str | None, "Transcript"]:
        """Never empty."""
        parts: dict[str | None, Transcript] = {}
        for segment in self.segments:
            parts.setdefault(segment.speaker, Transcript()).segments.append(segment)
        return parts or {None: self}


def joined(words: Iterable[WordMetadata]) -> str:
    return "".join(" " * word.is_spaced + word.text for word in words).strip(" ")
