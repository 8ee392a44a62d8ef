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
    .3g2 .3ga .3gp .aa3 .aac .ac3 .adts .aif .aifc .aiff .amr .ape .asf .au .avi .awb .bwf .caf
    .divx .dss .dts .dv .eac3 .ec3 .f4a .f4v .flac .flv .m2t .m2ts .m4a .m4b .m4r .m4v .mka .mkv
    .mov .mp2 .mp3 .mp4 .mpc .mpeg .mpg .mpga .mts .mxf .nist .nut .oga .ogg .ogv .oma .opus .qcp
    .qt .ra .rf64 .rm .rmvb .shn .snd .sph .spx .tak .ts .tta .vob .voc .w64 .wav .wave .weba .webm
    .wma .wmv .wtv .wv
"""
AUDIO_SUFFIXES = frozenset(_SUFFIXES.split())
BLOCK_VALUES = 1 << 19  # samples times channels in one decoded block
FAR_OFFSET = 60  # seconds, past which a segment is not reached by reading all that lies before it
OVERSTATED_SECONDS = 0.15  # a recorder's header may count a last buffer that it never wrote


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
    channel: int | None = None  # from 0; None mixes them all

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def is_segment(self) -> bool:
        return bool(self.offset) or self.duration is not None

    def __str__(self) -> str:
        name = os.fspath(self.file) + (f":{self.member.name}" if self.member else "")
        if self.channel is not None:
            name += f"[channel {self.channel}]"
        if not self.is_segment:
            return name
        end = "" if self.duration is None else f"{self.offset + self.duration:.3f}"
        return f"{name}[{self.offset:.3f}-{end}]"


def channel_name(channel: int | None) -> str | None:
    """Of the speaker who has that channel to themselves."""
    return None if channel is None else f"channel{channel}"


class AudioError(InputError):
    def __init__(self, problem: AudioProblem, detail: str, clip: Clip | None = None) -> None:
        super().__init__(problem, detail, clip)
        self.problem, self.detail, self.clip = problem, detail, clip

    def __str__(self) -> str:
        return f"{self.clip}: {self.detail}" if self.clip else self.detail


def is_placeholder(size: int) -> bool:
    """Whether a header's size is one that recorders write when they cannot seek back to mend it.

    Those are 0, the limit of a 32- or 64-bit number less room for a header, and SoX's for AIFF.
    """
    is_near_limit = any(
        -0x11000 <= size - limit < 0x1000 for limit in (0x7F000000, 1 << 31, 1 << 32)
    )
    return not size or is_near_limit or size >= 1 << 62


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


class Decoding(NamedTuple):
    """What a decoder gives. A fault comes among the blocks, at the place where it lies."""

    format: str
    rate: int
    channels: int
    blocks: Iterator["Floats | AudioError"]  # [samples, channels], from the offset asked for
    remarks: set[str]  # sentences on what is odd but harmless, which grow as blocks are read
    is_float: bool = True  # so its samples may be anything
    stated_seconds: float = 0  # of the whole file, where a header gives more than a guess
