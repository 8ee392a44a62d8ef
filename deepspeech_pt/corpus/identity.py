"""How a row's audio is known under any name: by its samples, and by its place in a recording.

Checkpoints and imported folders store these numbers, so the way they are made must not change.
"""

import hashlib
import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import open_clip
from deepspeech_pt.base.arrays import Floats, Ints

HEAD_SECONDS = 60
TIME_BITS, TICKS_A_SECOND = 24, 50  # up to 93 hours
LAST_TICK = (1 << TIME_BITS) - 1
WHOLE = LAST_TICK  # the span of all of a file, with its channels mixed

_SILENCE = 1e-4  # -80 dBFS, or 3 in 16-bit samples
_PROBE_SECONDS, _PROBE_SPACING = 1, 1.5
_SLIVER = 0.3 * TICKS_A_SECOND  # that neighbours may share as padding


class Identity(NamedTuple):
    """In arrays, [rows, 3]. A number is 0 for digital silence, and where it is not known."""

    digest: int  # of the row's own samples
    recording: int  # of the file that they lie in; the digest, for a short file that is used whole
    span: int


class SampleDigest:
    """Equal for lossless copies, however they are cut into blocks."""

    def __init__(self) -> None:
        self._hash, self._is_silent = hashlib.sha1(usedforsecurity=False), True

    def add(self, block: Floats) -> None:
        self._hash.update(as_24_bits(block).data)
        self._is_silent = self._is_silent and _is_silent(block)

    @property
    def number(self) -> int:
        return 0 if self._is_silent else int.from_bytes(self._hash.digest()[:8], signed=True)


def as_24_bits(samples: Floats) -> NDArray[np.int32]:
    """As FLAC holds them, so that a stretch of an MP3 is still known once it has been packed."""
    scaled = samples * np.float32(1 << 23)
    whole: NDArray[np.int32] = np.rint(scaled, out=scaled).astype("<i4")
    return whole


def recording_of(clip: Clip) -> int:
    """A digest of the clip's file, which costs little however long that is.

    It covers the first minute and then single seconds, ever further apart, which tell apart the
    programmes that open with one tune.
    """
    digest, file = SampleDigest(), Clip(clip.file, clip.member)

    def has(part: Clip) -> bool:
        with suppress(AudioError), open_clip(part, salvage=True) as sound:
            for block in sound.blocks:
                digest.add(block)
            return not sound.faults
        return False

    part = file._replace(duration=HEAD_SECONDS)
    while has(part):
        offset = max(math.ceil(part.offset * _PROBE_SPACING), HEAD_SECONDS + 1)
        part = file._replace(offset=offset, duration=_PROBE_SECONDS)
    if not digest.number:  # its sound may lie between those seconds
        has(file)
    return digest.number


def span_of(clip: Clip) -> int:
    """From the high bits down: the channel plus one or 0 for the mix, the start, and the end."""
    end = LAST_TICK if clip.duration is None else _tick(clip.offset + clip.duration)
    channel = 0 if clip.channel is None else min(clip.channel + 1, 255)
    return (channel << TIME_BITS | _tick(clip.offset)) << TIME_BITS | end


def parts_of(spans: Ints) -> tuple[Ints, Ints, Ints]:
    """Channels, starts and ends."""
    return spans >> 2 * TIME_BITS, spans >> TIME_BITS & LAST_TICK, spans & LAST_TICK


def share_speech(starts: Ints, ends: Ints, others: Ints, other_ends: Ints) -> NDArray[np.bool_]:
    """Whether stretches overlap by more than padding, or by over half of the shorter one."""
    overlap = np.minimum(ends, other_ends) - np.maximum(starts, others)
    shorter = np.minimum(ends - starts, other_ends - others)
    is_shared: NDArray[np.bool_] = overlap > np.minimum(shorter / 2, _SLIVER)
    return is_shared


def _tick(seconds: float) -> int:
    return min(round(seconds * TICKS_A_SECOND), LAST_TICK)


def _is_silent(block: Floats) -> bool:
    """One sample nearly always settles it, and is much quicker to ask than all."""
    return abs(block.item(len(block) // 2)) <= _SILENCE and bool(np.abs(block).max() <= _SILENCE)
