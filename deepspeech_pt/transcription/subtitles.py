"""Writes timed utterances as subtitles (SubRip, WebVTT) or as tiers (Praat's TextGrid, ELAN)."""

import html
import mimetypes
import os
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import count, pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

from deepspeech_pt.audio.clip import Clip

SUFFIXES = {"srt": ".srt", "vtt": ".vtt", "textgrid": ".TextGrid", "eaf": ".eaf"}
LINE_LENGTH = 42  # characters; a cue has at most two lines

_LONGEST_CUE = 6.0  # seconds
_SHORTEST_CUE = 1.0  # on screen, where the next cue and the recording's end leave room
_WORDLESS = "..."  # marks speech without text, in formats where empty text is a pause

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_SRT_MARKUP = re.compile(r"[<{\\]|--(?=>)")
_WORD_JOINER = "\u2060"


class Word(NamedTuple):
    start: float  # seconds
    end: float
    text: str
    space: str = " "  # before it
    confidence: float = 1


class Utterance(NamedTuple):
    start: float
    end: float
    words: list[Word]

    @property
    def text(self) -> str:
        return "".join(word.space + word.text for word in self.words).strip(" ")


class _Cue(NamedTuple):
    start: float
    end: float
    lines: tuple[str, ...]


_Tiers = dict[str, list[tuple[int, int, str]]]  # times in milliseconds


def timed_text(
    format: str,
    utterances: list[Utterance],
    duration: float,
    audio: Clip | None = None,
    folder: Path | None = None,
) -> str:
    """ELAN's format names the `audio`, also by its path from the `folder` that it is saved in."""
    if format in ("srt", "vtt"):
        cues = [cue for utterance in utterances for cue in _cues(utterance)]
        return (_srt_text if format == "srt" else _vtt_text)(cues, duration)
    tiers = {
        "lines": list(_intervals(utterances)),
        "words": list(_intervals(word for each in utterances for word in each.words)),
    }
    return _eaf_text(tiers, audio, folder) if format == "eaf" else _textgrid_text(tiers, duration)


def _cues(utterance: Utterance) -> Iterator[_Cue]:
    """Together they cover the utterance, so that no speech is lost when they are cut into clips."""
    cues: list[_Cue] = []
    for word in utterance.words:
        if cues and (longer := _extended(cues[-1], word)):
            cues[-1] = longer
        else:
            cues.append(_Cue(word.start, word.end, (word.text,)))
    texts = [cue.lines for cue in cues] or [(_WORDLESS,)]
    cuts = [utterance.start, *((a.end + b.start) / 2 for a, b in pairwise(cues)), utterance.end]
    for (start, end), lines in zip(pairwise(cuts), texts, strict=True):
        yield _Cue(start, end, lines)


def _extended(cue: _Cue, word: Word) -> _Cue | None:
    line = cue.lines[-1] + word.space + word.text
    lines = (*cue.lines[:-1], line) if len(line) <= LINE_LENGTH else (*cue.lines, word.text)
    fits = len(lines) <= 2 and word.end - cue.start <= _LONGEST_CUE
    return _Cue(cue.start, word.end, lines) if fits else None


def _srt_text(cues: list[_Cue], duration: float) -> str:
    """SubRip has no escapes, so an invisible joiner breaks up what would pass for a tag."""
    return "".join(
        f"{number}\n{_times(cue, ',')}\n" + _SRT_MARKUP.sub(rf"\g<0>{_WORD_JOINER}", _text(cue))
        for number, cue in enumerate(_readable(cues, duration), 1)
    )


def _vtt_text(cues: list[_Cue], duration: float) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_times(cue, '.')}\n{html.escape(_text(cue), quote=False)}"
        for cue in _readable(cues, duration)
    )


def _readable(cues: list[_Cue], duration: float) -> Iterable[_Cue]:
    """Short cues linger, and none overlaps the next."""
    limits = [cue.start for cue in cues[1:]] + [duration]
    for cue, limit in zip(cues, limits, strict=False):
        end = min(max(cue.end, cue.start + _SHORTEST_CUE), limit)
        yield cue._replace(end=max(end, cue.start + 0.001))


def _text(cue: _Cue) -> str:
    lines = (_CONTROLS.sub("\ufffd", line) for line in cue.lines)
    return "\n".join(line if line.strip() else "\ufffd" for line in lines) + "\n\n"


def _times(cue: _Cue, decimal_mark: str) -> str:
    return f"{_clock(cue.start, decimal_mark)} --> {_clock(cue.end, decimal_mark)}"


def _clock(time: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours:02}:{minutes:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"


def _intervals(items: Iterable[Utterance | Word]) -> Iterator[tuple[int, int, str]]:
    """Neither Praat nor ELAN takes one that has no length, or that overlaps the last."""
    end = 0
    for item in items:
        start = max(round(item.start * 1000), end)
        end = max(round(item.end * 1000), start + 1)
        yield start, end, _CONTROLS.sub("\ufffd", item.text)


def _textgrid_text(tiers: _Tiers, duration: float) -> str:
    """Praat's long form, in which a tier's intervals cover the whole recording."""
    total = max(round(duration * 1000), 1, *(tier[-1][1] for tier in tiers.values() if tier))
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0"]
    lines += [f"xmax = {total / 1000}", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, tier) in enumerate(tiers.items(), 1):
        labels = {start: (text or _WORDLESS).replace('"', '""') for start, _, text in tier}
        times = sorted({0, total, *labels, *(end for _, end, _ in tier)})
        fields = ['class = "IntervalTier"', f'name = "{name}"', "xmin = 0"]
        fields += [f"xmax = {total / 1000}", f"intervals: size = {len(times) - 1}"]
        for position, (start, end) in enumerate(pairwise(times), 1):
            fields += [f"intervals [{position}]:", f"    xmin = {start / 1000}"]
            fields += [f"    xmax = {end / 1000}", f'    text = "{labels.get(start, "")}"']
        lines += [f"    item [{number}]:", *(f"        {field}" for field in fields)]
    return "".join(f"{line} \n" if line.startswith(" ") else f"{line}\n" for line in lines)


def _eaf_text(tiers: _Tiers, audio: Clip | None, folder: Path | None) -> str:
    """The tiers share no time slots, so that either can be corrected or deleted alone."""
    schema = {
        "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
        "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv2.8.xsd",
    }
    now = datetime.now(UTC).isoformat(timespec="seconds")
    document = ElementTree.Element(
        "ANNOTATION_DOCUMENT", schema, AUTHOR="", DATE=now, FORMAT="2.8", VERSION="2.8"
    )
    header = SubElement(document, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if audio:
        SubElement(header, "MEDIA_DESCRIPTOR", _media(audio, folder))
    order, numbers = SubElement(document, "TIME_ORDER"), count(1)
    slots: list[tuple[int, str]] = []
    for name, intervals in tiers.items():
        tier = SubElement(document, "TIER", LINGUISTIC_TYPE_REF="speech", TIER_ID=name)
        for (start, end, text), number in zip(intervals, numbers, strict=False):
            first, last = f"ts{2 * number - 1}", f"ts{2 * number}"
            slots += [(start, first), (end, last)]
            times = {"TIME_SLOT_REF1": first, "TIME_SLOT_REF2": last}
            annotation = SubElement(tier, "ANNOTATION")
            item = SubElement(annotation, "ALIGNABLE_ANNOTATION", times, ANNOTATION_ID=f"a{number}")
            SubElement(item, "ANNOTATION_VALUE").text = text
    for time, slot in sorted(slots, key=lambda slot: slot[0]):
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(time))
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(slots) // 2)
    kind = {"GRAPHIC_REFERENCES": "false", "TIME_ALIGNABLE": "true"}
    SubElement(document, "LINGUISTIC_TYPE", kind, LINGUISTIC_TYPE_ID="speech")
    ElementTree.indent(document)
    body = ElementTree.tostring(document, "unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _media(audio: Clip, folder: Path | None) -> dict[str, str]:
    path = Path(os.path.normpath(audio.path.absolute()))
    media = {
        "MEDIA_URL": path.as_uri(),
        "MIME_TYPE": mimetypes.guess_type(path)[0] or "audio/*",
    }
    if folder and folder.absolute().drive == path.drive:
        relative = Path(os.path.relpath(path, folder)).as_posix()
        media["RELATIVE_MEDIA_URL"] = "./" + quote(os.fsencode(relative))
    if audio.offset:
        media["TIME_ORIGIN"] = str(round(audio.offset * 1000))
    return media
