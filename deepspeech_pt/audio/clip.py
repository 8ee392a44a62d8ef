"""Where a stretch of audio lies, and what can be wrong with it."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from deepspeech_pt.base.errors import InputError

AudioProblem = Literal["missing", "unreadable", "truncated", "non_finite"]

# Only for finding audio in folders and archives: a file's content decides how it is read.
_SUFFIXES = """
    .3gp .aac .aif .aifc .aiff .amr .au .caf .flac .m4a .mka .mp3
    .mp4 .oga .ogg .opus .rf64 .sph .w64 .wav .wave .webm .wma .wv
"""
AUDIO_SUFFIXES = frozenset(_SUFFIXES.split())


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
