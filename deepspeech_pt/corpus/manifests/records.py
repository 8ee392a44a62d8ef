"""Rows from records of typed values, whose audio may be embedded: Arrow's, and those in memory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests.cells import RowMaker
from deepspeech_pt.corpus.manifests.columns import (
    MAX_LINE,
    find_columns,
    note_undecoded,
    plain_name,
    wanted_columns,
)
from deepspeech_pt.corpus.row import Row, bad_row

Record = Mapping[str, Any]
# What a column holds: Hugging Face's audio, or else bytes or numbers, which may be anything.
Content = Literal["audio", "raw"] | None

_RAW_AUDIO = ("audio", "waveform", "wav", "array", "samples", "speech")
_RATE = ("samplingrate", "samplerate", "sr", "rate")


class RecordReader:
    """`place` names the records in a message about their columns."""

    def __init__(
        self, manifest: Path, place: str, contents: Mapping[str, Content], labelled: bool
    ) -> None:
        self._manifest, self._names = manifest, list(contents)
        self.embedded = embedded = _embedded_audio(place, contents)
        # Embedded audio outranks any column of paths, which are those of the uploader's machine.
        roles = [
            "wav_filename" if name == embedded else "" if embedded and _is_first(name) else name
            for name in contents
        ]
        self._columns = columns = find_columns(roles)
        if complaint := wanted_columns(self._names, columns, labelled, "column"):
            raise InputError(f"{place}: {complaint} Rename the right one.")
        self._make_row = RowMaker(manifest, roles if embedded else self._names, columns)
        self.rate = next((name for name in contents if plain_name(name) in _RATE), None)
        self.wanted = [self._names[column] for column in columns if column is not None]

    def audio_of(self, record: Record) -> bytes | None:
        """An embedded clip as a file's content. Raises ValueError if it cannot be one."""
        from deepspeech_pt.audio.arrays import as_wav, checked_rate, mono_array, unwrapped

        if not self.embedded:
            return None
        audio, rate = unwrapped(record[self.embedded], record[self.rate] if self.rate else None)
        if audio is None or isinstance(audio, str | os.PathLike):
            return None
        if hasattr(audio, "read") and audio.seekable():
            audio.seek(0)
        if hasattr(audio, "read") or isinstance(audio, bytes | bytearray):
            return bytes(audio.read() if hasattr(audio, "read") else audio)
        if rate is None:
            raise InputError("The samples have no rate. Add a column 'sampling_rate'.")
        return as_wav(mono_array(audio), checked_rate(rate, 0))

    def row(self, number: int, record: Record, clip: Clip | None) -> Row:
        """`clip` is where its `audio_of` is kept."""
        wanted, columns = self.wanted, self._columns
        cells = [as_text(record.get(name)) if name in wanted else "" for name in self._names]
        if columns.transcript is not None:
            name = self._names[columns.transcript]
            if not _is_text(record[name]) or len(cells[columns.transcript]) > MAX_LINE:
                detail = f"{name!r} must be text of at most {MAX_LINE:,} characters."
                return bad_row(self._manifest, number, detail)
        if not (clip and clip.member):
            return self._make_row(number, cells)
        member = clip.member._replace(name=cells[columns.audio or 0] or str(number))
        text, speaker, own_id = (
            None if column is None else cells[column]
            for column in (columns.transcript, columns.speaker, columns.id)
        )
        row = Row(self._manifest, number, clip._replace(member=member), text, speaker or None)
        return note_undecoded(row._replace(id=own_id or None))


def as_text(value: Any) -> str:
    """Empty for what is missing, and for audio without a path."""
    if isinstance(value, Mapping):
        return as_text(value.get("path"))
    if getattr(value, "ndim", None) == 0:  # NumPy's or torch's
        value = value.item()
    if isinstance(value, float):  # as pandas holds whole numbers, beside a missing one
        return "" if value != value else str(value).removesuffix(".0")
    if isinstance(value, bytes) and len(value) <= MAX_LINE and b"\0" not in value:
        return value.decode(errors="surrogateescape")
    return str(value) if isinstance(value, str | int | os.PathLike) else ""


def _is_text(value: object) -> bool:
    """A lone number is one that pandas has parsed. Several are labels, or something else."""
    is_number = isinstance(value, int | float) or getattr(value, "ndim", None) == 0
    return value is None or is_number or isinstance(value, str | bytes)


def _is_first(name: str) -> bool:
    return plain_name(name) == "wavfilename"


def _embedded_audio(place: str, contents: Mapping[str, Content]) -> str | None:
    named = [name for name, held in contents.items() if held and plain_name(name) in _RAW_AUDIO]
    found = [name for name, held in contents.items() if held == "audio"]
    if first := next((name for name in named if plain_name(name) == "audio"), None):
        return first
    if (found := found or named)[1:]:
        raise InputError(
            f"{place}: the columns {found[0]!r} and {found[1]!r} could each be the audio. "
            "Rename the right one to 'audio'."
        )
    return found[0] if found else None
