"""Where a stretch of audio lies, what decoders make of it, and what can be wrong with it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal, NamedTuple

from deepspeech_pt.base.errors import InputError

if TYPE_CHECKING:  # --help imports this module, and has no time for NumPy
    from deepspeech_pt.base.arrays import Floats


AudioProblem = Literal["missing", "unreadable", "truncated", "non_finite"]

# Only for finding audio in folders and archives: a file's content decides how it is read.
_SUFFIXES = """
    .3gp .aac .aif .aifc .aiff .amr .au .caf .flac .m4a .mka .mp3
    .mp4 .oga .ogg .opus .rf64 .sph .w64 .wav .wave .webm .wma .wv
"""
AUDIO_SUFFIXES = frozenset(_SUFFIXES.split())
BLOCK_VALUES = 1 << 19  # samples times channels in one decoded block
PLACEHOLDER_SIZE = 0x7FFF0000  # a recorder that cannot seek back writes this much or more, or 0


class Member(NamedTuple):
    """A range of bytes in an archive, or in its `unpacked` copy where it has no random access."""

    name: str
    start: int
    size: int
    unpacked: str | None = None
    raw_opus: bool = False  # the packets of a DeepSpeech sample database


class Clip(NamedTuple):
    """A tuple around a plain string, because a corpus makes millions and a Path is slow to make."""

    file: str | os.PathLike[str]
    member: Member | None = None
    offset: float = 0.0  # seconds
    duration: float | None = None  # seconds; None is to the end

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def is_segment(self) -> bool:
        return bool(self.offset) or self.duration is not None

    def __str__(self) -> str:
        name = os.fspath(self.file) + (f":{self.member.name}" if self.member else "")
        if not self.is_segment:
            return name
        end = "" if self.duration is None else f"{self.offset + self.duration:.3f}"
        return f"{name}[{self.offset:.3f}-{end}]"


class AudioError(InputError):
    def __init__(self, problem: AudioProblem, detail: str, clip: Clip | None = None) -> None:
        super().__init__(problem, detail, clip)
        self.problem, self.detail, self.clip = problem, detail, clip

    def __str__(self) -> str:
        return f"{self.clip}: {self.detail}" if self.clip else self.detail


def cut_off(evidence: str) -> AudioError:
    return AudioError("truncated", f"the file is cut off: {evidence}. Copy or record it again.")


def damaged(evidence: str) -> AudioError:
    return AudioError("unreadable", f"the file is damaged: {evidence}. Copy or record it again.")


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
    blocks: Iterator["Floats"]  # [samples, channels] from a decoder, [samples] from `open_clip`
    is_float: bool = True  # so its samples may be anything
