"""Writes rows as a DeepSpeech CSV or as a WebDataset shard."""

import csv
import io
import json
import os
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES, Clip
from deepspeech_pt.audio.reading import open_clip, stored_bytes
from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.corpus.identity import as_24_bits
from deepspeech_pt.corpus.row import Row, clip_name

_COLUMNS = (
    "wav_filename",
    "wav_filesize",
    "transcript",
    "speaker",
    "offset",
    "duration",
    "channel",
    "utterance_id",
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

AddRow = Callable[[Row], object]
PackedAudio = tuple[str, bytes]  # a suffix and a file's content


@contextmanager
def manifest_writer(path: Path) -> Iterator[AddRow]:
    """A shard, with the audio inside, if the name ends in .tar. It appears whole or not at all."""
    if path.suffix.lower() == ".tar":
        with shard_writer(path) as add:
            yield lambda row: add(row, packed_audio(row.clip))
    else:
        with _table_writer(path) as add_line:
            yield add_line


@contextmanager
def problem_list(path: Path) -> Iterator[AddRow]:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["manifest", "line", "audio", "problem", "detail"])
        yield lambda row: table.writerow(
            map(spreadsheet_text, [row.manifest, row.line, row.clip, row.problem, row.detail])
        )


def spreadsheet_text(value: object) -> str:
    """For a table that people read in a spreadsheet, which would run =1+1 as a formula."""
    return f"'{value}" if str(value).startswith(_FORMULA_STARTS) else str(value)


@contextmanager
def _table_writer(path: Path) -> Iterator[AddRow]:
    """Rows wait in a temporary file until it is known which of the last five columns they use."""
    folder = os.path.join(path.absolute().parent, "")  # noqa: PTH118
    used = {0, 1, 2}
    formulas: list[str] = []

    def add(row: Row) -> None:
        cells = _cells(row, folder, path)
        used.update(((3,) if row.speaker else ()) + ((4, 5) if row.clip.is_segment else ()))
        used.update(() if row.clip.channel is None else (6,))
        used.update((7,) if cells[7] else ())
        if not formulas:
            formulas.extend(c for c in map(str, cells) if c.startswith(_FORMULA_STARTS))
        spool.write(json.dumps(cells) + "\n")

    with atomic_path(path) as partial, tempfile.TemporaryFile("w+") as spool:
        yield add
        spool.seek(0)
        with partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            table, columns = csv.writer(file, lineterminator="\n"), sorted(used)
            table.writerow(_COLUMNS[column] for column in columns)
            for cells in map(json.loads, spool):
                table.writerow(cells[column] for column in columns)
    if formulas:  # a manifest must give back the exact text, so it cannot be escaped
        warn(
            f"{path.name} has cells such as {formulas[0][:40]!r}, which a spreadsheet would run as "
            "a formula. To edit it there, import its columns as text."
        )


def _cells(row: Row, folder: str, path: Path) -> list[object]:
    clip = row.clip
    if clip.member:
        raise InputError(
            f"The audio of {row.manifest} lies inside it, where a CSV cannot point. "
            f"Write {path.with_suffix('.tar')} instead of {path}."
        )
    file = os.fspath(clip.file)
    try:
        size = os.stat(file).st_size  # noqa: PTH116
    except (OSError, ValueError):
        size = 0
    return [
        file.removeprefix(folder).replace(os.sep, "/"),
        size,
        " ".join((row.transcript or "").splitlines()),
        row.speaker,
        round(clip.offset, 6) if clip.is_segment else None,
        None if clip.duration is None else round(clip.duration, 6),
        clip.channel,
        None if row.id and row.id == clip_name(clip) else row.id,
    ]


@contextmanager
def shard_writer(path: Path) -> Iterator[Callable[[Row, PackedAudio], int]]:
    """Adding a row gives the shard's size so far."""
    count = 0

    def add(row: Row, audio: PackedAudio) -> int:
        nonlocal count
        files = [audio]
        if row.transcript is not None:
            files.append((".txt", row.transcript.encode(errors="replace")))
        record = {"id": row.utterance_id} | ({"speaker": row.speaker} if row.speaker else {})
        files.append((".json", json.dumps(record).encode()))
        for suffix, content in files:
            entry = tarfile.TarInfo(f"{path.stem.replace('.', '_')}-{count:06}{suffix}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        count += 1
        return archive.offset

    with atomic_path(path) as partial, tarfile.open(partial, "w") as archive:
        yield add


def packed_audio(clip: Clip) -> PackedAudio:
    """A whole file is copied as it is. A segment, a channel or bare Opus packets become FLAC."""
    if not (clip.is_segment or clip.channel is not None or (clip.member and clip.member.raw_opus)):
        suffix = Path(clip.member.name if clip.member else clip.file).suffix.lower()
        return suffix if suffix in AUDIO_SUFFIXES else ".wav", stored_bytes(clip)
    import soundfile

    with open_clip(clip) as sound:
        samples = np.concatenate([np.empty(0, np.float32), *sound.blocks])
    content = io.BytesIO()
    whole = as_24_bits(samples)
    if len(whole) and -(1 << 23) <= whole.min() <= whole.max() < 1 << 23 and sound.rate <= 192_000:
        soundfile.write(content, whole << 8, sound.rate, "PCM_24", format="FLAC")
        return ".flac", content.getvalue()
    soundfile.write(content, samples, sound.rate, "FLOAT", format="WAV")  # beyond what FLAC holds
    return ".wav", content.getvalue()
