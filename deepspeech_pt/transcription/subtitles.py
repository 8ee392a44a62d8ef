"""Groups timed words into cues, and writes those as SubRip or WebVTT."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from deepspeech_pt.inference.recogniser import CandidateTranscript

_LINE_LENGTH = 42  # characters; a cue has at most two lines
_LONGEST_CUE = 6.0  # seconds
_LONGEST_GAP = 0.8  # between the words of one cue
_SHORTEST_CUE = 1.0  # on screen, where the next cue and the recording's end leave room

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_SRT_MARKUP = re.compile(r"[<{\\]|--(?=>)")
_WORD_JOINER = "\u2060"


class Cue(NamedTuple):
    start: float
    end: float
    lines: tuple[str, ...]


def cues_of(transcript: CandidateTranscript) -> Iterator[Cue]:
    cue = None
    for piece, joiner in _pieces(transcript):
        if cue and (longer := _extended(cue, piece, joiner)):
            cue = longer
            continue
        if cue:
            yield cue
        cue = piece
    if cue:
        yield cue


def srt_text(cues: list[Cue], duration: float) -> str:
    """SubRip has no escapes, so an invisible joiner breaks up what would pass for a tag."""
    return "".join(
        f"{number}\n{_times(cue, ',')}\n" + _SRT_MARKUP.sub(rf"\g<0>{_WORD_JOINER}", _text(cue))
        for number, cue in enumerate(_readable(cues, duration), 1)
    )


def vtt_text(cues: list[Cue], duration: float) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_times(cue, '.')}\n{html.escape(_text(cue), quote=False)}"
        for cue in _readable(cues, duration)
    )


def _pieces(transcript: CandidateTranscript) -> Iterator[tuple[Cue, str]]:
    """Each word with what goes before it. A script without spaces is taken letter by letter."""
    if all(len(word.text) <= _LINE_LENGTH for word in transcript.words):
        for word in transcript.words:
            yield Cue(word.start_time, word.end_time, (word.text,)), " "
        return
    joiner = ""
    ends = [token.start_time for token in transcript.tokens[1:]] + [transcript.words[-1].end_time]
    for token, end in zip(transcript.tokens, ends, strict=True):
        if token.text != " ":
            end = min(end, token.start_time + _LONGEST_GAP)
            yield Cue(token.start_time, end, (token.text,)), joiner
        joiner = " " if token.text == " " else ""


def _extended(cue: Cue, piece: Cue, joiner: str) -> Cue | None:
    if piece.start - cue.end > _LONGEST_GAP or piece.end - cue.start > _LONGEST_CUE:
        return None
    line = cue.lines[-1] + joiner + piece.lines[0]
    lines = (*cue.lines[:-1], line) if len(line) <= _LINE_LENGTH else cue.lines + piece.lines
    return Cue(cue.start, piece.end, lines) if len(lines) <= 2 else None


def _readable(cues: list[Cue], duration: float) -> Iterable[Cue]:
    """Short cues linger, and none overlaps the next."""
    limits = [cue.start for cue in cues[1:]] + [duration]
    for cue, limit in zip(cues, limits, strict=False):
        end = min(max(cue.end, cue.start + _SHORTEST_CUE), limit)
        yield cue._replace(end=max(end, cue.start + 0.001))


def _text(cue: Cue) -> str:
    lines = (_CONTROLS.sub("\ufffd", line) for line in cue.lines)
    return "\n".join(line if line.strip() else "\ufffd" for line in lines) + "\n\n"


def _times(cue: Cue, decimal_mark: str) -> str:
    return f"{_clock(cue.start, decimal_mark)} --> {_clock(cue.end, decimal_mark)}"


def _clock(time: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours:02}:{minutes:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"
