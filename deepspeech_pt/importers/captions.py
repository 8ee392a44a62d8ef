"""Reads SRT and WebVTT as speech: without markup, speakers' names and the repeats of live captions.

Subtitle libraries join a cue whose times are missing or mistyped, and WebVTT's notes, to the text
of the cue before.
"""

import html
import math
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.importers.annotations import Annotation, AnnotationFile
from deepspeech_pt.importers.entries import all_lines
from deepspeech_pt.importers.fingerprints import HEADING, parsed
from deepspeech_pt.text.speakers import label_of, turns_of

_TIME = r"(?:(\d{1,4}):)?(\d{1,3}):(\d\d?)(?:[.,:](\d{1,6}))?"
_CUE_TIMES = re.compile(rf"{_TIME}\s*[-–—]+>\s*{_TIME}(?!\S)")
_NO_CUE = re.compile(r"(NOTE|STYLE|REGION|WEBVTT)\b")
_BREAK = re.compile(r"(?i:</?br\s*/?>)|\\[Nn]")
_READING = re.compile(r"(?is)<(r[tp])\b[^<>]*>.*?(?:</\1>|(?=</?ruby|<r[bpt]\b)|$)")
_TAGS = {"b", "c", "div", "em", "font", "i", "lang", "p", "rb", "ruby", "s", "span", "u", "v"}
_TAG = re.compile(r"</?\s*([A-Za-z]+)(?:[\s.][^<>]*)?>")
_STYLE = re.compile(r"<[\d:.]+>|\{(?:\\[^{}]*|/?[ibus]|[A-Za-z]:[^{}]*)\}|[♪♫]|>>+")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
_FLASH = 0.05  # seconds: a cue this short only redraws the screen


class _Cue(NamedTuple):
    line: int
    start: float
    end: float
    lines: list[str]
    voice: str | None = None


def read_captions(path: Path, speaker_labels: bool) -> AnnotationFile:
    raw = list(all_lines(path))
    cues = [_without_markup(cue) for cue in _cues(raw, path.suffix.lower() == ".vtt")]
    if all(math.isnan(cue.start) for cue in cues):
        raise InputError(f"{path} has no times such as 00:00:01,000 --> 00:00:02,500.")
    cues = _without_repeats(path, [cue for cue in cues if cue.lines])
    cues = _without_labels(path, cues) if speaker_labels else cues
    annotations = [Annotation(c.line, c.start, c.end, " ".join(c.lines), "", c.voice) for c in cues]
    notes = (block for block in "\n".join(map(str.strip, raw)).split("\n\n") if HEADING in block)
    return AnnotationFile(annotations, draft=parsed(" ".join(notes)))


def _cues(raw: list[str], is_vtt: bool) -> Iterator[_Cue]:
    lines = [*(line.strip() for line in raw), "", ""]
    is_times = ["-->" in line or bool(_CUE_TIMES.match(line)) for line in lines]
    cue: _Cue | None = None
    is_note, last_number = False, 0
    for index, line in enumerate(lines):
        after_gap, is_number = not lines[index - 1], line.isdecimal() and len(line) < 9
        if not line:
            continue
        if is_times[index]:
            yield from [cue] if cue else []
            match = _CUE_TIMES.match(line)
            times = [_seconds(*match.groups()[n : n + 4]) if match else math.nan for n in (0, 4)]
            cue, is_note = _Cue(index + 1, times[0], times[1], []), False
        elif is_times[index + 1] and (is_number or after_gap):  # the next cue's name
            last_number = int(line) if is_number else last_number
        elif is_number and after_gap and not lines[index + 1] and is_times[index + 2]:
            last_number = int(line)
        elif not cue and (is_vtt or not is_number):
            continue
        else:
            is_note = bool(is_vtt and _NO_CUE.match(line)) if after_gap else is_note
            has_text = not cue or bool(cue.lines)
            is_next = is_number and lines[index + 1] and (after_gap or int(line) == last_number + 1)
            # In WebVTT only an empty line ends a cue. SRT players read on to the next number.
            is_apart = is_vtt and after_gap and not raw[index - 1]
            if not is_note and has_text and (is_next or is_apart):
                yield from [cue] if cue else []
                cue = _Cue(index + 1, math.nan, math.nan, [] if is_next else [line])
                last_number += 1
            elif cue and not is_note:
                cue.lines.append(line)
    yield from [cue] if cue else []


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def _without_markup(cue: _Cue) -> _Cue:
    """An unknown tag that is never closed, such as <laugh>, is the transcriber's and stays."""
    text = "\n".join(cue.lines)
    voices = {html.unescape(name).strip() for name in _VOICE.findall(text)}
    text = _BREAK.sub("\n", _READING.sub("", text)).replace("\\h", " ")
    markup = _TAGS | set(re.findall(r"</\s*([a-z]+)", text.lower()))
    text = _TAG.sub(lambda tag: "" if tag[1].lower() in markup else tag[0], text)
    lines = [" ".join(line.split()) for line in _STYLE.sub("", html.unescape(text)).split("\n")]
    voice = voices.pop() if len(voices) == 1 else None
    return cue._replace(lines=list(filter(None, lines)), voice=voice)


def _without_repeats(path: Path, cues: list[_Cue]) -> list[_Cue]:
    """Live captions scroll: a cue shows the last one's lines again, or its line grown longer."""
    pairs = list(pairwise(cues))
    overlaps = sum(a.start < b.start < a.end - 0.5 and _may_share_voice(a, b) for a, b in pairs)
    if 2 * overlaps > max(len(pairs), 2):  # each line stays on the screen while the next is spoken
        cues = [a._replace(end=b.start) if a.start < b.start < a.end else a for a, b in pairs]
        cues.append(pairs[-1][1])
    spoken, repeats = cues[:1], 0
    for before, cue in pairwise(cues):
        is_flash, is_adjacent = cue.end - cue.start <= _FLASH, cue.start - before.end < 1
        most = len(cue.lines) - (not is_flash)
        shown = max(
            (n for n in range(1, min(most, 4) + 1) if cue.lines[:n] == before.lines[-n:]), default=0
        )
        new, last = cue.lines[shown:], spoken[-1]
        grown = [n for n, line in enumerate(new) if line.startswith(before.lines[-1] + " ")]
        if is_adjacent and grown and not shown:
            lines = [*last.lines[:-1], *new[grown[0] :]]
            spoken[-1] = last._replace(end=cue.end, lines=lines)
        elif new:
            spoken.append(cue._replace(lines=new))
        elif is_adjacent:
            spoken[-1] = last._replace(end=cue.end)
        repeats += bool(shown or (is_adjacent and grown))
    if not repeats or 2 * repeats < len(pairs):  # people do repeat themselves
        return cues
    note(f"{path}: the captions scroll, so each line is taken once, from when it appears.")
    return spoken


def _may_share_voice(first: _Cue, second: _Cue) -> bool:
    labels = {label_of(cue.lines[0]) for cue in (first, second)}
    return first.voice == second.voice and len(labels - {""}) < 2


def _without_labels(path: Path, cues: list[_Cue]) -> list[_Cue]:
    """A name holds until the next. A cue in which several speak has no speaker."""
    texts = [
        "".join(("\n" if label_of(line) else " ") + line for line in cue.lines)[1:].split("\n")
        for cue in cues
    ]
    found = iter(turns_of([line for lines in texts for line in lines], only_sure=True))
    turns = [[turn for _ in lines for turn in next(found)] for lines in texts]
    if kept := next((n for own in turns if (n := label_of(own[0].text)).istitle()), None):
        note(f"{path}: '{kept}:' is kept as speech. If it names a speaker, remove it.")
    if not (names := {turn.name for own in turns for turn in own if turn.name}):
        return cues
    note(
        f"{path}: {', '.join(map(repr, sorted(names)[:5]))} and the like are taken as speakers' "
        "names. If they are spoken, give --nospeaker_labels."
    )
    speaker, result = None, []
    for cue, own in zip(cues, turns, strict=True):
        voices = {speaker := turn.name or speaker for turn in own}
        lines = [turn.text.strip() for turn in own]
        result.append(
            cue._replace(lines=lines, voice=None if len(voices) > 1 else cue.voice or speaker)
        )
    return result
