"""The one audio reader and resampler: any format, to mono float32 in [-1, 1].

Plain WAV is read directly, then libsndfile is asked, then FFmpeg. Each is imported when needed.
"""

import os
import re
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import soxr

from deepspeech_pt.audio import wav
from deepspeech_pt.audio.clip import (
    BLOCK_VALUES,
    AudioError,
    Clip,
    Sound,
    Span,
    cut_off,
    damaged,
)
from deepspeech_pt.base.arrays import Floats

_RATES = range(1000, 768_001)
_MAX_SAMPLE = 2.0**31  # unscaled integers saved as floats still give finite features
_SEGMENT_SLACK = 0.1  # seconds that a segment may reach past the end, as rounded times do
_UNKNOWN_LENGTH = 1 << 62
_SOX_PLACEHOLDER = 0x7F000000  # the size that SoX writes into a pipe
# libsndfile reads a cut-off file without complaint, but notes the size that it found in its log.
_LOGGED_SIZE = re.compile(r"(?:SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)")
# Messengers and browsers leave the last Ogg page unmarked. These writers never do.
_CAREFUL_OGG_WRITERS = re.compile(rb"Lavf|Xiph|libsndfile|opusenc")
_OGG_LAST_PAGE = 4
_NOT_AUDIO = {
    rb"\s*<": "a web page or XML, as a failed download leaves",
    rb"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    rb"PK\x03\x04|\x1f\x8b": "a compressed archive",
    rb"\0\x05\x16\x07": "a macOS resource fork",
    rb"#EXTM3U|ffconcat|\[playlist|\w+://": "a playlist or link, which is never followed",
}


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
        sound = _decode(clip, _open_span(clip, cleanup), cleanup)
        if sound.rate not in _RATES:
            raise damaged(f"its header gives a sample rate of {sound.rate} Hz")
        pieces = _segment(sound.blocks, clip, sound.rate) if clip.is_segment else sound.blocks
        pieces = map(to_mono, pieces)
        yield sound._replace(blocks=_finite(pieces) if sound.is_float else pieces)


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


def _decode(clip: Clip, span: Span, cleanup: ExitStack) -> Sound:
    if not span.size:
        raise AudioError("unreadable", "the file is empty (0 bytes). Copy or record it again.")
    while (head := span.at(0, 64)).startswith(b"ID3") and len(head) >= 10:
        size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[9:5:-1]))
        span = span.after(size + (20 if head[5] & 0x10 else 10))
    if not head:
        raise cut_off("nothing follows its ID3 tag")
    is_raw_opus = clip.member and clip.member.raw_opus
    suits_sndfile = not is_raw_opus and head[0] != 0xFF  # it only guesses the length of an MP3
    if wav.is_wav(head):
        layout = wav.read_layout(span)
        if layout.is_linear:
            return wav.open_linear(span, layout, clip.offset)
        suits_sndfile = layout.size_is_stated and not layout.is_mpeg
    elif head.startswith(b"OggS") and not clip.is_segment:  # a segment must not pay for the rest
        suits_sndfile = _count_ogg_streams(span) == 1  # it would stop after the first
    elif head.startswith(b"caff"):
        _check_caf(span)
    if suits_sndfile and (sound := _open_with_sndfile(span, clip.offset, cleanup)):
        return sound
    from deepspeech_pt.audio.ffmpeg import open_raw_opus, open_with_ffmpeg

    if is_raw_opus:
        return open_raw_opus(span)
    for signature, content in _NOT_AUDIO.items():
        if re.match(signature, head):
            raise AudioError("unreadable", f"this is not audio but {content}.")
    if sound := open_with_ffmpeg(span, clip.offset, cleanup):
        return sound
    if head[4:8] == b"ftyp":
        raise cut_off("it lacks the index that a recorder writes when it stops")
    raise AudioError(
        "unreadable",
        f"this is no known audio format, or its header is damaged: it starts with {head[:12]!r}. "
        "Convert it to WAV or FLAC.",
    )


def _count_ogg_streams(span: Span) -> int:
    """Raises if a page is missing, which both decoders pass over."""
    position = flags = streams = 0
    next_page: dict[int, int] = {}
    while (page := span.at(position, 27 + 255)).startswith(b"OggS") and len(page) >= 27:
        flags, _, serial, number, _, segments = struct.unpack_from("<BqIIIB", page, 5)
        if number == 0 or serial not in next_page:
            streams += 1
        elif number != next_page[serial] and next_page[serial] > 2:  # a capture joins mid-stream
            raise damaged(f"page {next_page[serial]} is missing")
        next_page[serial] = number + 1
        position += 27 + segments + sum(page[27 : 27 + segments])
    is_open = not flags & _OGG_LAST_PAGE
    if is_open and len(page) >= 27:
        raise damaged(f"there is no Ogg page at byte {position:,}")
    if position > span.size or (
        is_open and (page or _CAREFUL_OGG_WRITERS.search(span.at(0, 1024)))
    ):
        raise cut_off("its last page is missing")
    return streams


def _check_caf(span: Span) -> None:
    position = 8
    while len(header := span.at(position, 12)) == 12 and header[4:] != b"\xff" * 8:
        position += 12 + int.from_bytes(header[4:])
    if position > span.size:
        raise cut_off(f"it holds {span.size:,} of the {position:,} bytes that it announces")


def _open_with_sndfile(span: Span, offset: float, cleanup: ExitStack) -> Sound | None:
    """None if libsndfile cannot open it, or cannot be trusted to find its end."""
    import soundfile

    try:
        file = cleanup.enter_context(soundfile.SoundFile(span.after(0)))
    except soundfile.SoundFileError:
        return None
    is_unsure = file.format in ("CAF", "MP3", "NIST") or file.subtype == "OPUS"
    if is_unsure or not 0 < file.frames < _UNKNOWN_LENGTH:
        return None
    for stated, found in (map(int, sizes) for sizes in _LOGGED_SIZE.findall(file.extra_info)):
        if found + 8 < stated < _SOX_PLACEHOLDER:
            raise cut_off(f"it holds {found:,} of the {stated:,} bytes that it announces")
    name = file.format if file.format == "FLAC" else f"{file.format} {file.subtype}"
    return Sound(name, file.samplerate, file.channels, _sndfile_blocks(file, offset))


def _sndfile_blocks(file: Any, offset: float) -> Iterator[Floats]:
    first, position = min(round(offset * file.samplerate), file.frames), 0
    with suppress(RuntimeError):  # soundfile's errors, which are named below
        if first and file.seekable():
            position = file.seek(first)
        while len(block := file.read(BLOCK_VALUES // file.channels, "float32", always_2d=True)):
            yield block[max(first - position, 0) :]
            position += len(block)
    if position < file.frames:
        seconds = file.frames / file.samplerate
        raise cut_off(f"it does not decode to the {seconds:.2f} s that it announces")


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
