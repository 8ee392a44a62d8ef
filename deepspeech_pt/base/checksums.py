"""CRC-32C to find damage, and SHA-256 to tell one file from another."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path

import google_crc32c

_BLOCK = 1 << 20  # bytes


def crc32c(pieces: Iterable[bytes]) -> int:
    return reduce(google_crc32c.extend, pieces, 0)


def file_checksum(*files: Path, but_last: int = 0) -> int:
    """The CRC-32C of their bytes, end to end, each without that many at its end."""
    return crc32c(block for file in files for block in _blocks(file, but_last))


def file_sha256(file: Path) -> str:
    """A CRC could not tell scorers apart: all files that end in their own have the same."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _blocks(file: Path, but_last: int) -> Iterator[bytes]:
    with file.open("rb") as stream:
        for left in range(file.stat().st_size - but_last, 0, -_BLOCK):
            yield stream.read(min(left, _BLOCK))
