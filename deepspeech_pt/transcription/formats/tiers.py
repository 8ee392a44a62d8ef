"""ELAN's and Praat's tiers: `lines` and `words`, or a speaker's `lines@Ana` and `words@Ana`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from deepspeech_pt.inference.transcript import Segment, Transcript, WordMetadata
from deepspeech_pt.transcription.formats import printable


class Tier(NamedTuple):
    name: str
    speaker: str | None
    intervals: list[tuple[int, int, str]]  # in milliseconds
    drafts: Sequence[tuple[int, int, str]] = ()  # those of a tier of lines that a model wrote


def tiers_of(transcript: Transcript) -> Iterator[Tier]:
    for speaker, own in transcript.by_speaker().items():
        name = speaker and printable(speaker)
        ending, lines = f"@{name}" if name else "", list(intervals_of(own.segments))
        pairs = zip(lines, own.segments, strict=True)
        drafts = [line for line, segment in pairs if segment.is_draft and segment.words]
        yield Tier(f"lines{ending}", name, lines, drafts)
        yield Tier(f"words{ending}", name, list(intervals_of(own.words)))


def intervals_of(items: Iterable[Segment | WordMetadata]) -> Iterator[tuple[int, int, str]]:
    """Neither program takes one that has no length, or that overlaps the last."""
    end = 0
    for item in items:
        start = max(round(item.start_time * 1000), end)
        end = max(round(item.end_time * 1000), start + 1)
        yield start, end, printable(item.text)
