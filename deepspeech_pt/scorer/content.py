"""The bytes of a scorer's file, in memory or mapped."""

import mmap
import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.base.machine import memory_bytes
from deepspeech_pt.text.files import PIECE_BYTES

_LARGEST_COPY, _LARGEST_SHARE_OF_MEMORY = 256 << 20, 0.25


def read_content(file: BinaryIO) -> NDArray[np.uint8]:
    """A copy, unless it is large: `cp` over a mapped file kills the process that reads it."""
    size = os.fstat(file.fileno()).st_size
    if size > min(_LARGEST_COPY, _LARGEST_SHARE_OF_MEMORY * memory_bytes()):
        return np.memmap(file, np.uint8, "r")
    file.seek(0)
    content = np.fromfile(file, np.uint8, size)
    content.flags.writeable = False
    return content


def pieces_of(content: NDArray[np.uint8], first: int = 0) -> Iterator[bytes]:
    """A mapped file's pages are given back as it is read, or they would all count as memory."""
    owner = content.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    for start in range(first, len(content), PIECE_BYTES):
        yield content[start : start + PIECE_BYTES].tobytes()
        if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            owner.madvise(mmap.MADV_DONTNEED)
