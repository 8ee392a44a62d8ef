"""The one audio reader and resampler: any format, to mono float32 in [-1, 1]."""

import io
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import numpy as np
import soxr

from deepspeech_pt.audio.clip import AudioError, Clip, Decoding, Span, cut_off, damaged
from deepspeech_pt.audio.decoders import decode
from deepspeech_pt.audio.samples import FloatScale
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.progress import warn

_RATES = range(1000, 768_001)
_SEGMENT_SLACK = 0.1  # seconds that a segment may reach past the end, as rounded times do
_OPPOSITE = -0.9  # the correlation of channels, below which their average is 13 dB down
_UNRELATED = 0.2
_FEWEST_TO_COMPARE = 160  # samples


class Sound:
    """A clip at its own rate, as one channel.

    With `salvage`, a fault is kept in `faults` and the blocks go on with whatever survives.
    `faults` and `remarks` are complete once the blocks have been read.
    """

    def __init__(self, decoding: Decoding, clip: Clip, salvage: bool = False) -> None:
        if decoding.rate not in _RATES:
            raise damaged(f"its header gives a sample rate of {decoding.rate} Hz")
        self.format, self.rate, self.channels, pieces, self.remarks, self._is_float = decoding[:6]
        self.stated_seconds = decoding.stated_seconds
        self.faults: list[AudioError] = []
        self._clip, self._salvages = clip, salvage
        self._scale = FloatScale(self.remarks)
        self.blocks = self._mono(self._within_clip(pieces))

    def resampled(self, rate: int) -> Iterator[Floats]:
        resampler = Resampler(self.rate, rate)
        yield from filter(len, map(resampler.feed, self.blocks))
        if len(rest := resampler.finish()):
            yield rest

    def warn(self) -> None:
        """Tell the user of the faults and remarks."""
        for fault in self.faults:
            warn(f"{self._clip}: {fault.detail} Meanwhile, what could be read is used.")
        for remark in sorted(self.remarks):
            warn(f"{self._clip}: {remark}")

    def _note_fault(self, fault: AudioError) -> None:
        if not self._salvages:
            raise fault
        if not self.faults or fault.problem != self.faults[-1].problem:
            self.faults.append(fault)

    def _within_clip(self, pieces: Iterable[Floats | AudioError]) -> Iterator[Floats]:
        clip, given = self._clip, 0
        wanted = None if clip.duration is None else round(clip.duration * self.rate)
        for piece in pieces:
            if isinstance(piece, AudioError):
                self._note_fault(piece)
                continue
            if len(piece := piece if wanted is None else piece[: wanted - given]):
                yield self._scaled(piece) if self._is_float else piece
            if (given := given + len(piece)) == wanted:
                return
        if self.faults and not given:
            raise self.faults[0]
        is_short = not given or (wanted or 0) - given > _SEGMENT_SLACK * self.rate
        if clip.is_segment and is_short and not self.faults:
            end = f"{'at' if given else 'before'} {clip.offset + given / self.rate:.2f} s"
            raise AudioError(
                "truncated", f"the audio ends {end}, so it lacks this segment. Check the times."
            )

    def _scaled(self, piece: Floats) -> Floats:
        piece, is_damaged = self._scale.scaled(piece)
        if is_damaged:
            detail = "it holds NaN, infinite or vast samples. Export it again."
            self._note_fault(AudioError("non_finite", detail))
        return piece

    def _mono(self, pieces: Iterable[Floats]) -> Iterator[Floats]:
        channel, total = self._clip.channel, np.zeros((self.channels, self.channels), np.float32)
        for piece in pieces:
            if channel is not None and not 0 <= channel < piece.shape[1]:
                raise AudioError(
                    "unreadable",
                    f"it has no channel {channel}: it has {piece.shape[1]}, counted from 0.",
                )
            if channel is not None or piece.shape[1] == 1:
                yield piece[:, channel or 0]
                continue
            covariance = _covariance(piece)
            total += covariance if covariance.shape == total.shape else 0
            if (signs := _polarities(covariance)).min() < 0:
                self.remarks.add(
                    "The channels are of opposite polarity, and would cancel when averaged. One is "
                    "inverted first."
                )
            yield _mixed(piece, signs)
        if self.channels == 1 or channel is not None:
            return
        powers = total.diagonal()
        is_heard = powers > powers.max(initial=0) / 100
        if (np.abs(_correlations(total)[is_heard]) < _UNRELATED).any():
            self.remarks.add(
                "The channels hold different sound, as the two sides of a call do, and are mixed. "
                "To use one alone, give its number (from 0) in a manifest's `channel` column."
            )


def load(clip: Clip, sample_rate: int) -> Floats:
    """All of a clip, or an AudioError: never a part of it."""
    with open_clip(clip) as sound:
        pieces = list(sound.blocks)
    samples = pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, np.float32), *pieces])
    return resample(samples, sound.rate, sample_rate)


def blocks(source: Clip | str | os.PathLike[str], sample_rate: int) -> Iterator[Floats]:
    """What `load` gives, a few seconds at a time."""
    with open_clip(source if isinstance(source, Clip) else Clip(source)) as sound:
        yield from sound.resampled(sample_rate)


@contextmanager
def open_clip(clip: Clip, salvage: bool = False) -> Iterator[Sound]:
    """Its blocks can be read until the `with` block ends."""
    with _naming_faults(clip), ExitStack() as cleanup:
        yield Sound(decode(clip, _open_span(clip, cleanup), cleanup), clip, salvage)


@contextmanager
def open_file(file: BinaryIO) -> Iterator[Sound]:
    """All of a file object that can seek."""
    clip = Clip(str(getattr(file, "name", "The audio")))
    with _naming_faults(clip), ExitStack() as cleanup:
        file.seek(0, os.SEEK_END)
        yield Sound(decode(clip, Span(file, 0, file.tell()), cleanup), clip)


@contextmanager
def open_pipe(pipe: io.RawIOBase, clip: Clip, is_live: bool = False) -> Iterator[Sound]:
    """A file from a pipe, salvaged. Unless it is live it is stored first, to allow seeks."""
    with _naming_faults(clip), ExitStack() as cleanup:
        if is_live:
            from deepspeech_pt.audio.ffmpeg import open_with_ffmpeg

            if not (decoding := open_with_ffmpeg(pipe, 0, cleanup)):
                raise damaged("its header cannot be read")
        else:
            copy = cleanup.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, copy)
            decoding = decode(clip, Span(copy, 0, copy.tell()), cleanup)
        yield Sound(decoding, clip, salvage=True)


def to_mono(frames: Floats) -> Floats:
    """[samples, channels] -> [samples], without letting a channel wired backwards cancel others."""
    if frames.shape[1] == 1:
        return frames[:, 0]
    return _mixed(frames, _polarities(_covariance(frames)))


def stored_bytes(clip: Clip) -> bytes:
    """The whole file or archive member that holds a clip, undecoded."""
    with _naming_faults(clip), ExitStack() as cleanup:
        return _open_span(clip, cleanup).read()


def resampled_length(samples: int, from_rate: int, to_rate: int) -> int:
    return (2 * samples * to_rate + from_rate) // (2 * from_rate)


def resample(samples: Floats, from_rate: int, to_rate: int) -> Floats:
    """Mono audio at another rate: exactly what a `Resampler` gives, however it is fed."""
    if from_rate == to_rate:
        return samples
    resampler = Resampler(from_rate, to_rate)
    return np.concatenate([resampler.feed(samples), resampler.finish()])


class Resampler:
    def __init__(self, from_rate: int, to_rate: int) -> None:
        self._rates = from_rate, to_rate
        self._stream = soxr.ResampleStream(from_rate, to_rate, 1) if from_rate != to_rate else None
        self._fed = self._given = 0

    def feed(self, samples: Floats) -> Floats:
        """The output that is ready, which lags the input by the filter's length."""
        samples = np.ascontiguousarray(samples, np.float32)
        ready: Floats = self._stream.resample_chunk(samples) if self._stream else samples
        self._fed += len(samples)
        self._given += len(ready)
        return ready

    def finish(self) -> Floats:
        """The rest, so that the whole has `resampled_length` samples."""
        rest = np.zeros(resampled_length(self._fed, *self._rates) - self._given, np.float32)
        if self._stream and len(rest):
            flushed = self._stream.resample_chunk(rest[:0], last=True)[: len(rest)]
            rest[: len(flushed)] = flushed
        self._given += len(rest)
        return rest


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


def _covariance(frames: Floats) -> Floats:
    """Of the channels, summed over the samples. Zeros where they are too few to tell."""
    channels = np.array(frames.T, order="C")
    channels -= channels.mean(axis=1, keepdims=True)
    return channels @ channels.T * np.float32(len(frames) >= _FEWEST_TO_COMPARE)


def _correlations(covariance: Floats) -> Floats:
    """Of each channel with the loudest."""
    levels = np.sqrt(covariance.diagonal())
    loudest = levels.argmax()
    correlations: Floats = covariance[loudest] / np.maximum(levels * levels[loudest], 1e-30)
    return correlations


def _polarities(covariance: Floats) -> Floats:
    signs = np.where(_correlations(covariance) < _OPPOSITE, np.float32(-1), np.float32(1))
    relative: Floats = signs * signs[0]
    return relative


def _mixed(frames: Floats, signs: Floats) -> Floats:
    total: Floats = frames[:, 0].copy()
    for channel in range(1, len(signs)):
        total += signs[channel] * frames[:, channel]
    return total / np.float32(len(signs))
