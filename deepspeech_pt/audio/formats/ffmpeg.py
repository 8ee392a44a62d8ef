"""Decoding by the FFmpeg libraries inside PyAV."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain

import av
import numpy as np
from av.container import InputContainer

from deepspeech_pt.audio.clip import AudioError, cut_off, damaged
from deepspeech_pt.audio.formats.mpeg import frame_length
from deepspeech_pt.audio.formats.source import Sound, Span, to_mono
from deepspeech_pt.audio.resampling import resampled_length
from deepspeech_pt.base.arrays import Floats

_BLOCK_SAMPLES = 1 << 16
_SEEK_LEAD = 1.0  # seconds decoded and dropped after a seek, for the codec to settle
_STATES_DURATION = {"aiff", "flac", "mov", "ogg", "wv"}  # elsewhere it may be a guess
_DURATION_SLACK = 0.25  # seconds; a stated duration may count the encoder's delay and padding
_OPUS_RATE = 48000


def open_with_ffmpeg(
    span: Span, name: str, demuxer: str, offset: float, cleanup: ExitStack
) -> Sound:
    """The demuxer is always named: left to guess, FFmpeg would follow playlists to other files."""
    options = {"ignore_length": "1"} if demuxer == "wav" else {}
    try:
        container = av.open(span.after(0), "r", demuxer, options, metadata_errors="ignore")
    except (av.FFmpegError, OSError, ValueError) as error:
        raise damaged(f"its {name} header cannot be read") from error
    cleanup.enter_context(container)
    if not container.streams.audio or not container.streams.audio[0].codec_context:
        raise AudioError("unreadable", f"this {name} file has no audio track that can be decoded.")
    stream = container.streams.audio[0]
    tick = float(stream.time_base or 0)
    frames = _decode(container, demuxer)
    first, start = next(frames, None), 0.0
    # Not the stream's start time, which in WebM is shifted by the codec's delay.
    origin = (first.pts or 0) * tick if first else 0.0
    if first and offset > 2 * _SEEK_LEAD and _seek(container, origin + offset - _SEEK_LEAD):
        frames = _decode(container, demuxer)
        if first := next(frames, None):
            start = (first.pts or 0) * tick - origin
    if first is None:
        return Sound(name, stream.rate or _OPUS_RATE, 1, iter(()))

    if start > offset:
        raise damaged(f"its index does not lead to {offset:.2f} s")
    stated = (stream.duration or 0) * tick if demuxer in _STATES_DURATION else 0.0
    rate = first.sample_rate
    blocks = _require_length(_to_blocks(chain([first], frames), rate), stated - start, rate)
    skipped = round(offset * rate) - round(start * rate)
    return Sound(name, rate, first.layout.nb_channels, _skip(blocks, skipped))


def open_raw_opus(span: Span) -> Sound:
    """A sample database's Opus: a header, then packets, each after its length."""
    if span.size < 10:
        raise cut_off("it ends inside its header")
    pcm_bytes, rate, channels, width = struct.unpack(">IIBB", span.at(0, 10))
    if not (rate and width and channels in (1, 2)):
        raise damaged(f"its header says {channels} channels at {rate} Hz")
    length = resampled_length(pcm_bytes // (channels * width), rate, _OPUS_RATE)
    return Sound("Opus packets", _OPUS_RATE, channels, _raw_opus_blocks(span, channels, length))


def _raw_opus_blocks(span: Span, channels: int, length: int) -> Iterator[Floats]:
    for block in _to_blocks(_raw_opus_frames(span, channels), _OPUS_RATE):
        yield block[: max(length, 0)]
        length -= len(block)
    if length > _OPUS_RATE // 100:
        raise cut_off(f"its last {length / _OPUS_RATE:.2f} s are missing")


def _raw_opus_frames(span: Span, channels: int) -> Iterator[av.AudioFrame]:
    decoder = av.AudioCodecContext.create("libopus", "r")
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.layout = "mono" if channels == 1 else "stereo"
    position = 10
    while size := int.from_bytes(span.at(position, 2)):
        if len(packet := span.at(position + 2, size)) < size:
            raise cut_off("it ends inside a packet")
        try:
            yield from decoder.decode(av.Packet(packet))
        except av.FFmpegError as error:
            raise damaged(f"the packet at byte {position:,} cannot be decoded") from error
        position += 2 + size


def _seek(container: InputContainer, seconds: float) -> bool:
    try:
        container.seek(int(seconds * av.time_base))
    except av.FFmpegError:
        return False
    return True


def _decode(container: InputContainer, demuxer: str) -> Iterator[av.AudioFrame]:
    stream = container.streams.audio[0]
    packets = container.demux(stream)
    try:
        for packet in packets:
            try:
                yield from stream.decode(packet)
            except av.InvalidDataError:
                if demuxer in ("mp3", "aac") and not frame_length(bytes(packet)):
                    continue  # a tag between or after the frames
                if not any(later.size for later in packets):
                    raise cut_off("its last frame is incomplete") from None
                raise
    except (av.FFmpegError, OSError, IndexError, ValueError) as error:
        if isinstance(error, AudioError):
            raise
        raise damaged("part of it cannot be decoded") from error


def _to_blocks(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[Floats]:
    pending, count = [], 0
    for frame in frames:
        if frame.sample_rate != rate:
            raise AudioError(
                "unreadable",
                f"its sample rate changes from {rate} to {frame.sample_rate} Hz. Split the file.",
            )
        pending.append(_frame_to_mono(frame))
        count += frame.samples
        if count >= _BLOCK_SAMPLES:
            yield np.concatenate(pending)
            pending, count = [], 0
    if pending:
        yield np.concatenate(pending)


def _frame_to_mono(frame: av.AudioFrame) -> Floats:
    if frame.format.name.startswith("s64"):  # PyAV has no array for these
        (frame,) = av.AudioResampler("dbl").resample(frame)
    raw = frame.to_ndarray()
    values = raw.astype(np.float32, copy=False)
    if raw.dtype.kind != "f":
        values = values / 2.0 ** (8 * raw.itemsize - 1) - (raw.dtype.kind == "u")
    return to_mono(values.T if frame.format.is_planar else values.reshape(frame.samples, -1))


def _require_length(blocks: Iterable[Floats], seconds: float, rate: int) -> Iterator[Floats]:
    for block in blocks:
        seconds -= len(block) / rate
        yield block
    if seconds > _DURATION_SLACK:
        raise cut_off(f"it decodes to {seconds:.2f} s less than it announces")


def _skip(blocks: Iterable[Floats], samples: int) -> Iterator[Floats]:
    for block in blocks:
        if samples < len(block):
            yield block[max(samples, 0) :]
        samples -= len(block)
