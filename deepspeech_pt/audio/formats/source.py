"""What the decoders read from, and what they give."""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from deepspeech_pt.base.arrays import Floats

BLOCK_VALUES = 1 << 19  # samples times channels in one decoded block
PLACEHOLDER_SIZE = 0x7FFF0000  # a recorder that cannot seek back writes this much or more, or 0


class Span:
    """A range of an open file that reads like a whole file."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self.size = file, start, size
        self._position = 0

    def at(self, position: int, count: int) -> bytes:
        """Fewer bytes, or none, past the end."""
        count = min(count, self.size - position)
        if count <= 0 or position < 0:
            return b""
        self._file.seek(self._start + position)
        return self._file.read(count)

    def after(self, position: int) -> "Span":
        return Span(self._file, self._start + position, max(self.size - position, 0))

    def read(self, count: int = -1) -> bytes:
        data = self.at(self._position, self.size if count < 0 else count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self.size)[whence] + offset, 0)
        return self._position

    def tell(self) -> int:
        return self._position


class Sound(NamedTuple):
    format: str
    rate: int
    channels: int
    blocks: Iterator[Floats]  # mono, from the offset that was asked for
    is_float: bool = True  # so its samples may be anything


def to_mono(frames: Floats) -> Floats:
    """[samples, channels] -> [samples]"""
    channels = frames.shape[1]
    if channels == 1:
        return frames[:, 0]
    with np.errstate(invalid="ignore", over="ignore"):  # the reader names non-finite samples
        total: Floats = frames[:, 0] + frames[:, 1]
        for channel in range(2, channels):
            total += frames[:, channel]
        total /= channels
    return total
