"""Walks a tar archive in bounded memory, and notices the lost entries that tarfile passes over."""

import tarfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, cast

MAX_NAME = 4096  # characters, as Linux's longest path
_MAX_HEADER_BYTES = 1 << 20  # of one entry's long names and extended attributes
_PADDING = bytes(tarfile.BLOCKSIZE)
_TYPE = slice(156, 157)  # of a header. A global one, as `git archive` writes, belongs to no entry


class TarWalk:
    """The entries of an uncompressed archive, or of several that were joined.

    `breaks` grows by the place of each cut or damage. The walk goes on at the next sound header.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.breaks: list[int] = []
        self.is_cut_inside_entry = False  # the last one; its data ends early
        self._file = _WatchedFile(file)

    def __iter__(self) -> Iterator[tarfile.TarInfo]:
        while entry := self._next():
            yield entry

    def content(self, entry: tarfile.TarInfo) -> IO[bytes]:
        return cast(IO[bytes], self._archive.extractfile(entry))

    def _next(self) -> tarfile.TarInfo | None:
        file, entry = self._file, None
        is_first, file.first_block, file.allowance = file.start < 0, None, _MAX_HEADER_BYTES
        with suppress(tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError):
            if is_first:
                self._archive = tarfile.TarFile(fileobj=cast(Any, file), ignore_zeros=True)
            entry = self._archive.next()
        file.allowance = None
        if entry and (entry.size < 0 or max(len(entry.name), len(entry.linkname)) > MAX_NAME):
            entry, file.is_stuck = None, True
        block = file.first_block or b""
        is_next = entry and (entry.offset == file.start or block[_TYPE] == tarfile.XGLTYPE)
        if file.first_block is None and not file.is_stuck:
            self.is_cut_inside_entry = True
        elif file.is_stuck or not (is_next or block == _PADDING):
            self.breaks.append(file.start)
        if entry:
            entry.pax_headers = {}  # tarfile keeps every entry
        return entry


class _WatchedFile:
    """tarfile reads whatever size a header claims, and does not say where it looked for one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self.allowance: int | None = None  # of bytes, while a header is being read
        self.first_block: bytes | None = None  # what lies where that header should start
        self.start = -1
        self.is_stuck = False  # a size was vast, or negative

    def read(self, size: int) -> bytes:
        if self.allowance is None:
            return self._file.read(size)
        is_first = size == tarfile.BLOCKSIZE and self.first_block is None
        if size != tarfile.BLOCKSIZE:  # the search for a sound header may take any number of blocks
            self.allowance -= size
        if size < 0 or self.allowance < 0 or (is_first and self.tell() <= self.start):
            self.is_stuck = True
            raise tarfile.ReadError
        if not is_first:
            return self._file.read(size)
        self.start, self.first_block = self.tell(), self._file.read(size)
        return self.first_block
