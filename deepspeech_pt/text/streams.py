"""Reads large files piece by piece, whether they are compressed or not."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.base.errors import InputError

PIECE_BYTES = 1 << 20


def read_pieces(path: Path) -> Iterator[tuple[bytes, int]]:
    """The content, with how far into the file each piece ends on disk (0 in a pipe)."""
    with path.open("rb") as file, _unpacked(file) as content:
        try:
            while piece := content.read(PIECE_BYTES):
                yield piece, file.tell() if file.seekable() else 0
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


def _unpacked(file: io.BufferedReader) -> io.BufferedIOBase:
    start = file.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if start.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(file)
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return bz2.BZ2File(file)
    return file
