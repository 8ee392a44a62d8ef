"""Reads NIST's .stm: lines of `RECORDING CHANNEL SPEAKER START END <LABELS> WORDS`."""

import math
import re
from collections import defaultdict
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests.cells import parse_channel, parse_time
from deepspeech_pt.importers.annotations import (
    Annotation,
    AnnotationFile,
    in_declared_encoding,
    medium_named,
)
from deepspeech_pt.importers.entries import numbered_lines

_NO_SPEAKER = {"inter_segment_gap", "excluded_region"}
_IGNORED = "ignore_time_segment_in_scoring"
_ALTERNATIVES = re.compile(r"\{[^{}]*\s/\s[^{}]*\}")
# Labels, events, comments, NIST's token for any filler, and the number of a pronunciation.
_NOT_WORDS = re.compile(r"<[^<>]*>|\+?\[[^\[\]]*\]\+?|\{[^{}]*\}|(?i:%hesitation)|(?<=\w)\(\d\)")


def read_stm(path: Path) -> list[AnnotationFile]:
    """One for each recording."""
    with in_declared_encoding(path):
        lines = {n: line.split(maxsplit=5) for n, line in numbered_lines(path) if line[:2] != ";;"}
    channel_of = _channels({cells[1] for cells in lines.values() if _times(cells)})
    by_recording: dict[str, list[Annotation]] = defaultdict(list)
    unreadable = []
    for number, cells in lines.items():
        if not (times := _times(cells)):
            unreadable.append(Annotation(number, math.nan, math.nan, " ".join(cells)))
            continue
        recording, channel, who = cells[:3]
        typed = "".join(cells[5:])
        doubt = "it gives alternative words." if _ALTERNATIVES.search(typed) else ""
        text = "" if _IGNORED in typed.lower() else typed if doubt else _words(typed, recording)
        speaker = None if who.lower() in _NO_SPEAKER else who
        by_recording[recording].append(
            Annotation(number, *times, text, "", speaker, channel_of[channel], doubt)
        )
    if not by_recording:
        raise InputError(f"{path} has no line such as `talk 1 ana 0.5 2.5 good morning`.")
    next(iter(by_recording.values())).extend(unreadable)
    return [AnnotationFile(own, media=[medium_named(name)]) for name, own in by_recording.items()]


def _times(cells: list[str]) -> tuple[float, float] | None:
    start, end = map(parse_time, cells[3:5]) if cells[4:] else (None, None)
    return None if start is None or end is None else (start, end)


def _words(typed: str, recording: str) -> str:
    """Parentheses hold words that a score may miss, but that are spoken."""
    words, _, last = typed.rpartition(" ")
    typed = words if last.startswith(f"({recording}-") else typed  # TED-LIUM's name for the row
    return re.sub(r"[()]", "", _NOT_WORDS.sub(" ", typed))


def _channels(names: set[str]) -> dict[str, int | None]:
    """A and B, or numbers. Tools write a lone 1 or 0 for any recording, so that means the mix."""
    if names in ({"0"}, {"1"}):
        return dict.fromkeys(names)
    channels = {name: parse_channel(name) for name in names}
    is_from_one = "0" not in names
    return {name: n and n - (is_from_one and name.isdecimal()) for name, n in channels.items()}
