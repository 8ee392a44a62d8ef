"""Cached copies of sources that cannot be read in random order: compressed files, Parquet and
Arrow, and data in memory.
"""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from deepspeech_pt.base.cache import (
    cache_folder,
    mark_used,
    name_for,
    remove_unused,
    stamp_of,
    writing_cached,
)
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.row import COPY_SUFFIX
from deepspeech_pt.text.files import read_pieces

_SECTION, _CONTENT = "unpacked", "content"
_MAX_EXPANSION = 1000  # audio and text shrink far less
_SPARE_BYTES = 64 << 20  # left free on the disk, and allowed to a source of any size


def unpacked_copy(source: Path, layout: str, pieces: Iterable[bytes]) -> Path:
    """A file of the `pieces`, which are taken only if `source` is new or has changed.

    An upgrade keeps the copy, so `layout` must be renamed if its content is to differ.
    """
    section, origin = cache_folder(_SECTION), name_for(str(source.resolve()), layout)
    entry = section / f"{origin}-{name_for(stamp_of(source))}"
    mark_used(entry)
    if not (copy := entry / _CONTENT).is_file():
        remove_unused(section, outdated=origin)
        room = Room(source, section, "set DEEPSPEECH_PT_CACHE to a folder on another disk")
        with writing_cached(copy) as file:
            for piece in pieces:
                room.require(file.tell() + len(piece))
                file.write(piece)
    return copy


def copies_folder() -> Path:
    return cache_folder(_SECTION)


def place_for(digest: str, name: str = _CONTENT) -> Path:
    """Of a copy that is known by its content. It may be there already."""
    mark_used(entry := copies_folder() / digest[:32])
    return entry / name


def decompress(source: Path) -> Path:
    return unpacked_copy(source, "decompressed", (piece for piece, _ in read_pieces(source)))


def mark_copies_used(files: Sequence[bytes]) -> None:
    """Those of the files that are copies, for a set that is opened without reading its source."""
    endings = os.fsencode(os.sep + _CONTENT), os.fsencode(COPY_SUFFIX)
    for copy in (Path(os.fsdecode(file)) for file in files if file.endswith(endings)):
        if copy.parent.parent.name == _SECTION:
            mark_used(copy.parent)


class Room:
    """How far `source` may be unpacked in `folder`. `remedy` says how to choose another disk."""

    def __init__(self, source: Path, folder: Path, remedy: str) -> None:
        self._source, self._folder, self._remedy = source, folder, remedy
        self._plausible = max(_MAX_EXPANSION * source.stat().st_size, _SPARE_BYTES)
        free = shutil.disk_usage(folder).free
        self._free = max(free - _SPARE_BYTES, free // 2)

    def require(self, size: int) -> None:
        if size > self._plausible:
            raise InputError(
                f"{self._source} unpacks to more than {self._plausible >> 20:,} MB, over "
                f"{_MAX_EXPANSION:,} times its size. If that is right, unpack it yourself, and "
                "give the result."
            )
        if size > self._free:
            raise InputError(
                f"{self._source} unpacks to more than the {self._free >> 20:,} MB that are free in "
                f"{self._folder}. Free some space, or {self._remedy}."
            )
