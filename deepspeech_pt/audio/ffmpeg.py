"""Decoding by the FFmpeg libraries inside PyAV, on the clock that a player shows."""

import io
import math
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from deepspeech_pt.audio.clip import (
    OVERSTATED_SECONDS,
    AudioError,
    Decoding,
    Span,
    cut_off,
    damaged,
)
from deepspeech_pt.base.arrays import Floats

ERRORS = (av.FFmpegError, OSError, IndexError, ValueError)
_NO_LINKS = {"protocol_whitelist": "none"}  # so a playlist cannot lead to another file or to a URL
_WHOLE_WAV = {"ignore_length": "1"}
# PyAV 19 warns of a container option that a format does not take. PyAV 18 raises on tags that are
# not UTF-8 unless it is told otherwise.
_OPENING: dict[str, Any] = (
    {"container_options": _NO_LINKS, "options": _WHOLE_WAV}
    if int(av.__version__.partition(".")[0]) >= 19
    else {"container_options": _NO_LINKS | _WHOLE_WAV, "metadata_errors": "ignore"}
)
_BLOCK_SAMPLES = 1 << 16
SEEK_LEAD = 1.0  # seconds decoded and dropped after a seek, for the codec to settle
_JITTER = 0.1  # seconds by which a frame's time may be off without meaning a gap
_LONGEST_GAP = 3600  # seconds; a longer jump is a new clock, as where files were joined
_STATES_DURATION = {"aiff", "flac", "mov", "nistsphere", "wv"}  # elsewhere it is a guess
_BARE_STREAMS = {"aac", "ac3", "eac3", "mp3"}  # only frames, with perhaps tags among them
_MP3_LENGTH = re.compile(rb"(?s)(?:Xing|Info)\0\0\0[\3\7\x0b\x0f](.{4})(.{4})")  # frames, bytes
_TAG = re.compile(rb"\0*(ID3|TAG|APETAGEX|LYRICS)")
_OPUS_RATE = 48000

_Frames = Iterator[av.AudioFrame | AudioError]
_Blocks = Iterator[Floats | AudioError]


class Track(NamedTuple):
    """What holds for all of a file's sound, from wherever it is decoded."""

    format: str
    demuxer: str
    rate: int
    channels: int
    start: float  # the container's first time, in seconds
    origin: float  # the time from which offsets count
    silence: float  # samples of gaps that are plausible
    stated_seconds: float
    remarks: list[str]


class StartedTrack(NamedTuple):
    track: Track
    stream: av.AudioStream
    first_time: float | None  # None if no frame can be decoded
    frames: _Frames  # from that one


def open_container(source: Span | io.RawIOBase | io.BytesIO) -> InputContainer:
    container: InputContainer = av.open(source, "r", **_OPENING)
    return container


def open_with_ffmpeg(
    source: Span | io.RawIOBase, offset: float, cleanup: ExitStack
) -> Decoding | None:
    """None if FFmpeg cannot open it. A source that is no span is a pipe, and is not held up."""
    try:
        container = cleanup.enter_context(open_container(source))
    except ERRORS:
        return None
    track, stream, first_time, frames = start_track(container, source, offset)
    wanted = track.origin + offset
    if first_time is not None and wanted > first_time + 2 * SEEK_LEAD:
        # A poor index can lead past the place that is wanted. Then the way is from the start.
        for target in (wanted, track.start):
            if not _seek(container, target - SEEK_LEAD):
                break
            landed, frames = _peek(_decode(container, stream, source, offset))
            if landed and (landed.time or 0.0) <= wanted:
                break
    return decoding_of(track, frames, offset, is_live=not isinstance(source, Span))


def start_track(
    container: InputContainer, source: Span | io.RawIOBase, offset: float
) -> StartedTrack:
    stream, remarks = default_track(container)
    stream.codec_context.options = {"err_detect": "crccheck+explode"} if _is_flac(stream) else {}
    first, frames = _peek(_decode(container, stream, source, offset))
    # The first frame's time, not the stream's start, which in WebM is shifted by the codec's delay.
    first_time, start = (first.time or 0.0) if first else None, _start_time(container)
    is_after_picture = _JITTER < (first_time or 0.0) - start < _LONGEST_GAP
    rate = first.sample_rate if first else stream.codec_context.sample_rate or _OPUS_RATE
    names = dict.fromkeys([demuxer_of(container), stream.codec_context.codec.canonical_name])
    track = Track(
        format=" ".join(names).upper(),
        demuxer=demuxer_of(container),
        rate=rate,
        channels=first.layout.nb_channels if first else 1,
        start=start,
        origin=start if is_after_picture else first_time or 0.0,
        silence=0 if _is_flac(stream) else _most_silence(source) * min(rate, _OPUS_RATE),
        stated_seconds=_stated_seconds(container, source),
        remarks=remarks,
    )
    return StartedTrack(track, stream, first_time, frames)


def decoding_of(track: Track, frames: _Frames, offset: float, is_live: bool = False) -> Decoding:
    rate, remarks = track.rate, set(track.remarks)
    pieces = _on_clock(frames, rate, track.origin, round(offset * rate), remarks, track.silence)
    blocks = _joined(pieces, rate // 8 if is_live else _BLOCK_SAMPLES)
    return Decoding(track.format, rate, track.channels, blocks, remarks, True, track.stated_seconds)


def decodes_as_frames(head: bytes) -> bool:
    decoded = 0
    with suppress(*ERRORS), open_container(io.BytesIO(head)) as container:
        for packet in container.demux() if demuxer_of(container) in _BARE_STREAMS else ():
            with suppress(av.InvalidDataError):
                decoded += packet.size * bool(packet.decode())
    return decoded > len(head) / 2


def open_raw_opus(span: Span) -> Decoding:
    """A sample database's Opus: a header, then packets, each after its length."""
    if span.size < 10:
        raise cut_off("it ends inside its header")
    pcm_bytes, rate, channels, width = struct.unpack(">IIBB", span.at(0, 10))
    if not (rate and width and channels in (1, 2)):
        raise damaged(f"its header says {channels} channels at {rate} Hz")
    length = round(pcm_bytes // (channels * width) * _OPUS_RATE / rate)
    blocks = _joined(_raw_opus_pieces(span, channels, length), _BLOCK_SAMPLES)
    return Decoding("Opus packets", _OPUS_RATE, channels, blocks, set())


def _raw_opus_pieces(span: Span, channels: int, length: int) -> _Blocks:
    decoder = av.AudioCodecContext.create("libopus", "r")
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.layout = "mono" if channels == 1 else "stereo"
    position = 10
    while (size := int.from_bytes(span.at(position, 2))) and position + 2 + size <= span.size:
        try:
            for frame in decoder.decode(av.Packet(span.at(position + 2, size))):
                yield _to_floats(frame)[: max(length, 0)]
                length -= frame.samples
        except av.FFmpegError:
            yield damaged(f"the packet at byte {position:,} cannot be decoded")
        position += 2 + size
    if length > _OPUS_RATE // 100:
        yield cut_off(f"its last {length / _OPUS_RATE:.2f} s are missing")


def default_track(container: InputContainer) -> tuple[av.AudioStream, list[str]]:
    """And a remark, if there are others."""
    tracks = [track for track in container.streams.audio if track.codec_context]
    if not tracks:
        raise AudioError("unreadable", "the file has no audio track that can be decoded.")
    chosen = max(tracks, key=lambda track: bool(track.disposition & av.stream.Disposition.default))
    remark = (
        f"There are {len(tracks)} audio tracks. Track {tracks.index(chosen) + 1} is read, as a "
        "player would. To use another, save it as a file of its own."
    )
    return chosen, [remark] if tracks[1:] else []


def _stated_seconds(container: InputContainer, source: Span | io.RawIOBase) -> float:
    is_counted = isinstance(source, Span) and _MP3_LENGTH.search(source.at(0, 64))
    if not (is_counted or demuxer_of(container) in {*_STATES_DURATION, "matroska", "ogg"}):
        return 0
    # Some writers state when it ends, on a clock that started earlier.
    return max((container.duration or 0) / av.time_base - max(_start_time(container), 0), 0)


def _least_end(container: InputContainer, stream: av.AudioStream, span: Span) -> float:
    """The time that a whole file reaches, by its header; or 0."""
    demuxer, stated = demuxer_of(container), _MP3_LENGTH.search(span.at(0, 64))
    rate, frame_size = stream.codec_context.sample_rate, stream.codec_context.frame_size
    if demuxer == "mp3" and rate and stated and int.from_bytes(stated[2]) > span.size:
        return (int.from_bytes(stated[1]) - 0.5) * frame_size / rate
    seconds = 0.0
    if demuxer == "matroska" and stream.duration is None:  # it has one duration for all tracks
        seconds = (container.duration or 0) / av.time_base
    elif demuxer in _STATES_DURATION:
        seconds = float((stream.duration or 0) * (stream.time_base or 0))
    return seconds - OVERSTATED_SECONDS


def _decode(
    container: InputContainer, stream: av.AudioStream, source: Span | io.RawIOBase, offset: float
) -> _Frames:
    return decode_packets(
        container.demux() if stream.duration is None else container.demux(stream),
        lambda packet: stream.decode(packet) if packet.stream is stream else None,
        demuxer_of(container),
        _start_time(container),
        offset,
        _least_end(container, stream, source) if isinstance(source, Span) else 0,
    )


def decode_packets(
    packets: Iterable["av.Packet[Any]"],
    decode: Callable[["av.Packet[Any]"], list[av.AudioFrame] | None],
    demuxer: str,
    start: float,
    offset: float,
    end: float = 0,
) -> _Frames:
    """`decode` gives None for another track's packet. `end` is the time that a whole file reaches.

    Damage before `offset` does not count: a seek may land inside a frame.
    """
    is_bare = demuxer in _BARE_STREAMS
    reached, is_in_tag, failed, failed_at = 0.0, False, b"", 0.0
    try:
        for packet in packets:
            if packet.pts is not None and packet.time_base:
                ticks = packet.pts + (packet.duration or 0)
                reached = max(reached, float(ticks * packet.time_base))
            try:
                if (frames := decode(packet)) is None:
                    continue
            except av.FFmpegError:
                is_in_tag = is_bare and (is_in_tag or bool(_TAG.match(bytes(packet))))
                if not (failed or is_in_tag) and reached - start >= offset:
                    failed, failed_at = bytes(packet), reached - start
                continue
            if failed and packet.size:
                yield damaged(f"a part near {failed_at:.1f} s cannot be decoded")
                failed = b""
            is_in_tag = False
            yield from frames
    except ERRORS:
        yield damaged(f"it cannot be read past {max(reached - start, 0):.1f} s")
        return
    if reached < end:
        yield cut_off(
            f"it ends at {reached:.2f} s, before the {end:.1f} s or more that it announces"
        )
    elif failed and (not is_bare or failed[0] == 0xFF):  # a frame, not litter after the last one
        yield cut_off("its last frame is incomplete")


def _on_clock(
    frames: _Frames, rate: int, origin: float, wanted: int, remarks: set[str], silence: float
) -> _Blocks:
    """At one rate, from sample `wanted` after the time `origin`, with silence in the gaps.

    `silence` is how many samples of it are plausible. With none, any gap is a lost frame.
    """
    is_gapless = not silence
    resamplers: dict[tuple[int, str, str], av.AudioResampler] = {}
    position = None  # of the next sample
    for frame in frames:
        if isinstance(frame, AudioError):
            yield frame
            continue
        due = (position or 0) if frame.time is None else round((frame.time - origin) * rate)
        if position is None:
            position = min(due, wanted) if wanted else 0
        late = (due - position) / rate
        if not -SEEK_LEAD < late < _LONGEST_GAP:
            origin += late
        elif not is_gapless and late > _JITTER and due - max(position, wanted) > silence:
            yield damaged(f"its times leap by {late:,.0f} s, too far for a file of its size")
            origin += late
        elif late > (0.001 if is_gapless else _JITTER):
            if due > wanted and is_gapless:
                yield damaged(f"a part near {position / rate:.1f} s is lost")
            elif due > wanted:
                remarks.add("The sound starts late or has gaps. Silence keeps its times true.")
            for at in range(max(position, wanted), due, _BLOCK_SAMPLES):
                yield np.zeros(
                    (min(due - at, _BLOCK_SAMPLES), frame.layout.nb_channels), np.float32
                )
            silence -= max(due - max(position, wanted), 0)
            position = due
        parts = [frame]
        if frame.sample_rate != rate:
            kind, frame.pts = (frame.sample_rate, frame.format.name, frame.layout.name), None
            if kind not in resamplers:
                resamplers[kind] = av.AudioResampler("fltp", rate=rate)
            parts = resamplers[kind].resample(frame)
        for part in parts:
            if position + part.samples > wanted:
                yield _to_floats(part)[max(wanted - position, 0) :]
            position += part.samples


def _joined(pieces: Iterable[Floats | AudioError], samples: int) -> _Blocks:
    pending: list[Floats] = []
    count = 0
    for piece in pieces:
        if pending and (isinstance(piece, AudioError) or piece.shape[1] != pending[0].shape[1]):
            yield np.concatenate(pending)
            pending, count = [], 0
        if isinstance(piece, AudioError):
            yield piece
            continue
        pending.append(piece)
        if (count := count + len(piece)) >= samples:
            yield np.concatenate(pending)
            pending, count = [], 0
    if pending:
        yield np.concatenate(pending)


def _peek(frames: _Frames) -> tuple[av.AudioFrame | None, _Frames]:
    """The first frame, and all the frames again."""
    seen = []
    for frame in frames:
        seen.append(frame)
        if not isinstance(frame, AudioError):
            return frame, chain(seen, frames)
    return None, iter(seen)


def _most_silence(source: Span | io.RawIOBase) -> float:
    """Seconds of gaps to believe, so that a damaged time cannot make hours of a small file."""
    return 300 + source.size / 200 if isinstance(source, Span) else math.inf


def _start_time(container: InputContainer) -> float:
    return (container.start_time or 0) / av.time_base


def _is_flac(stream: av.AudioStream) -> bool:
    """Its frames have checksums and are numbered without gaps."""
    return stream.container.format.name == "flac"


def demuxer_of(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def _seek(container: InputContainer, seconds: float) -> bool:
    try:
        container.seek(int(seconds * av.time_base))
    except av.FFmpegError:
        return False
    return True


def _to_floats(frame: av.AudioFrame) -> Floats:
    if frame.format.name.startswith("s64"):  # PyAV has no array for these
        (frame,) = av.AudioResampler("dbl").resample(frame)
    raw = frame.to_ndarray()
    values: Floats = raw.astype(np.float32, copy=False)
    if raw.dtype.kind != "f":
        values = values / 2.0 ** (8 * raw.itemsize - 1) - (raw.dtype.kind == "u")
    return values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
