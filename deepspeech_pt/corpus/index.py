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
from typing import Any, BinaryIO

import numpy as np

from deepspeech_pt.audio.clip import Clip, Member
from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.cache import mark_used
from deepspeech_pt.corpus.row import Row

_ROWS, _BOUNDS, _SAMPLES = "rows.marshal", "bounds.int64", "samples.int64"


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

    def row(self, number: int) -> Row:
        number = range(len(self))[number]
        stored = int(self._chosen[number]) if self._limit else number
        start, end = self._bounds[stored : stored + 2].tolist()
        record = marshal.loads(self._read(start, end - start))
        manifest, line, transcript, speaker, file, member, *span = record
        clip = Clip(file, member and Member(*member), *span)
        return Row(Path(manifest), line, clip, transcript, speaker)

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
        self.bounds, self.samples = array("q", [0]), array("q")
        self._digest, self._size = hashlib.sha256(), 0
        self._manifest, self._manifest_name = Path(), "."

    def add(self, row: Row, samples: int) -> None:
        manifest, line, (path, member, offset, duration, channel), text, speaker, _, _, _ = row
        if manifest is not self._manifest:
            self._manifest, self._manifest_name = manifest, str(manifest)
        file, parts = os.fspath(path), member and tuple(member)
        record = self._manifest_name, line, text, speaker, file, parts, offset, duration, channel
        self._size += self._rows.write(marshal.dumps(record, 2))  # several times as fast as JSON
        self.bounds.append(self._size)
        self.samples.append(samples)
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


def subset(
    parts: Iterable[tuple[CorpusIndex, Iterable[int]]], name: str, scratch: Path
) -> CorpusIndex:
    """Those rows of each index, as a new one that lies in `scratch`."""
    with write_index(folder := Path(tempfile.mkdtemp(dir=scratch))) as writer:
        for index, numbers in parts:
            for number in numbers:
                writer.add(index.row(number), int(index.samples[number]))
    return CorpusIndex(folder, name, 0, writer.fingerprint)


def _map(path: Path) -> Ints:
    return np.asarray(np.memmap(path, np.int64, "r"))
