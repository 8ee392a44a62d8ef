"""What the readers share: which column or key holds what, and how cells become a row."""

import math
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.row import Row, bad_row

# Where a manifest has several, the earliest here wins.
_AUDIO = (
    "wav_filename", "audio_filepath", "file_name", "path", "audio", "audio_path", "audio_file",
    "audio_filename", "wav_path", "file_path", "wav", "file",
)  # fmt: skip
_TRANSCRIPT = ("transcript", "sentence", "transcription", "text", "normalized_text")
_SPEAKER = ("speaker", "speaker_id", "client_id")
MAX_LINE = 100_000  # characters in a table's row; ten minutes of speech have about 10,000
MAX_JSON_LINE = 10_000_000  # JSON rows may carry word times and the like


_NOT_IN_NAME = re.compile(r"[\W_]+")
_UNDECODED = re.compile("[\ud800-\udfff\ufffd]")


class Columns(NamedTuple):
    audio: int | None
    transcript: int | None
    speaker: int | None
    offset: int | None
    duration: int | None


def plain_name(name: str) -> str:
    return _NOT_IN_NAME.sub("", name.lower())


def find_columns(names: Sequence[str]) -> Columns:
    plain = [plain_name(name) for name in names]

    def find(*spellings: str) -> int | None:
        return next((plain.index(n) for n in map(plain_name, spellings) if n in plain), None)

    return Columns(
        find(*_AUDIO), find(*_TRANSCRIPT), find(*_SPEAKER), find("offset"), find("duration")
    )


def wanted_columns(found: Sequence[str], columns: Columns, labelled: bool, noun: str) -> str | None:
    """What to tell the user if a needed column is absent."""
    wants = []
    if columns.audio is None:
        wants.append(f"the audio ({', '.join(_AUDIO[:4])})")
    if columns.transcript is None and labelled:
        wants.append(f"the transcript ({', '.join(_TRANSCRIPT[:4])})")
    if not wants:
        return None
    shown = ", ".join(repr(name.strip()[:60]) for name in found[:20]) or "none"
    return f"no {noun} is named for {' or '.join(wants)}. Found: {shown}."


def require_columns(place: str, names: Sequence[str], labelled: bool) -> Columns:
    columns = find_columns(names)
    if complaint := wanted_columns(names, columns, labelled, "column"):
        raise InputError(f"{place}: {complaint} Add or correct the header row.")
    plain = [plain_name(name) for name in names]
    for column in (columns.audio, columns.transcript):
        if column is not None and plain.count(plain[column]) > 1:
            raise InputError(
                f"{place}: two columns are named {names[column].strip()!r}. Rename or remove one."
            )
    return columns


def note_undecoded(row: Row) -> Row:
    """The row, with the problem `encoding` if its transcript holds bytes that were not text."""
    text = row.transcript
    if not text or text.isascii() or not (match := _UNDECODED.search(text)):
        return row
    byte = ord(match[0]) - 0xDC00
    what = f"the byte 0x{byte:02X} is not UTF-8" if 0x80 <= byte <= 0xFF else "a character is lost"
    return row._replace(
        transcript=_UNDECODED.sub("\ufffd", text),
        problem="encoding",
        detail=f"{what} at character {match.start() + 1} of the transcript. "
        "Save the manifest as UTF-8, or type the row again.",
    )


class RowMaker:
    """Makes rows from the cells of a manifest that names its audio by path."""

    def __init__(self, manifest: Path, names: Sequence[str], columns: Columns) -> None:
        self._manifest, self.columns = manifest, columns
        self._folder = os.path.join(manifest.absolute().parent, "")  # noqa: PTH118
        self._audio = columns.audio or 0
        clips = self._folder + "clips" + os.sep  # where Common Voice keeps its audio
        is_by_name = plain_name(names[self._audio]) in ("path", "audio", "audiofile")
        self._clips = clips if is_by_name and Path(clips).is_dir() else None

    def __call__(self, line: int, cells: Sequence[str]) -> Row:
        _, transcript, speaker, offset, duration = self.columns
        if not (name := cells[self._audio].strip()):
            return bad_row(self._manifest, line, "the row names no audio file.")
        text = None if transcript is None else cells[transcript]
        who = None if speaker is None else cells[speaker].strip() or None
        row = Row(self._manifest, line, Clip(self._locate(name)), text, who)
        if offset is not None and cells[offset].strip():
            row = _with_segment(row, cells[offset], "" if duration is None else cells[duration])
        if not name.isascii() and _UNDECODED.search(name) and not os.path.lexists(row.clip.file):
            detail = "the audio's name is not UTF-8. Save the manifest as UTF-8."
            return row._replace(problem="encoding", detail=detail)
        return row if text is None or text.isascii() else note_undecoded(row)

    def _locate(self, name: str) -> str:
        is_absolute = name[0] in "/\\" or name[1:2] == ":"
        path = os.path.join(self._folder, name) if is_absolute else self._folder + name  # noqa: PTH118
        if self._clips is None and name.isascii() and "\\" not in name:
            return path
        # Windows writes backslashes, and macOS decomposes the letters in file names.
        name = name.replace("\\", os.sep).lstrip("\ufeff")
        folders = [self._clips, self._folder] if self._clips else [self._folder]
        forms = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
        forms += [f"{name}.mp3"] if self._clips and "." not in name else []  # early Common Voice
        candidates = [os.path.join(folder, form) for folder in folders for form in forms]  # noqa: PTH118
        return next(filter(os.path.lexists, [*candidates, path]), candidates[0])


def _with_segment(row: Row, offset: str, duration: str) -> Row:
    start = _seconds(offset)
    length = _seconds(duration) if duration.strip() else 0.0
    if start is None or length is None:
        name, value = ("offset", offset) if start is None else ("duration", duration)
        detail = f"the {name} {value[:40]!r} is not a number of seconds from 0 up."
        return row._replace(problem="malformed", detail=detail)
    return row._replace(clip=Clip(row.clip.file, None, start, length or None))


def _seconds(text: str) -> float | None:
    try:
        seconds = float(text.replace(",", "."))  # a spreadsheet may write a decimal comma
    except ValueError:
        return None
    return seconds if math.isfinite(seconds) and 0 <= seconds < 1e7 else None


def read_lines(path: Path, encoding: str, limit: int) -> Iterator[str]:
    """Without their ends. A line of more than `limit` characters is cut soon after that.

    Undecodable bytes become lone surrogates, or U+FFFD.
    """
    errors = "replace" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    with path.open(encoding=encoding, errors=errors) as file:
        unfinished = ""
        while block := file.read(1 << 16):
            lines = block.split("\n")
            lines[0] = unfinished + lines[0] if len(unfinished) <= limit else unfinished
            unfinished = lines.pop()
            yield from lines
        if unfinished:
            yield unfinished
