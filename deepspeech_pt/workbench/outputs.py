"""What leaves a project: its corpus, its models, and a recording's sound for the player."""

import io
import struct
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import open_clip
from deepspeech_pt.base.atomic import all_or_none, remove_atomically
from deepspeech_pt.base.progress import warn
from deepspeech_pt.corpus.row import SET_NAMES, Row
from deepspeech_pt.corpus.writing import manifest_writer, packed_audio
from deepspeech_pt.workbench.editing import line_of
from deepspeech_pt.workbench.project import Project

_CHECKED = "FROM live WHERE state = 'checked' AND trim(text) != '' AND part = ?"
_PIECE = 1 << 16  # bytes


def checked_lines(project: Project, part: int) -> list[Any]:
    return project.run(f"SELECT * {_CHECKED} ORDER BY recording, start", part).fetchall()


def checked_count(project: Project, part: int) -> int:
    return int(project.value(f"SELECT count() {_CHECKED}", part))


def _rows(project: Project, part: int) -> Iterator[Row]:
    for line in checked_lines(project, part):
        yield line_of(line).row(project.clip(line["recording"], line["start"], line["end"]))


def write_corpus(project: Project) -> dict[str, Path]:
    """The manifests of the checked lines, by set. They point into the recordings."""
    written = {}
    with all_or_none():
        for part, name in enumerate(SET_NAMES):
            path = project.folder / f"{name}.csv"
            if not checked_count(project, part):
                remove_atomically(path)
                continue
            with manifest_writer(path) as add:
                for row in _rows(project, part):
                    add(row)
            written[name] = path
    return written


def corpus_files(project: Project) -> Iterator[tuple[str, Iterable[bytes]]]:
    """A clip for each checked line, and so nothing else that was said in the recordings."""
    for part, name in enumerate(SET_NAMES):
        with tempfile.TemporaryDirectory() as folder:
            count = 0
            with manifest_writer(manifest := Path(folder, "rows.csv")) as add:
                for row in _rows(project, part):
                    try:
                        suffix, content = packed_audio(row.clip)
                    except AudioError as error:
                        warn(f"A line is left out of the corpus: {error}")
                        continue
                    clip = f"{name}/{(count := count + 1):06}{suffix}"
                    yield clip, [content]
                    add(row._replace(clip=Clip(Path(folder, clip))))
            if count:
                yield f"{name}.csv", [manifest.read_bytes()]


def model_files(model: Path) -> Iterator[tuple[str, Iterable[bytes]]]:
    for file in sorted(model.glob("[!.]*")):
        if file.is_file():
            with file.open("rb") as content:
                yield file.name, iter(lambda: content.read(_PIECE), b"")


def zipped(files: Iterable[tuple[str, Iterable[bytes]]]) -> Iterator[bytes]:
    pieces: list[bytes] = []

    class Pipe(io.RawIOBase):
        def write(self, content: Any) -> int:
            pieces.append(bytes(content))
            return len(content)

    with zipfile.ZipFile(Pipe(), "w") as archive:
        for name, content in files:
            with archive.open(name, "w", force_zip64=True) as member:
                for piece in content:
                    member.write(piece)
                    yield b"".join(pieces)
                    pieces.clear()
    yield b"".join(pieces)


class VirtualWav:
    """A recording as a 16-bit WAV that is never stored: any range is decoded when it is asked for.

    So every format plays, and a line sounds just as training reads it.
    """

    def __init__(self, clip: Clip, rate: int, duration: float) -> None:
        self._clip, self._rate, size = clip, rate, 2 * round(duration * rate)
        stated = size if size < 0xFFFF0000 else 0xFFFFFFFF  # which players read as "to the end"
        fields = b"RIFF", min(stated + 36, 0xFFFFFFFF), b"WAVEfmt ", 16, 1, 1, rate, 2 * rate, 2, 16
        self._header = struct.pack("<4sI8sIHHIIHH4sI", *fields, b"data", stated)
        self.size = len(self._header) + size

    def range(self, start: int, stop: int) -> Iterator[bytes]:
        left = stop - start
        for piece in self._from(start):
            for first in range(0, min(len(piece), left), _PIECE):
                yield piece[first : min(first + _PIECE, left)]
            if (left := left - len(piece)) <= 0:
                return

    def _from(self, start: int) -> Iterator[bytes]:
        yield self._header[start:]
        first, odd = divmod(max(start - len(self._header), 0), 2)
        clip = self._clip._replace(offset=first / self._rate)
        with suppress(AudioError), open_clip(clip, salvage=True) as sound:
            for block in sound.blocks:
                yield np.rint(block * 32768).clip(-32768, 32767).astype("<i2").tobytes()[odd:]
                odd = 0
        while True:  # past a damaged place
            yield bytes(_PIECE)
