"""Reads time-aligned text: ELAN, Praat TextGrid, SRT and WebVTT."""

import html
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.importers.entries import numbered_lines
from deepspeech_pt.text.files import read_text

_TIME = r"(?:(\d{1,4}):)?(\d{1,3}):(\d\d?)(?:[.,:](\d{1,6}))?"
_CUE_TIMES = re.compile(rf"{_TIME}\s*-+>\s*{_TIME}(?!\S)")
_MARKUP = re.compile(r"(?i)</?(?:[ibu]|font|[cv]|lang)(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}")
# Praat reads only free-standing numbers and strings, which makes its long and short forms alike.
_PRAAT_VALUE = re.compile(
    r'"((?:[^"]|"")*+)"|![^\n]*|(?<![^\s=])(-?\d+\.?\d*(?:[eE][-+]?\d+)?)(?!\S)'
)


class Annotation(NamedTuple):
    line: int  # in ELAN, the annotation's number
    start: float  # seconds; NaN if unknown
    end: float
    text: str
    tier: str = ""
    speaker: str | None = None


class AnnotationFile(NamedTuple):
    segments: list[Annotation]
    media: tuple[tuple[str, float], ...] = ()  # each file, and the second at which it starts


def read_annotations(path: Path) -> AnnotationFile:
    if path.suffix.lower() == ".eaf":
        return _read_elan(path)
    read = _textgrid_segments if path.suffix.lower() == ".textgrid" else _subtitle_segments
    return AnnotationFile(list(read(path)))


def _subtitle_segments(path: Path) -> Iterator[Annotation]:
    lines = list(numbered_lines(path))
    starts = [n for n, (_, line) in enumerate(lines) if "-->" in line or _CUE_TIMES.match(line)]
    if not starts:
        raise InputError(f"{path} has no times such as 00:00:01,000 --> 00:00:02,500.")
    for start, stop in zip(starts, [*starts[1:], len(lines)], strict=True):
        (number, times), *body = lines[start:stop]
        names_next = body and stop < len(lines) and body[-1][0] + 1 == lines[stop][0]
        if names_next and (body[-1][1].isdecimal() or body[-1][0] > number + len(body)):
            body.pop()
        if path.suffix.lower() == ".vtt":  # what follows a blank line there is a note
            body = [entry for offset, entry in enumerate(body, 1) if entry[0] == number + offset]
        text = html.unescape(_MARKUP.sub("", " ".join(line for _, line in body)))
        if match := _CUE_TIMES.match(times):
            yield Annotation(
                number, _seconds(*match.groups()[:4]), _seconds(*match.groups()[4:]), text
            )
        else:
            yield Annotation(number, math.nan, math.nan, text)


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def _textgrid_segments(path: Path) -> Iterator[Annotation]:
    values, line = _praat_values(read_text(path)), 1

    def take(is_text: bool) -> str:
        nonlocal line
        line, text, number = next(values, (line, None, None))
        if (value := text if is_text else number) is None:
            raise ValueError
        return value

    try:
        if not take(True).startswith("ooTextFile") or take(True) != "TextGrid":
            raise ValueError
        *_, tiers = (take(False) for _ in range(3))
        for _ in range(int(tiers)):
            kind, tier = take(True), take(True)
            *_, count = (take(False) for _ in range(3))
            for _ in range(int(count)):
                times = [float(take(False)) for _ in range(2 if kind == "IntervalTier" else 1)]
                if (text := take(True)) and kind == "IntervalTier":
                    yield Annotation(line, times[0], times[1], text.replace('""', '"'), tier)
        if next(values, None):  # a count was too low
            raise ValueError
    except ValueError:
        raise InputError(
            f"{path}, line {line}: this is no whole TextGrid. Save it from Praat as a text file."
        ) from None


def _praat_values(text: str) -> Iterator[tuple[int, str | None, str | None]]:
    line, position = 1, 0
    for match in _PRAAT_VALUE.finditer(text):
        line += text.count("\n", position, match.start())
        position = match.start()
        if match.lastindex:
            yield line, match[1], match[2]


def _read_elan(path: Path) -> AnnotationFile:
    try:
        document = ElementTree.parse(path).getroot()
        media = tuple(
            (unquote(url), float(descriptor.get("TIME_ORIGIN", 0)) / 1000)
            for descriptor in document.iter("MEDIA_DESCRIPTOR")
            for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
            if (url := descriptor.get(key))
        )
        return AnnotationFile(list(_elan_segments(document)), media)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is no whole ELAN file ({error}). Save it again.") from None


def _elan_segments(document: ElementTree.Element) -> Iterator[Annotation]:
    """An annotation that refers to another has its times. Several that share one are joined."""
    slots = {
        slot.get("TIME_SLOT_ID"): float(slot.get("TIME_VALUE", "nan")) / 1000
        for slot in document.iter("TIME_SLOT")
    }
    by_id = {item.get("ANNOTATION_ID"): item for item in document.iterfind("TIER/ANNOTATION/*")}
    numbers = {item: number for number, item in enumerate(by_id.values(), 1)}
    for tier in document.iter("TIER"):
        parts: dict[ElementTree.Element, list[ElementTree.Element]] = {}
        for item in tier.iterfind("ANNOTATION/*"):
            aligned = item
            for _ in range(100):  # bounded, because references could form a circle
                if (parent := by_id.get(aligned.get("ANNOTATION_REF", ""))) is None:
                    break
                aligned = parent
            parts.setdefault(aligned, []).append(item)
        for aligned, items in parts.items():
            start, end = (slots.get(aligned.get(f"TIME_SLOT_REF{n}"), math.nan) for n in (1, 2))
            text = " ".join(item.findtext("ANNOTATION_VALUE", "") for item in items)
            name, speaker = tier.get("TIER_ID", ""), tier.get("PARTICIPANT") or None
            yield Annotation(numbers.get(items[0], 0), start, end, text, name, speaker)
