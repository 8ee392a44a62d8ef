"""The usable rows of a set. They stay on disk, where every loader process shares them."""

import hashlib
import marshal
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import Clip, Member
from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.cache import mark_used, stamp_of
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.identity import WHOLE, span_of
from deepspeech_pt.corpus.measuring import measure
from deepspeech_pt.corpus.row import Row

_ROWS, _BOUNDS = "rows.marshal", "bounds.int64"
_SAMPLES, _IDENTITIES = "samples.int64", "identities.int64"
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
    """With a `limit`, only that many rows: the shortest, or with `reverse` the longest."""

    def __init__(
        self,
        folder: Path,
        name: str,
        left_out: int,
        fingerprint: str,
        limit: int = 0,
        reverse: bool = False,
    ) -> None:
        self._arguments = folder, name, left_out, fingerprint, limit, reverse
        self.name, self.left_out = name, left_out
        self._bounds: Ints = _map(folder / _BOUNDS)
        self._samples: Ints = _map(folder / _SAMPLES)
        self._identities: Ints = _map(folder / _IDENTITIES).reshape(-1, 3)
        self._limit = limit if 0 < limit < len(self._samples) else 0
        self._reverse = reverse
        self.fingerprint = f"{fingerprint}-{limit}-{reverse:d}" if self._limit else fingerprint
        self._rows_path = folder / _ROWS
        self._descriptor = os.open(self._rows_path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        mark_used(folder)

    def __reduce__(self) -> tuple[type["CorpusIndex"], tuple[Any, ...]]:
        return CorpusIndex, self._arguments

    def __len__(self) -> int:
        return self._limit or len(self._samples)

    @cached_property
    def samples(self) -> Ints:
        """Each row's length at the model's sample rate."""
        return self._samples[self._chosen] if self._limit else self._samples

    @property
    def identities(self) -> Ints:
        """[rows, 3]: each row's `Identity`."""
        return self._identities[self._chosen] if self._limit else self._identities

    def row(self, number: int) -> Row:
        return self.entry(number).row

    def rows(self) -> Iterator[Row]:
        return map(self.row, range(len(self)))

    def entry(self, number: int) -> IndexEntry:
        number = range(len(self))[number]
        stored = int(self._chosen[number]) if self._limit else number
        start, end = self._bounds[stored : stored + 2].tolist()
        record = marshal.loads(self._read(start, end - start))
        manifest, line, transcript, speaker, stamp, file, member, *span = record
        clip = Clip(file, member and Member(*member), *span)
        row = Row(Path(manifest), line, clip, transcript, speaker)
        digest, recording, _ = self._identities[stored].tolist()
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

    @cached_property
    def _chosen(self) -> Ints:
        order = np.argsort(-self._samples if self._reverse else self._samples, kind="stable")
        return np.sort(order[: self._limit])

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
        self._digest, self._size = hashlib.sha256(), 0
        self._manifest, self._manifest_name = Path(), "."

    def add(self, row: Row, samples: int, digest: int, stamp: int, recording: int) -> None:
        manifest, line, (path, member, offset, duration, channel), text, speaker, _, _, _ = row
        if manifest is not self._manifest:
            self._manifest, self._manifest_name = manifest, str(manifest)
        file, parts = os.fspath(path), member and tuple(member)
        clip = file, parts, offset, duration, channel
        record = self._manifest_name, line, text, speaker, stamp, *clip
        self._size += self._rows.write(marshal.dumps(record, 2))  # several times as fast as JSON
        self.bounds.append(self._size)
        self.samples.append(samples)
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
    (folder / _IDENTITIES).write_bytes(writer.identities)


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


def _map(path: Path) -> Ints:
    return np.asarray(np.memmap(path, np.int64, "r"))
