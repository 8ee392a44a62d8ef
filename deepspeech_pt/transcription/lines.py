"""One recording's transcript as text, JSON, subtitles or tiers.

A document takes the recording's segments in turn and keeps only what it will write, since hours
of tokens would outweigh the model.
"""

import json
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Protocol, TextIO

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.inference.pauses import split_at_pauses
from deepspeech_pt.inference.recogniser import CandidateTranscript, Metadata, WordMetadata
from deepspeech_pt.inference.settings import OutputSettings, PauseSettings
from deepspeech_pt.transcription import subtitles
from deepspeech_pt.transcription.subtitles import Utterance, Word, fitted, timed_text

SUFFIXES = {"text": ".txt", "json": ".json", "jsonl": ".jsonl", **subtitles.SUFFIXES}

_SHORTEST_WORDLESS = 0.4  # seconds, with its margins; a shorter sound is a click or a breath
_ONE_LINE = str.maketrans("\t\n\r", "   ")


class Document(Protocol):
    def add(self, segment: Metadata, whole: tuple[Floats, int] | None = None) -> None:
        """`whole` is the samples and rate of a recording that was not split at its pauses."""

    def write(self, out: TextIO, duration: float, name: str | None = None) -> None:
        """A `name` marks this recording among others: its lines then start with it."""


def new_document(
    settings: OutputSettings,
    pauses: PauseSettings,
    audio: Clip | None = None,
    folder: Path | None = None,
) -> Document:
    if settings.format == "text":
        return _Text()
    if settings.format == "json":
        return _Json(settings.extended)
    if settings.format == "jsonl":
        return _JsonLines(settings.extended)
    return Draft(settings.format, pauses, audio, folder)


@dataclass
class _Text:
    parts: list[str] = field(default_factory=list)

    def add(self, segment: Metadata, whole: tuple[Floats, int] | None = None) -> None:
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

    def add(self, segment: Metadata, whole: tuple[Floats, int] | None = None) -> None:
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
class _JsonLines(_Json):
    """A line for each utterance that has words."""

    lines: list[dict[str, Any]] = field(default_factory=list)

    def add(self, segment: Metadata, whole: tuple[Floats, int] | None = None) -> None:
        best = segment.transcripts[0]
        if best.text:
            start, duration = round(best.start_time, 4), round(best.end_time - best.start_time, 4)
            found = [_Candidate(each.confidence, each.words) for each in segment.transcripts]
            self.lines.append(
                {"text": best.text, "start_time": start, "duration": duration, "transcripts": found}
            )

    def write(self, out: TextIO, duration: float, name: str | None = None) -> None:
        heading = {"audio": name} if name else {}
        out.writelines(
            json.dumps(heading | line, default=self._fields) + "\n" for line in self.lines
        )


@dataclass
class Draft:
    """Its utterances run from pause to pause, since a poor model leaves much speech unwritten."""

    format: str
    pauses: PauseSettings
    audio: Clip | None = None
    folder: Path | None = None
    utterances: list[Utterance] = field(default_factory=list)

    def add(self, segment: Metadata, whole: tuple[Floats, int] | None = None) -> None:
        transcript = segment.transcripts[0]
        words, spans = list(_words(transcript)), [(transcript.start_time, transcript.end_time)]
        if whole:
            samples, rate = whole
            parts = split_at_pauses([samples], rate, replace(self.pauses, split_above=0))
            spans = [(part.start / rate, (part.start + len(part.samples)) / rate) for part in parts]
        if words and not spans:
            spans = [(words[0].start, words[-1].end)]
        borders = [(before[1] + after[0]) / 2 for before, after in pairwise(spans)]
        groups: list[list[Word]] = [[] for _ in spans]
        for word in words:
            groups[bisect(borders, (word.start + word.end) / 2)].append(word)
        for (start, end), group in zip(spans, groups, strict=True):
            if group or end - start >= _SHORTEST_WORDLESS:
                inside = [_within(word, start, end) for word in group]
                self.utterances.append(Utterance(start, end, inside))

    def write(self, out: TextIO, duration: float, name: str | None = None) -> None:
        out.write(timed_text(self.format, self.utterances, duration, self.audio, self.folder))


def _words(transcript: CandidateTranscript) -> Iterator[Word]:
    starts = (token.start_time for token in transcript.tokens for _ in token.text.strip(" "))
    for word in transcript.words:
        timed = Word(word.start_time, word.end_time, word.text, confidence=word.confidence)
        yield from fitted(timed, list(islice(starts, len(word.text))))


def _within(word: Word, start: float, end: float) -> Word:
    return word._replace(start=min(max(word.start, start), end), end=max(min(word.end, end), start))
