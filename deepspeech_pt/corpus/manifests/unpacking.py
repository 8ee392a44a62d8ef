"""Copies into the cache what cannot be read at random where it lies."""

import bz2
import gzip
import lzma
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.cache import cache_folder, key_of, mark_used, remove_unused, stamp_of

_MAGIC = (b"\x1f\x8b", *(b"BZh%d1AY" % level for level in range(1, 10)), b"\xfd7zXZ\0")
_OPENERS: dict[bytes, Callable[[BinaryIO], Any]] = {b"\x1f": gzip.open, b"B": bz2.open}
_MAX_EXPANSION = 1000  # audio and text shrink far less
_BLOCK = 1 << 20


def is_compressed(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def unpacked_copy(source: Path, write: Callable[[BinaryIO], None]) -> Path:
    """The file that `write` makes from `source`: made once, and again when `source` changes."""
    root = cache_folder("unpacked")
    folder = root / key_of(str(source.resolve()))
    copy = folder / key_of(stamp_of(source))
    if not copy.is_file():
        remove_unused(root)
        for stale in folder.glob("[!.]*"):
            if stale != copy:
                stale.unlink(missing_ok=True)
        with atomic_path(copy) as partial, partial.open("wb") as file:
            write(file)
    mark_used(folder)
    return copy


def decompress(source: Path) -> Path:
    return unpacked_copy(source, lambda target: _decompress(source, target))


def unpacking_limit(source: Path, target: Path) -> int:
    """The most bytes that `source` may unpack to."""
    plausible = max(_MAX_EXPANSION * source.stat().st_size, 64 * _BLOCK)
    return min(plausible, shutil.disk_usage(target).free)


def _decompress(source: Path, target: BinaryIO) -> None:
    limit = unpacking_limit(source, Path(target.name).parent)
    with source.open("rb") as file:
        opener = _OPENERS.get(file.peek(1)[:1], lzma.open)
        with opener(file) as stream:
            while True:
                try:
                    block = stream.read(_BLOCK)
                except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                    raise InputError(
                        f"{source} is cut off or damaged ({error}). Copy it again."
                    ) from error
                if not block:
                    return
                if target.tell() > limit:
                    raise InputError(
                        f"{source} unpacks to more than {limit >> 20:,} MB. Unpack it yourself, "
                        "on a disk with room, and give the result."
                    )
                target.write(block)
