"""Cuts segments into subtitles that can be read: short, narrow and on screen for long enough."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from deepspeech_pt.importers.fingerprints import Line
from deepspeech_pt.inference.transcript import Segment, Transcript, WordMetadata
from deepspeech_pt.transcription.formats import WORDLESS, printable
from deepspeech_pt.transcription.line_breaking import columns, may_break

_LINE_COLUMNS = 42  # a cue has at most two lines
_LONGEST_CUE = 6.0  # seconds
_LONGEST_LETTER = 0.8
_WORD_MARGIN = 1.0  # that a word keeps, of a sound too long for one cue
_SHORTEST_FILLER = 0.5
_SHORTEST_CUE = 1.0  # on screen, where the next cue and the recording's end leave room


class Cue(NamedTuple):
    start: float
    end: float
    lines: tuple[str, ...]
    speaker: str | None = None
    is_draft: bool = False

    @property
    def text(self) -> str:
        return "\n".join(line if line.strip() else "\ufffd" for line in map(printable, self.lines))

    @property
    def spoken(self) -> Line:
        return self.start, self.end, self.text.removeprefix(printable(_label(self.speaker)))

    def times(self, decimal_mark: str) -> str:
        return f"{_clock(self.start, decimal_mark)} --> {_clock(self.end, decimal_mark)}"


def cues_of(transcript: Transcript, shows_names: bool = False) -> list[Cue]:
    """Short cues linger, and none overlaps its speaker's next."""
    cues = [
        cue._replace(speaker=segment.speaker, is_draft=segment.is_draft)
        for segment in transcript.segments
        for cue in _cues(segment, _label(segment.speaker) * shows_names)
    ]
    cues.sort(key=lambda cue: cue.start)
    next_start, next_starts = transcript.duration, dict[str | None, float]()
    for number, cue in reversed(list(enumerate(cues))):
        end = max(cue.end, min(cue.start + _SHORTEST_CUE, next_start))
        end = min(end, next_starts.get(cue.speaker, transcript.duration))
        cues[number] = cue._replace(end=max(end, cue.start + 0.001))
        next_start = next_starts[cue.speaker] = cue.start
    return cues


def logged_cues(transcript: Transcript, shows_names: bool = False) -> list[tuple[Line, bool]]:
    return [(cue.spoken, cue.is_draft) for cue in cues_of(transcript, shows_names)]


def fitted(word: WordMetadata, starts: Sequence[float] = ()) -> list[WordMetadata]:
    """The word; or its letters, if no cue could hold it. In some scripts it is a whole phrase.

    `starts` are its characters' times. Without them, they are spread evenly.
    """
    text, seconds = word.text, word.end_time - word.start_time
    if columns(text) <= _LINE_COLUMNS and seconds <= _LONGEST_CUE:
        return [word]
    times = [
        *(starts or (word.start_time + seconds * n / len(text) for n in range(len(text)))),
        word.end_time,
    ]
    breaks = [0]
    for n in range(1, len(text)):
        if may_break(text[n - 1], text[n]) or n - breaks[-1] >= _LINE_COLUMNS // 2:
            breaks.append(n)
    return [
        replace(
            word,
            start_time=times[first],
            end_time=min(times[last], times[first] + _LONGEST_LETTER),
            text=text[first:last],
            is_spaced=word.is_spaced and not first,
        )
        for first, last in pairwise([*breaks, len(text)])
    ]


def _cues(segment: Segment, label: str) -> Iterator[Cue]:
    """Together they cover the segment, so that no speech is lost when they are cut into clips."""
    words = [part for word in segment.words for part in fitted(word)]
    gaps = ((a.end_time + b.start_time) / 2 for a, b in pairwise(words))
    cuts = [segment.start_time, *gaps, segment.end_time]
    cues: list[Cue] = []
    for word, (start, end) in zip(words, pairwise(cuts), strict=False):
        if end - start > _LONGEST_CUE:
            margin = min(_WORD_MARGIN, (_LONGEST_CUE - (word.end_time - word.start_time)) / 2)
            start, end = max(start, word.start_time - margin), min(end, word.end_time + margin)
        if cues and (longer := _extended(cues[-1], word, end)):
            cues[-1] = longer
        elif label and not cues:
            line = f"{label} {word.text}"
            lines = (line,) if columns(line) <= _LINE_COLUMNS else (label, word.text)
            cues.append(Cue(start, end, lines))
        else:
            cues.append(Cue(start, end, (word.text,)))
    covered = segment.start_time
    for cue in [*cues, Cue(segment.end_time, segment.end_time, ())]:
        if cue.start - covered >= _SHORTEST_FILLER or not cues:
            yield from _wordless(covered, cue.start)
        if cue.lines:
            yield cue
        covered = cue.end


def _extended(cue: Cue, word: WordMetadata, end: float) -> Cue | None:
    line = cue.lines[-1] + " " * word.is_spaced + word.text
    lines = (*cue.lines[:-1], line) if columns(line) <= _LINE_COLUMNS else (*cue.lines, word.text)
    fits = len(lines) <= 2 and end - cue.start <= _LONGEST_CUE
    return Cue(cue.start, end, lines) if fits else None


def _wordless(start: float, end: float) -> Iterator[Cue]:
    parts = max(math.ceil((end - start) / _LONGEST_CUE), 1)
    for times in pairwise(start + (end - start) * n / parts for n in range(parts + 1)):
        yield Cue(*times, (WORDLESS,))


def _label(speaker: str | None) -> str:
    return f"[{speaker}]:" if speaker else ""


def _clock(time: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours:02}:{minutes:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"
