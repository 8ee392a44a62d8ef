"""One recording's transcript as text, JSON or subtitles.

A document takes the recording's segments in turn and keeps only what it will write, since hours
of tokens would outweigh the model.
"""

import json
from dataclasses import dataclass, field
from typing import Any, Protocol, TextIO

from deepspeech_pt.inference.recogniser import Metadata, WordMetadata
from deepspeech_pt.inference.settings import OutputSettings
from deepspeech_pt.transcription.subtitles import Cue, cues_of, srt_text, vtt_text

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt"}

_ONE_LINE = str.maketrans("\t\n\r", "   ")


class Document(Protocol):
    def add(self, segment: Metadata) -> None: ...

    def write(self, out: TextIO, duration: float, name: str | None = None) -> None:
        """A `name` marks this recording among others: it then takes exactly one line."""


def new_document(settings: OutputSettings) -> Document:
    if settings.format == "text":
        return _Text()
    if settings.format == "json":
        return _Json(settings.extended)
    return _Subtitles(settings.format)


@dataclass
class _Text:
    parts: list[str] = field(default_factory=list)

    def add(self, segment: Metadata) -> None:
        self.parts.append(segment.transcripts[0].text)

    def write(self, out: TextIO, duration: float, name: str | None = None) -> None:
        columns = [name] if name else []
        columns.append(" ".join(filter(None, self.parts)))
        out.write("\t".join(column.translate(_ONE_LINE) for column in columns) + "\n")


@dataclass
class _Candidate:
    confidence: float = 0.0
    words: list[WordMetadata] = field(default_factory=list)

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


@dataclass
class _Json:
    """The `deepspeech` client's shape. Alternatives are kept only while there is one segment."""

    extended: bool
    candidates: list[_Candidate] = field(default_factory=list)

    def add(self, segment: Metadata) -> None:
        found = [_Candidate(each.confidence, each.words) for each in segment.transcripts]
        if not self.candidates:
            self.candidates = found
            return
        del self.candidates[1:]
        self.candidates[0].confidence += found[0].confidence
        self.candidates[0].words += found[0].words

    def write(self, out: TextIO, duration: float, name: str | None = None) -> None:
        candidates = self.candidates or [_Candidate()]
        heading = {"audio": name, "text": candidates[0].text} if name else {}
        document = heading | {"transcripts": candidates}
        json.dump(document, out, indent=None if name else 2, default=self._fields)
        out.write("\n")

    def _fields(self, item: _Candidate | WordMetadata) -> dict[str, Any]:
        if isinstance(item, _Candidate):
            text = {"text": item.text} if self.extended else {}
            return {"confidence": item.confidence, **text, "words": item.words}
        return {
            "word": item.text,
            "start_time": round(item.start_time, 4),
            "duration": round(item.end_time - item.start_time, 4),
        } | ({"confidence": round(item.confidence, 4)} if self.extended else {})


@dataclass
class _Subtitles:
    format: str
    cues: list[Cue] = field(default_factory=list)

    def add(self, segment: Metadata) -> None:
        self.cues += cues_of(segment.transcripts[0])

    def write(self, out: TextIO, duration: float, name: str | None = None) -> None:
        out.write((srt_text if self.format == "srt" else vtt_text)(self.cues, duration))
