"""Reads a segment of a long compressed recording at a cost that does not grow with the recording.

To reach a time in an MP3, FFmpeg parses all that lies before it, and to open an MP4 it reads an
entry for every packet. So where the packets lie is found once, and kept in the cache for all
processes. A segment's packets then go straight from the file to a new decoder.
"""

import json
import os
import zlib
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from deepspeech_pt.audio.clip import FAR_OFFSET, Clip, Decoding, Span
from deepspeech_pt.audio.ffmpeg import (
    ERRORS,
    SEEK_LEAD,
    Track,
    decode_packets,
    decoding_of,
    default_track,
    demuxer_of,
    open_container,
    start_track,
)
from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.cache import (
    cache_folder,
    mark_used,
    name_for,
    remove_unused,
    stamp_of,
    writing_cached,
)

_LAYOUT = 1  # of the index's file
_LONGEST_SEGMENT = 600  # seconds. Its packets are held in memory; a longer one pays for its seek
_DEMUXERS = {"aac", "ac3", "amr", "avi", "eac3", "flv", "matroska", "mov", "mp3", "wav"}
# These need no more from their container than `_Header` holds, and any packet can be the first.
_CODECS = ("aac", "ac3", "alac", "amr_", "eac3", "flac", "mp2", "mp3", "opus", "pcm_s", "vorbis")
_MATROSKA_CUES = b"\x1cS\xbbk"  # its own index, which browsers do not write
_MOST_FRAMING = 1024  # bytes between the place that FFmpeg gives for a packet and its content

_unstored: set[Path] = set()  # indexes that could not be written, and are not tried again


class _Header(NamedTuple):
    track: Track
    decoder: str
    extradata: str  # in hexadecimal
    rate: int
    layout: str
    time_base: str
    first_time: float  # of a frame


def open_segment(span: Span, clip: Clip) -> Decoding | None:
    """None where FFmpeg is to find the segment: near either end of a file, or in other formats."""
    if clip.offset <= FAR_OFFSET or not 0 < (clip.duration or 0) <= _LONGEST_SEGMENT:
        return None
    source = os.path.realpath(clip.file), clip.member, stamp_of(clip.file)
    file = cache_folder("packets") / name_for(source, av.__version__, _LAYOUT) / "index"
    if file in _unstored:
        return None
    mark_used(file.parent)
    with suppress(*ERRORS, TypeError, ArithmeticError):  # there is none yet, or it is damaged
        return _read(file, span, clip)
    try:
        _remove_unused_once(file.parent.parent)
        _write(file, span)
        return _read(file, span, clip)
    except ERRORS:
        _unstored.add(file)
        return None


def _read(file: Path, span: Span, clip: Clip) -> Decoding | None:
    """The file is a line of JSON, and int64 [4, packets]: times, places, sizes and checksums."""
    with file.open("rb") as content:
        if not (fields := json.loads(line := content.readline())):
            return None
        table: Ints = np.asarray(np.memmap(content, np.int64, "r", len(line))).reshape(4, -1)
    header = _Header(Track(*fields[0]), *fields[1:])
    track, time_base, seed = header.track, Fraction(header.time_base), zlib.crc32(line)
    start = track.origin + clip.offset
    times = header.first_time, start - SEEK_LEAD, start + (clip.duration or 0) + 0.5
    ticks = [round(time / time_base) for time in times]
    opening, first, last = np.searchsorted(table[0], ticks, "right").tolist()
    if first <= opening or last + 4 > table.shape[1]:  # the last packets may be trimmed
        return None

    def packets(since: int, until: int) -> Iterator["av.Packet[Any]"]:
        rows = table[:, since : until + 1].T.tolist()
        for (time, place, size, checksum), (next_time, *_) in pairwise(rows):
            if _checksum(data := span.at(place, size), time, seed) != checksum:
                raise ValueError("the index does not fit the file")
            packet = av.Packet(size)  # padded, as FFmpeg needs
            packet.update(data)
            packet.pts, packet.duration, packet.time_base = time, next_time - time, time_base
            yield packet

    decoder = av.CodecContext.create(header.decoder, "r")
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.sample_rate, decoder.layout = header.rate, header.layout
    decoder.extradata = bytes.fromhex(header.extradata) or None
    for packet in packets(0, opening):  # as on opening the file, which seeds a codec's noise
        with suppress(av.FFmpegError):
            decoder.decode(packet)
    decoder.flush_buffers()
    wanted = list(packets(first - 1, last + 2))
    frames = decode_packets(wanted, decoder.decode, track.demuxer, track.start, clip.offset)
    return decoding_of(track, frames, clip.offset)


def _write(file: Path, span: Span) -> None:
    with ExitStack() as cleanup:
        header, table = _survey(span, cleanup), np.empty((4, 0), np.int64)
        line = json.dumps(header).encode()
        line = line.ljust(len(line) // 8 * 8 + 7) + b"\n"
        if header:
            rows = array("q", (n for row in _rows(span, zlib.crc32(line), cleanup) for n in row))
            table = np.frombuffer(rows, np.int64).reshape(-1, 4).T
    with writing_cached(file) as content:
        content.write(line + table.tobytes() if table.size else b"null\n")


def _survey(span: Span, cleanup: ExitStack) -> _Header | None:
    container = cleanup.enter_context(open_container(span.after(0)))
    demuxer = demuxer_of(container)
    if demuxer not in _DEMUXERS or (demuxer == "matroska" and _MATROSKA_CUES in span.at(0, 4096)):
        return None
    started = start_track(container, span, 0)
    codec = started.stream.codec_context
    if started.first_time is None or not codec.codec.canonical_name.startswith(_CODECS):
        return None
    extradata, time_base = (codec.extradata or b"").hex(), started.stream.time_base
    assert time_base
    return _Header(
        started.track,
        codec.name,
        extradata,
        codec.sample_rate,
        codec.layout.name,
        f"{time_base.numerator}/{time_base.denominator}",
        started.first_time,
    )


def _rows(span: Span, seed: int, cleanup: ExitStack) -> Iterator[tuple[int, int, int, int]]:
    """As far as the packets are in order, lie whole in the file, and need nothing beside them."""
    container = cleanup.enter_context(open_container(span.after(0)))
    stream, _ = default_track(container)
    for other in container.streams:  # a video's pictures need not be read
        other.discard = av.stream.Discard.default if other is stream else av.stream.Discard.all
    before, end = None, 0
    with suppress(*ERRORS):
        for packet in container.demux(stream):
            time, data, place = packet.pts, bytes(packet), max(packet.pos or 0, end)
            framing = span.at(place, len(data) + _MOST_FRAMING).find(data)
            if time is None or framing < 0 or not data:
                return
            if before is not None and (
                time < before
                or (packet.is_discard and time > 0)
                or packet.has_sidedata("new_extradata")
            ):
                return
            yield time, place + framing, len(data), _checksum(data, time, seed)
            before, end = time, place + framing + len(data)


def _checksum(data: bytes, time: int, seed: int) -> int:
    return zlib.crc32(data, seed) ^ time


@cache
def _remove_unused_once(section: Path) -> None:
    remove_unused(section)
