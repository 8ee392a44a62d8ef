"""The one audio reader: any format, to mono float32 in [-1, 1]."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from deepspeech_pt.audio.clip import AudioError, Clip, cut_off, damaged
from deepspeech_pt.audio.formats.opening import open_sound
from deepspeech_pt.audio.formats.source import Sound, Span
from deepspeech_pt.audio.resampling import Resampler, resample
from deepspeech_pt.base.arrays import Floats

_RATES = range(1000, 768_001)
_MAX_SAMPLE = 2.0**31  # unscaled integers saved as floats still give finite features
_SEGMENT_SLACK = 0.1  # seconds that a segment may reach past the end, as rounded times do


def load(clip: Clip, sample_rate: int) -> Floats:
    """All of a clip, or an AudioError: never a part of it."""
    with open_clip(clip) as sound:
        pieces = list(sound.blocks)
    samples = pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, np.float32), *pieces])
    return resample(samples, sound.rate, sample_rate)


def blocks(source: Clip | str | os.PathLike[str], sample_rate: int) -> Iterator[Floats]:
    """What `load` gives, a few seconds at a time."""
    with open_clip(source if isinstance(source, Clip) else Clip(source)) as sound:
        resampler = Resampler(sound.rate, sample_rate)
        for block in sound.blocks:
            if len(ready := resampler.feed(block)):
                yield ready
        if len(rest := resampler.finish()):
            yield rest


@contextmanager
def open_clip(clip: Clip) -> Iterator[Sound]:
    """A clip at its own rate. Its blocks can be read until the `with` block ends."""
    with _naming_faults(clip), ExitStack() as cleanup:
        yield _open(clip, cleanup)


def stored_bytes(clip: Clip) -> bytes:
    """The whole file or archive member that holds a clip, undecoded."""
    with _naming_faults(clip), ExitStack() as cleanup:
        return _open_span(clip, cleanup).read()


@contextmanager
def _naming_faults(clip: Clip) -> Iterator[None]:
    try:
        yield
    except AudioError as error:
        raise AudioError(error.problem, error.detail, clip) from None
    except (FileNotFoundError, NotADirectoryError):
        raise AudioError("missing", "there is no such file. Check the path.", clip) from None
    except OSError as error:
        raise AudioError("unreadable", f"cannot be read: {error.strerror}.", clip) from error


def _open(clip: Clip, cleanup: ExitStack) -> Sound:
    span = _open_span(clip, cleanup)
    if clip.member and clip.member.raw_opus:
        from deepspeech_pt.audio.formats.ffmpeg import open_raw_opus

        sound = open_raw_opus(span)
    else:
        sound = open_sound(span, clip.offset, not clip.is_segment, cleanup)
    if sound.rate not in _RATES:
        raise damaged(f"its header gives a sample rate of {sound.rate} Hz")
    if clip.is_segment:
        sound = sound._replace(blocks=_segment(sound.blocks, clip, sound.rate))
    return sound._replace(blocks=_finite(sound.blocks)) if sound.is_float else sound


def _open_span(clip: Clip, cleanup: ExitStack) -> Span:
    member = clip.member
    name = (member and member.unpacked) or clip.file
    try:
        status = os.stat(name)  # noqa: PTH116
    except ValueError:  # a NUL, or text that the file system cannot encode
        raise FileNotFoundError from None
    if not stat.S_ISREG(status.st_mode):  # opening a pipe could wait for ever
        kind = "folder" if stat.S_ISDIR(status.st_mode) else "pipe or device"
        raise AudioError("unreadable", f"this is a {kind}, not an audio file.")
    if member and member.start + member.size > status.st_size:
        raise cut_off("the archive ends before this audio does")
    file = cleanup.enter_context(open(name, "rb"))  # noqa: PTH123, SIM115
    return Span(file, member.start, member.size) if member else Span(file, 0, status.st_size)


def _segment(pieces: Iterable[Floats], clip: Clip, rate: int) -> Iterator[Floats]:
    wanted = None if clip.duration is None else round(clip.duration * rate)
    given = 0
    for piece in pieces:
        if wanted is not None and given + len(piece) >= wanted:
            yield piece[: wanted - given]
            return
        given += len(piece)
        yield piece
    if not given or (wanted or 0) - given > _SEGMENT_SLACK * rate:
        end = f"at {clip.offset + given / rate:.2f} s" if given else f"before {clip.offset:.2f} s"
        raise AudioError(
            "truncated", f"the audio ends {end}, so it lacks this segment. Check the times."
        )


def _finite(pieces: Iterable[Floats]) -> Iterator[Floats]:
    for piece in pieces:
        if len(piece) and not (piece.min() >= -_MAX_SAMPLE and piece.max() <= _MAX_SAMPLE):
            raise AudioError(
                "non_finite", "it holds NaN, infinite or vast samples. Export it again."
            )
        yield piece
