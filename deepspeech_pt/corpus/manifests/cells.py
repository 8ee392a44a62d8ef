"""Makes a row from the cells of a manifest: finds its audio, and the part of it that is meant."""

import math
import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.manifests.columns import (
    UNDECODED,
    Columns,
    note_undecoded,
    plain_name,
    time_unit,
)
from deepspeech_pt.corpus.manifests.shards import find_in_shards, shards_of
from deepspeech_pt.corpus.row import Row, bad_row, new

_SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
_SECONDS_A_CHARACTER = 0.08  # of ordinary speech
_note_once = lru_cache(note)  # a command may read its manifest several times


def parse_channel(text: str) -> int | None:
    """A number from 0, or a side as call corpora name it. None for anything else."""
    text = text.strip().lower()
    return int(text) if re.fullmatch(r"[0-9]{1,2}", text) else _SIDES.get(text)


def parse_time(text: str) -> float | None:
    """A number, perhaps with a spreadsheet's decimal comma, or a clock's 1:02:03.5."""
    try:
        plain = unicodedata.normalize("NFKC", text).replace(",", ".")
        parts = [float(part) for part in plain.rsplit(":", 2)]
    except ValueError:
        return None
    total = sum(part * 60**place for place, part in enumerate(reversed(parts)))
    return total if all(0 <= part < 1e12 for part in parts) else None


def probe(clip: Clip, at: float = 0.0) -> tuple[int, int] | None:
    """The recording's rate and channels, if it has audio `at` that second. Decodes one block."""
    from deepspeech_pt.audio.reading import open_clip

    if at >= 1e7:
        return None
    try:
        with open_clip(Clip(clip.file, clip.member, max(at, 0), 0.001)) as sound:
            return (sound.rate, sound.channels) if any(map(len, sound.blocks)) else None
    except AudioError:
        return None


class RowMaker:
    """For a manifest that names its audio by path."""

    def __init__(self, manifest: Path, names: Sequence[str], columns: Columns) -> None:
        self._manifest, self._names, self.columns = manifest, names, columns
        self._folder = os.path.join(manifest.absolute().parent, "")  # noqa: PTH118
        self._audio, self._transcript, self._speaker = columns.audio or 0, *columns[1:3]
        self._id = columns.id
        is_by_name = plain_name(names[self._audio]) in ("path", "audio", "audiofile")
        usual = ("clips", "audios", f"audio{os.sep}{manifest.stem}")  # Common Voice's and FLEURS's
        found = (self._folder + name for name in usual if Path(self._folder, name).is_dir())
        self._clips = next(found, None) if is_by_name else None
        self._shards = shards_of(manifest)
        self._is_plain = not self._shards and all(column is None for column in columns[4:])
        self._unit = "" if columns.start is None else time_unit(names[columns.start])
        self._recording = Clip("")  # the last one that rows point into

    def __call__(self, line: int, cells: Sequence[str]) -> Row:
        transcript, speaker = self._transcript, self._speaker
        if not (name := cells[self._audio].strip()):
            return bad_row(self._manifest, line, "the row names no audio file.")
        text = None if transcript is None else cells[transcript]
        who = None if speaker is None else cells[speaker].strip() or None
        own_id = None if self._id is None else cells[self._id].strip() or None
        clip = new(Clip, (self._locate(name), None, 0.0, None, None))
        row = new(Row, (self._manifest, line, clip, text, who, None, "", None, own_id))
        if not self._is_plain:
            try:
                row = self._with_details(row, name, cells)
            except ValueError as error:
                return row._replace(problem="malformed", detail=str(error))
        is_lost = not name.isascii() and UNDECODED.search(name)
        if is_lost and not os.path.lexists(row.clip.file):
            detail = "the audio's name is not UTF-8. Save the manifest so, or give --encoding."
            return row._replace(problem="encoding", detail=detail)
        return row if text is None or text.isascii() else note_undecoded(row)

    def _locate(self, name: str) -> str:
        is_absolute = name[0] in "/\\" or name[1:2] == ":"
        if not is_absolute:
            path = self._folder + name
        else:  # on Windows, /name still lacks its drive
            path = name if name[0] == os.sep == "/" else os.path.join(self._folder, name)  # noqa: PTH118
        if self._clips is None and name.isascii() and "\\" not in name:
            return path
        # Windows writes backslashes, and macOS decomposes the letters in file names.
        name = name.replace("\\", os.sep).lstrip("\ufeff")
        folders = [self._clips, self._folder] if self._clips else [self._folder]
        forms = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
        with suppress(UnicodeError):  # under an ASCII locale, a name must be given as its bytes
            forms.append(os.fsdecode(name.encode()))
        forms += [f"{name}.mp3"] if self._clips and "." not in name else []  # early Common Voice
        candidates = [os.path.join(folder, form) for folder in folders for form in forms]  # noqa: PTH118
        return next(filter(os.path.lexists, [*candidates, path]), candidates[0])

    def _with_details(self, row: Row, name: str, cells: Sequence[str]) -> Row:
        offset, duration, start, end, channel, part = (
            "" if column is None else cells[column].strip() for column in self.columns[4:]
        )
        clip, has_ends = row.clip, self.columns.end is not None
        if self._shards and not os.path.lexists(clip.file):
            clip = find_in_shards(self._shards, name) or clip
        if offset:
            first, length = _seconds("offset", offset), _seconds("duration", duration or "0")
            length = _seconds("end", end) - first if end and not duration else length
            clip = _segment(clip, first, length if length or (end and not duration) else None)
        elif (end and self.columns.start is not None) or (start and (duration or has_ends)):
            clip = self._between(clip, start, end, duration, row.transcript)
        elif self.columns.offset is not None and _outlasts(clip, parse_time(duration or end)):
            raise ValueError("the row is shorter than its audio, and has no offset. Add it.")
        if (number := parse_channel(channel)) is not None:
            clip = _one_channel(clip, number)
        return row._replace(clip=clip, part=part or None)

    def _between(self, clip: Clip, start: str, end: str, duration: str, text: str | None) -> Clip:
        """Unlike `offset`, these columns often tell where a clip was cut from, or when."""
        first, last = parse_time(start), parse_time(end or duration)
        if first is None and (last is None or not end):
            name = self._names[self.columns.start or 0]
            _note_once(f"{self._manifest}: where {name!r} holds no time, the whole file is used.")
            return clip
        if first is None or last is None:
            value = start if first is None else end or duration
            raise ValueError(f"{value[:40]!r} is not a time from 0 up.")
        span = last - first if end else last
        if not self._unit and span > 0:
            self._unit = "seconds" if ":" in start else self._find_unit(clip, first, span, text)
        if not (per_second := _per_second(self._unit, clip)):
            return clip  # the check says why it cannot be read
        own_unit = "" if end else time_unit(self._names[self.columns.duration or 0])
        own_unit = own_unit or ("seconds" if not end and "." in duration else self._unit)
        first, span = first / per_second, span / (_per_second(own_unit, clip) or 1)
        reach = min(first + span - 0.1, 1.1 * span + 1)  # which a clip cut to this row lacks
        if span <= 0 or clip == self._recording or probe(clip, reach):
            self._recording = clip
            return _segment(clip, first, span)
        if probe(clip):
            _note_once(f"{self._manifest}: files that end before their times are used whole.")
        return clip

    def _find_unit(self, clip: Clip, first: float, span: float, text: str | None) -> str:
        """The unit in which the row lies inside its recording and suits its text best."""
        if not (sound := probe(clip)):
            return ""
        expected = max(_SECONDS_A_CHARACTER * len(text), 1) if text else 5
        misfits = {
            unit: abs(math.log(span / count / expected))
            for unit, count in (("seconds", 1), ("milliseconds", 1000), ("samples", sound[0]))
            if span / count >= 0.2 and probe(clip, (first + span) / count - 0.1)
        }
        if (unit := min(misfits, key=misfits.__getitem__, default="seconds")) != "seconds":
            _note_once(
                f"{self._manifest}: the times fit the audio as {unit}. To state their unit, name "
                "the first column start_s, start_ms or start_sample."
            )
        return unit


def _outlasts(clip: Clip, seconds: float | None) -> bool:
    return bool(seconds and probe(clip, 1.1 * seconds + 0.2))


def _per_second(unit: str, clip: Clip) -> int:
    if unit == "samples":
        return (probe(clip) or [0])[0]
    return 1000 if unit == "milliseconds" else 1


def _seconds(name: str, text: str) -> float:
    if (seconds := parse_time(text)) is None:
        raise ValueError(f"the {name} {text[:40]!r} is not a number of seconds from 0 up.")
    return seconds


def _segment(clip: Clip, start: float, length: float | None) -> Clip:
    if start >= 1e7 or not (length is None or 0 < length < 1e7):
        end = "the end" if length is None else f"{start + length:g} s"
        raise ValueError(f"a segment cannot run from {start:g} s to {end}. Correct its times.")
    return clip._replace(offset=start, duration=length)


def _one_channel(clip: Clip, number: int) -> Clip:
    _, channels = probe(clip) or (0, 1)
    if channels == 1:  # the column tells which side of a call the file was made from
        return clip
    if number >= channels:
        raise ValueError(
            f"the audio has no channel {number}. Count the column `channel` from 0, or write "
            "left and right; rename it if it means something else."
        )
    return clip._replace(channel=number)
