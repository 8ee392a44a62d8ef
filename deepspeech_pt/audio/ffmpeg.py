"""Decoding by the FFmpeg libraries inside PyAV, for all that libsndfile cannot be trusted with."""

import math
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain

import av
import numpy as np
from av.container import InputContainer

from deepspeech_pt.audio.clip import AudioError, Sound, Span, cut_off, damaged
from deepspeech_pt.base.arrays import Floats

_ERRORS = (av.FFmpegError, OSError, IndexError, ValueError)
_BLOCK_SAMPLES = 1 << 16
_SEEK_LEAD = 1.0  # seconds decoded and dropped after a seek, for the codec to settle
_STATES_DURATION = {"aiff", "flac", "mov", "nistsphere", "wv"}  # elsewhere it is a guess
_DURATION_SLACK = 0.15  # seconds; a stated duration may count the encoder's delay and padding
_MP3_LENGTH = re.compile(rb"(?s)(?:Xing|Info)\0\0\0[\3\7\x0b\x0f](.{4})(.{4})")  # frames, bytes
_TAG = re.compile(rb"\0*(ID3|TAG|APETAGEX|LYRICS)")
_OPUS_RATE = 48000


def open_with_ffmpeg(span: Span, offset: float, cleanup: ExitStack) -> Sound | None:
    """None if FFmpeg cannot open it."""
    # With no protocol allowed, a playlist cannot lead to another file or to a URL.
    options = {"protocol_whitelist": "none", "ignore_length": "1"}
    try:
        container = av.open(span.after(0), "r", None, options, metadata_errors="ignore")
    except _ERRORS:
        return None
    cleanup.enter_context(container)
    if not container.streams.audio or not container.streams.audio[0].codec_context:
        raise AudioError("unreadable", "the file has no audio track that can be decoded.")
    stream = container.streams.audio[0]
    name = f"{_demuxer(container)} {stream.codec_context.codec.canonical_name}".upper().split()
    end = _least_end(container, stream, span.at(0, 64), span.size)
    frames = _decode(container, stream, offset, end)
    first, start = next(frames, None), 0.0
    # Not the stream's start time, which in WebM is shifted by the codec's delay.
    origin = (first.time or 0) if first else 0.0
    if first and offset > 2 * _SEEK_LEAD and _seek(container, origin + offset - _SEEK_LEAD):
        frames = _decode(container, stream, offset, end)
        if first := next(frames, None):
            start = (first.time or 0) - origin
    if start > offset:
        raise damaged(f"its index does not lead to {offset:.2f} s")
    rate = first.sample_rate if first else stream.rate or _OPUS_RATE
    blocks = _to_blocks(chain([first] if first else [], frames), rate)
    skipped = round(offset * rate) - round(start * rate)
    return Sound(" ".join(dict.fromkeys(name)), rate, stream.channels, _skip(blocks, skipped))


def open_raw_opus(span: Span) -> Sound:
    """A sample database's Opus: a header, then packets, each after its length."""
    if span.size < 10:
        raise cut_off("it ends inside its header")
    pcm_bytes, rate, channels, width = struct.unpack(">IIBB", span.at(0, 10))
    if not (rate and width and channels in (1, 2)):
        raise damaged(f"its header says {channels} channels at {rate} Hz")
    length = round(pcm_bytes // (channels * width) * _OPUS_RATE / rate)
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


def _demuxer(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def _least_end(container: InputContainer, stream: av.AudioStream, head: bytes, size: int) -> float:
    """The time that a whole file reaches, by its header; or 0."""
    demuxer = _demuxer(container)
    stated = _MP3_LENGTH.search(head)
    if demuxer == "mp3" and stated and int.from_bytes(stated[2]) > size:
        return (int.from_bytes(stated[1]) - 0.5) * stream.frame_size / (stream.rate or math.inf)
    if demuxer == "matroska" and stream.duration is None:  # it has one duration for all tracks
        return (container.duration or 0) / av.time_base - _DURATION_SLACK
    if demuxer in _STATES_DURATION:
        return float((stream.duration or 0) * (stream.time_base or 0)) - _DURATION_SLACK
    return 0


def _seek(container: InputContainer, seconds: float) -> bool:
    try:
        container.seek(int(seconds * av.time_base))
    except av.FFmpegError:
        return False
    return True


def _decode(
    container: InputContainer, stream: av.AudioStream, start: float, end: float
) -> Iterator[av.AudioFrame]:
    is_bare = _demuxer(container) in ("mp3", "aac")  # so tags may lie between and after frames
    reached, is_in_tag, failed = 0.0, False, b""
    try:
        for packet in container.demux() if stream.duration is None else container.demux(stream):
            if packet.pts is not None:
                ticks = packet.pts + (packet.duration or 0)
                reached = max(reached, float(ticks * packet.time_base))
            if packet.stream is not stream:
                continue
            try:
                frames = stream.decode(packet)
            except av.InvalidDataError:
                is_in_tag = is_bare and (is_in_tag or bool(_TAG.match(bytes(packet))))
                if not is_in_tag and reached - (container.start_time or 0) / av.time_base >= start:
                    failed = failed or bytes(packet)
                continue
            if failed and packet.size:
                raise damaged("part of it cannot be decoded")
            is_in_tag = False
            yield from frames
    except AudioError:
        raise
    except _ERRORS as error:
        raise damaged("part of it cannot be decoded") from error
    if failed and (not is_bare or failed[0] == 0xFF):  # a frame, not litter after the last one
        raise cut_off("its last frame is incomplete")
    if (missing := end - reached) > 0:
        raise cut_off(f"it decodes to over {missing:.2f} s less than it announces")


def _to_blocks(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[Floats]:
    pending: list[Floats] = []
    count = 0
    for frame in frames:
        if frame.sample_rate != rate:
            raise AudioError(
                "unreadable",
                f"its sample rate changes from {rate} to {frame.sample_rate} Hz. Split the file.",
            )
        values = _to_floats(frame)
        if pending and (count >= _BLOCK_SAMPLES or values.shape[1] != pending[0].shape[1]):
            yield np.concatenate(pending)
            pending, count = [], 0
        pending.append(values)
        count += frame.samples
    if pending:
        yield np.concatenate(pending)


def _to_floats(frame: av.AudioFrame) -> Floats:
    if frame.format.name.startswith("s64"):  # PyAV has no array for these
        (frame,) = av.AudioResampler("dbl").resample(frame)
    raw = frame.to_ndarray()
    values: Floats = raw.astype(np.float32, copy=False)
    if raw.dtype.kind != "f":
        values = values / 2.0 ** (8 * raw.itemsize - 1) - (raw.dtype.kind == "u")
    return values.T if frame.format.is_planar else values.reshape(frame.samples, -1)


def _skip(blocks: Iterable[Floats], samples: int) -> Iterator[Floats]:
    for block in blocks:
        if samples < len(block):
            yield block[max(samples, 0) :]
        samples -= len(block)
