"""Writes timed utterances as subtitles (SubRip, WebVTT) or as tiers (Praat's TextGrid, ELAN)."""

import html
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import count, pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.transcription.line_breaking import columns, may_break

SUFFIXES = {"srt": ".srt", "vtt": ".vtt", "textgrid": ".TextGrid", "eaf": ".eaf"}

_LINE_COLUMNS = 42  # a cue has at most two lines
_LONGEST_CUE = 6.0  # seconds
_LONGEST_LETTER = 0.8
_WORD_MARGIN = 1.0  # that a word keeps, of a sound too long for one cue
_SHORTEST_FILLER = 0.5
_SHORTEST_CUE = 1.0  # on screen, where the next cue and the recording's end leave room
_WORDLESS = "..."  # marks speech without text, in formats where empty text is a pause

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_SRT_MARKUP = re.compile(r"[<{\\]|--(?=>)")
_WORD_JOINER = "\u2060"
_PRAAT_ESCAPES = str.maketrans({'"': '""', "\\": r"\bs"})  # a bare backslash starts a trigraph
# The types that ELAN tells apart. It takes anything but audio/x-wav and audio/* for video.
_ELAN_TYPES = {
    suffix: kind
    for kind, suffixes in {
        "audio/x-wav": ".wav .wave",
        "video/mp4": ".mp4 .m4v",
        "video/mpeg": ".mpeg .mpg",
        "video/quicktime": ".mov .qt",
        "video/*": ".avi .divx .dv .f4v .flv .m2t .m2ts .mkv .mts .mxf .ogv .ts .vob .webm .wmv",
    }.items()
    for suffix in suffixes.split()
}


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


def fitted(word: Word, starts: Sequence[float] = ()) -> list[Word]:
    """The word; or its letters, if no cue could hold it. In some scripts it is a whole phrase.

    `starts` are its characters' times. Without them, they are spread evenly.
    """
    text, seconds = word.text, word.end - word.start
    if columns(text) <= _LINE_COLUMNS and seconds <= _LONGEST_CUE:
        return [word]
    times = [
        *(starts or (word.start + seconds * n / len(text) for n in range(len(text)))),
        word.end,
    ]
    breaks = [0]
    for n in range(1, len(text)):
        if may_break(text[n - 1], text[n]) or n - breaks[-1] >= _LINE_COLUMNS // 2:
            breaks.append(n)
    return [
        word._replace(
            start=times[first],
            end=min(times[last], times[first] + _LONGEST_LETTER),
            text=text[first:last],
            space="" if first else word.space,
        )
        for first, last in pairwise([*breaks, len(text)])
    ]


def _cues(utterance: Utterance) -> Iterator[_Cue]:
    """Together they cover the utterance, so that no speech is lost when they are cut into clips."""
    words = [part for word in utterance.words for part in fitted(word)]
    cuts = [utterance.start, *((a.end + b.start) / 2 for a, b in pairwise(words)), utterance.end]
    cues: list[_Cue] = []
    for word, (start, end) in zip(words, pairwise(cuts), strict=False):
        if end - start > _LONGEST_CUE:
            margin = min(_WORD_MARGIN, (_LONGEST_CUE - (word.end - word.start)) / 2)
            start, end = max(start, word.start - margin), min(end, word.end + margin)
        if cues and (longer := _extended(cues[-1], word, end)):
            cues[-1] = longer
        else:
            cues.append(_Cue(start, end, (word.text,)))
    covered = utterance.start
    for cue in [*cues, _Cue(utterance.end, utterance.end, ())]:
        if cue.start - covered >= _SHORTEST_FILLER or not cues:
            yield from _wordless(covered, cue.start)
        if cue.lines:
            yield cue
        covered = cue.end


def _extended(cue: _Cue, word: Word, end: float) -> _Cue | None:
    line = cue.lines[-1] + word.space + word.text
    lines = (*cue.lines[:-1], line) if columns(line) <= _LINE_COLUMNS else (*cue.lines, word.text)
    fits = len(lines) <= 2 and end - cue.start <= _LONGEST_CUE
    return _Cue(cue.start, end, lines) if fits else None


def _wordless(start: float, end: float) -> Iterator[_Cue]:
    parts = max(math.ceil((end - start) / _LONGEST_CUE), 1)
    for times in pairwise(start + (end - start) * n / parts for n in range(parts + 1)):
        yield _Cue(*times, (_WORDLESS,))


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
        labels = {start: (text or _WORDLESS).translate(_PRAAT_ESCAPES) for start, _, text in tier}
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
    # file:///home/a.wav, file:///C:/a.wav, or file://server/share/a.wav
    scheme = "file:" if path.drive.startswith("\\") else "file:///" if path.drive else "file://"
    media = {
        "MEDIA_URL": _link(scheme, path.as_posix()),
        "MIME_TYPE": _ELAN_TYPES.get(path.suffix.lower(), "audio/*"),
    }
    if folder and folder.absolute().drive == path.drive:
        media["RELATIVE_MEDIA_URL"] = _link("./", Path(os.path.relpath(path, folder)).as_posix())
    if audio.offset:
        media["TIME_ORIGIN"] = str(round(audio.offset * 1000))
    return media


def _link(prefix: str, path: str) -> str:
    """ELAN never decodes a link, so only what XML cannot hold is percent-encoded."""
    return prefix + _CONTROLS.sub(lambda match: quote(os.fsencode(match[0])), path)
