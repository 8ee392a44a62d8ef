"""What the readers share: which column or key holds what, and lines of text."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.row import Row

# Where a manifest has several, the earliest here wins.
_AUDIO = (
    "wav_filename", "audio_filepath", "file_name", "path", "audio", "audio_path", "audio_file",
    "audio_filename", "wav_path", "file_path", "wav", "file",
)  # fmt: skip
_TRANSCRIPT = ("transcript", "sentence", "transcription", "text", "normalized_text", "wrd")
_SPEAKER = ("speaker", "speaker_id", "client_id", "spk_id", "spk", "speaker_name", "participant")
_ID = ("utterance_id", "utt_id", "segment_id", "id")
_UNITS = {
    "seconds": ("", "s", "sec", "secs", "second", "seconds", "ssmsec", "hhmmssms"),  # ELAN's last
    "milliseconds": ("ms", "msec", "millis", "milliseconds"),
    "samples": ("sample", "samples"),
}
_UNIT = f"(?:time)?(?:in)?({'|'.join(name for names in _UNITS.values() for name in names)}|frames?)"
_OF = "(?:seg|segment|utt|utterance|audio|chunk|time)?"
_START = re.compile(f"{_OF}(?:start|begin|from|onset|[tx]min){_UNIT}")
_END = re.compile(f"{_OF}(?:end|stop|to|[tx]max){_UNIT}")
_DURATION = re.compile(f"duration{_UNIT}")

MAX_LINE = 100_000  # characters in a table's row; ten minutes of speech have about 10,000
MAX_JSON_LINE = 10_000_000  # JSON rows may carry word times and the like

_BLOCK = 1 << 16  # characters
_OLD_MAC_LINE = re.compile(r"[^\r\n]*\r+[^\r\n]")
_RETURN_ENDING_CELL = re.compile(r"\r(?=[,;|\t])")
_NOT_IN_NAME = re.compile(r"[\W_]+")
UNDECODED = re.compile("[\ud800-\udfff\ufffd]")


class Columns(NamedTuple):
    audio: int | None
    transcript: int | None
    speaker: int | None
    id: int | None
    offset: int | None
    duration: int | None
    start: int | None
    end: int | None
    channel: int | None
    part: int | None


def plain_name(name: str) -> str:
    return _NOT_IN_NAME.sub("", name.lower())


def find_columns(names: Sequence[str]) -> Columns:
    plain = [plain_name(name) for name in names]

    def find(*spellings: str) -> int | None:
        return next((plain.index(n) for n in map(plain_name, spellings) if n in plain), None)

    def match(pattern: re.Pattern[str]) -> int | None:
        return next((n for n, name in enumerate(plain) if pattern.fullmatch(name)), None)

    offset, start, end = find("offset"), match(_START), match(_END)
    if "onset" in plain and start is not None and end is None:  # phoneticians' start and end
        offset, end = None, offset
    # Alone, a duration only repeats what the file says.
    duration = None if start is None else match(_DURATION)
    duration = duration if offset is None else find("duration")
    return Columns(
        audio=find(*_AUDIO),
        transcript=find(*_TRANSCRIPT),
        speaker=find(*_SPEAKER),
        id=find(*_ID),
        offset=offset,
        duration=duration,
        start=start,
        end=None if start is None and offset is None else end,
        channel=find("channel"),
        part=find("split"),
    )


def time_unit(name: str) -> str:
    """The unit that a column's name states, if any."""
    plain = plain_name(name)
    found = _START.fullmatch(plain) or _DURATION.fullmatch(plain)
    return next((u for u, names in _UNITS.items() if found and found[1] and found[1] in names), "")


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
    if not text or text.isascii() or not (match := UNDECODED.search(text)):
        return row
    byte = ord(match[0]) - 0xDC00
    what = f"the byte 0x{byte:02X} is not UTF-8" if 0x80 <= byte <= 0xFF else "a character is lost"
    return row._replace(
        transcript=UNDECODED.sub("\ufffd", text),
        problem="encoding",
        detail=f"{what} at character {match.start() + 1} of the transcript. "
        "Save the file as UTF-8, name its encoding with --encoding, or type the row again.",
    )


def read_lines(path: Path, encoding: str, limit: int) -> Iterator[tuple[int, str]]:
    """Numbered as by `grep -n`, without their ends. An overlong line is cut soon after `limit`.

    Undecodable bytes become lone surrogates, or U+FFFD.
    """
    errors = "replace" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    with path.open(encoding=encoding, errors=errors, newline="\n") as file:
        if _OLD_MAC_LINE.match(file.read(_BLOCK)):
            file.seek(0)
            file.reconfigure(newline=None)
        file.seek(0)
        for number, line in enumerate(_cut_lines(file, limit), 1):
            line = line.rstrip("\r")
            if "\r" in line and len(line) <= limit:
                for part in _RETURN_ENDING_CELL.sub("", line).split("\r"):
                    yield number, part
            else:
                yield number, line


def _cut_lines(file: TextIO, limit: int) -> Iterator[str]:
    unfinished = ""
    while block := file.read(_BLOCK):
        lines = block.split("\n")
        lines[0] = unfinished + lines[0] if len(unfinished) <= limit else unfinished
        unfinished = lines.pop()
        yield from lines
    if unfinished:
        yield unfinished
