"""The usable rows of a set. They stay on disk, where every loader process shares them."""

import hashlib
import marshal
import os
import tempfile
import weakref
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import Clip, Member
from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.cache import mark_used, name_for, stamp_of
from deepspeech_pt.base.checksums import file_sha256
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.identity import WHOLE, span_of
from deepspeech_pt.corpus.measuring import measure
from deepspeech_pt.corpus.row import Row

_ROWS, _BOUNDS = "rows.marshal", "bounds.int64"
_SAMPLES, _IDENTITIES, _SPEAKERS = "samples.int64", "identities.int64", "speakers.int64"
_LOWEST_RATE = 1000  # of a model, in Hz


class IndexEntry(NamedTuple):
    row: Row
    samples: int
    digest: int  # of the audio, or 0
    stamp: int  # of its file, when that was checked
    recording: int  # as in `Identity`


class LostRowError(InputError):
    """A row that passed the check can no longer be used."""

    @classmethod
    def of(cls, row: Row, reason: object) -> "LostRowError":
        return cls(f"{row.place}, which was usable at the start: {reason}")


class CorpusIndex:
    """With `chosen`, only those of the stored rows, in their order.

    `left_out` counts the unusable rows. `ends` says where each set ends among the stored.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        left_out: int,
        fingerprint: str,
        ends: Sequence[int] = (),
        chosen: Ints | None = None,
    ) -> None:
        self._folder, self._ends, self._chosen = folder, ends, chosen
        self.name, self.left_out, self.fingerprint = name, left_out, fingerprint
        self._bounds: Ints = _map(folder / _BOUNDS)
        self._samples: Ints = _map(folder / _SAMPLES)
        self._speakers: Ints = _map(folder / _SPEAKERS)
        self._identities: Ints = _map(folder / _IDENTITIES).reshape(3, -1).T  # read by the column
        self._rows_path = folder / _ROWS
        self._descriptor = os.open(self._rows_path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        mark_used(folder)

    def __reduce__(self) -> tuple[type["CorpusIndex"], tuple[Any, ...]]:
        named = self._folder, self.name, self.left_out
        return CorpusIndex, (*named, self.fingerprint, self._ends, self._chosen)

    def __len__(self) -> int:
        return len(self._samples if self._chosen is None else self._chosen)

    def only(self, numbers: Ints, name: str | None = None) -> "CorpusIndex":
        mark = hashlib.sha256(np.ascontiguousarray(numbers, np.int64).data).hexdigest()[:16]
        return self._view(numbers, name or self.name, mark)

    def shortest(self, count: int, reverse: bool = False) -> "CorpusIndex":
        """Or with `reverse` the longest, in the order of the file."""
        order = np.argsort(-self.samples if reverse else self.samples, kind="stable")
        return self._view(np.sort(order[:count]), self.name, f"{count}-{reverse:d}")

    @cached_property
    def samples(self) -> Ints:
        """Each row's length at the model's sample rate."""
        return self._of_chosen(self._samples)

    @property
    def sizes(self) -> list[int]:
        """The rows of each set."""
        ends = self._ends or [len(self._samples)]
        found = ends if self._chosen is None else np.searchsorted(self._chosen, ends)
        return list(map(int, np.diff(found, prepend=0)))

    @property
    def identities(self) -> Ints:
        """[rows, 3]: each row's `Identity`."""
        return self._of_chosen(self._identities)

    @property
    def digests(self) -> Ints:
        return self._of_chosen(self._identities[:, 0])

    @property
    def speaker_digests(self) -> Ints:
        return self._of_chosen(self._speakers)

    def set_digest(self) -> int:
        """Of these rows' audio and speakers, besides what `fingerprint` covers."""
        files = [file_sha256(self._folder / name) for name in (_IDENTITIES, _SPEAKERS)]
        return int(name_for(self.fingerprint, files)[:16], 16)

    def row(self, number: int) -> Row:
        return self.entry(number).row

    def rows(self) -> Iterator[Row]:
        return map(self.row, range(len(self)))

    def entry(self, number: int) -> IndexEntry:
        number = range(len(self))[number]
        stored = number if self._chosen is None else int(self._chosen[number])
        start, end = self._bounds[stored : stored + 2].tolist()
        record = marshal.loads(self._read(start, end - start))
        manifest, line, transcript, speaker, name, stamp, file, member, *span = record
        clip = Clip(file, member and Member(*member), *span)
        row = Row(Path(manifest), line, clip, transcript, speaker, id=name)
        digest, recording = self._identities[stored, :2].tolist()
        return IndexEntry(row, int(self._samples[stored]), digest, stamp, recording)

    def unchanged_row(self, number: int) -> Row:
        """For reading its audio. A file that was touched since the check is checked again."""
        row, samples, digest, stamp, _ = self.entry(number)
        if stamp_of(row.clip.file) != stamp:
            audio = measure(row.clip, samples / _LOWEST_RATE)
            if audio.problem or audio.digest != digest:
                detail = audio.detail or "it holds other audio now."
                raise LostRowError.of(row, f"{row.clip}: {detail}")
        return row

    def _view(self, numbers: Ints, name: str, mark: str) -> "CorpusIndex":
        chosen = numbers if self._chosen is None else self._chosen[numbers]
        return CorpusIndex(
            self._folder, name, self.left_out, f"{self.fingerprint}-{mark}", self._ends, chosen
        )

    def _of_chosen(self, column: Ints) -> Ints:
        return column if self._chosen is None else column[self._chosen]

    def _read(self, start: int, size: int) -> bytes:
        # Not mapped: each process would then count every page that it touched as its own.
        if hasattr(os, "pread"):
            return os.pread(self._descriptor, size, start)
        with self._rows_path.open("rb") as file:
            file.seek(start)
            return file.read(size)


class IndexWriter:
    def __init__(self, rows: BinaryIO) -> None:
        self._rows = rows
        self.bounds, self.samples, self.identities = array("q", [0]), array("q"), array("q")
        self.speakers, self._digest, self._size = array("q"), hashlib.sha256(), 0
        self._manifest, self._manifest_name = Path(), "."

    def add(self, row: Row, samples: int, digest: int, stamp: int, recording: int) -> None:
        manifest, line, (path, member, offset, duration, channel), text, speaker = row[:5]
        if manifest is not self._manifest:
            self._manifest, self._manifest_name = manifest, str(manifest)
        file, parts = os.fspath(path), member and tuple(member)
        clip = file, parts, offset, duration, channel
        record = self._manifest_name, line, text, speaker, row.id, stamp, *clip
        self._size += self._rows.write(marshal.dumps(record, 2))  # several times as fast as JSON
        self.bounds.append(self._size)
        self.samples.append(samples)
        self.speakers.append(speaker_digest(speaker) if speaker else 0)
        span = WHOLE if digest == recording else span_of(row.clip)
        self.identities.fromlist([digest, recording, span])
        name = member.name if member else file.rpartition(os.sep)[2]
        identity = f"{name}\0{offset or '0.0'}\0{samples}\0{text}\n"
        if channel is not None:
            identity += f"{channel}\n"
        self._digest.update(identity.encode(errors="surrogatepass"))

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()[:32]


@contextmanager
def write_index(folder: Path) -> Iterator[IndexWriter]:
    with (folder / _ROWS).open("wb", 1 << 20) as rows:
        yield (writer := IndexWriter(rows))
    (folder / _BOUNDS).write_bytes(writer.bounds)
    (folder / _SAMPLES).write_bytes(writer.samples)
    with (folder / _IDENTITIES).open("wb") as columns:
        columns.writelines(writer.identities[column::3] for column in range(3))
    (folder / _SPEAKERS).write_bytes(writer.speakers)


def index_of(entries: Iterable[IndexEntry], name: str, scratch: Path) -> CorpusIndex | None:
    """A new index that lies in `scratch`, unless there are no entries."""
    with write_index(folder := Path(tempfile.mkdtemp(dir=scratch))) as writer:
        for entry in entries:
            writer.add(*entry)
    return CorpusIndex(folder, name, 0, writer.fingerprint) if writer.samples else None


def subset(
    parts: Iterable[tuple[CorpusIndex, Iterable[int]]], name: str, scratch: Path
) -> CorpusIndex:
    """Those rows of each index, of which there must be some."""
    found = index_of((index.entry(n) for index, numbers in parts for n in numbers), name, scratch)
    assert found
    return found


def speaker_digest(speaker: str) -> int:
    """A row with no speaker has 0."""
    return zlib.crc32(speaker.encode(errors="replace"))


def _map(path: Path) -> Ints:
    return np.asarray(np.memmap(path, np.int64, "r"))
