"""Reads a diarizer's turns from NIST's RTTM, and gives each word of a transcript its speaker."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES
from deepspeech_pt.base.atomic import protect
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests import files_below
from deepspeech_pt.inference.transcript import Segment, WordMetadata
from deepspeech_pt.text.files import read_text
from deepspeech_pt.transcription.recordings import Recording

_NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,2})?"
# Diarizers write the names of recordings and speakers with their spaces.
_TURN = re.compile(
    rf"(?i)SPEAKER (?P<id>.+?) (?:\d+|[ab]|<NA>) (?P<start>{_NUMBER}) (?P<duration>{_NUMBER})"
    rf" (?!{_NUMBER} )\S+ \S+ (?!<NA>)(?P<speaker>.+?)(?: (?:<NA>|\d*\.\d+)){{0,2}}"
)
_LONGEST_LINE = 1000
_TOLERANCE = 0.05  # seconds, within which two turns fit a word equally well


class SpeakerTurn(NamedTuple):
    start: float
    end: float
    speaker: str


class Diarization:
    """The turns in a file, or in a folder of them."""

    def __init__(self, path: Path) -> None:
        self._path, self._turns = path, dict[str, list[SpeakerTurn]]()
        is_folder = path.is_dir()
        for file in files_below(path, lambda name: name.endswith(".rttm")) if is_folder else [path]:
            protect(file, "--speakers")
            found = list(_turns_in(file))
            is_named = is_folder and len({name for name, _ in found}) == 1
            for name, turn in found:
                self._turns.setdefault(_key(file.stem) if is_named else name, []).append(turn)
        if not self._turns:
            raise InputError(f"--speakers: {path} has no SPEAKER lines. Give a diarizer's RTTM.")

    def turns_of(self, recording: Recording, is_single: bool) -> list[SpeakerTurn]:
        """A single recording takes the turns of a single id, which may be a placeholder."""
        clip = recording.clip
        if turns := self._turns.get(_key(recording.utterance_id)):
            return turns
        if turns := self._turns.get(_key(clip.path.stem)):  # of the file that it is a part of
            return [SpeakerTurn(a - clip.offset, b - clip.offset, who) for a, b, who in turns]
        if is_single and len(self._turns) == 1:
            return next(iter(self._turns.values()))
        raise InputError(
            f"{self._path} has no turns for {clip}: its recordings are "
            f"{', '.join(list(self._turns)[:5])}{' ...' * (len(self._turns) > 5)}. Write "
            f"{recording.utterance_id} in the second field of that recording's lines."
        )


def _turns_in(file: Path) -> Iterator[tuple[str, SpeakerTurn]]:
    for number, typed in enumerate(read_text(file).split("\n"), 1):
        line = " ".join(typed.lstrip("\ufeff").split())
        if not re.match(r"(?i)SPEAKER\b", line):  # a comment, or another kind of object
            continue
        found = _TURN.fullmatch(line) if len(line) < _LONGEST_LINE else None
        times = [float(time.replace(",", ".")) for time in found.group(2, 3)] if found else [0, -1]
        if not found or not 0 <= times[1] < 1e7 or abs(times[0]) > 1e7:
            raise InputError(
                f"{file}, line {number}: this is no turn. Write `SPEAKER RECORDING 1 START "
                "DURATION <NA> <NA> NAME <NA> <NA>`, with spaces between and times in seconds."
            )
        yield _key(found["id"]), SpeakerTurn(times[0], sum(times), found["speaker"])


def _key(name: str) -> str:
    path = PureWindowsPath(unicodedata.normalize("NFC", name).casefold())
    return re.sub(r"\s", "_", path.stem if path.suffix in AUDIO_SUFFIXES else path.name)


def attributed(segments: Sequence[Segment], turns: Sequence[SpeakerTurn]) -> Iterator[Segment]:
    """One channel's segments, cut where the speaker changes. Every word is kept.

    A word goes to the turn that it overlaps most, or else to the nearest. Where turns overlap, it
    goes to whoever says most of the segment, and after that of the channel.
    """
    starts, ends = np.array([turn[:2] for turn in turns]).T

    def candidates(item: Segment | WordMetadata) -> list[str]:
        overlaps = np.minimum(ends, item.end_time) - np.maximum(starts, item.start_time)
        best = np.flatnonzero(overlaps >= overlaps.max() - _TOLERANCE)
        return list(dict.fromkeys(turns[n].speaker for n in best[np.argsort(-overlaps[best])]))

    fitting = [[*map(candidates, each.words)] or [candidates(each)] for each in segments]
    in_all = Counter(name for each in fitting for names in each for name in names)
    for segment, choices in zip(segments, fitting, strict=True):
        here = Counter(name for names in choices for name in names)
        speakers = [max(names, key=lambda n: (here[n], in_all[n])) for names in choices]
        if len(set(speakers)) == 1:
            yield replace(segment, speaker=speakers[0])
            continue
        pairs = groupby(zip(speakers, segment.words, strict=True), lambda pair: pair[0])
        parts = [(speaker, [word for _, word in own]) for speaker, own in pairs]
        cuts = [(a[-1].end_time + b[0].start_time) / 2 for (_, a), (_, b) in pairwise(parts)]
        spans = pairwise([segment.start_time, *cuts, segment.end_time])
        for number, ((speaker, words), span) in enumerate(zip(parts, spans, strict=True)):
            yield Segment(*span, words, speaker, segment.is_draft, segment.score * (not number))
