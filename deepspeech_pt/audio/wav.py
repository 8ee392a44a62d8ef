"""WAV, RF64 and RIFX, with the header habits of real recorders.

libsndfile reads a cut-off file without complaint and a streamed one as empty, so the header is read
here. Linear samples then need no decoder, which also makes this the quickest path.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import (
    BLOCK_VALUES,
    PLACEHOLDER_SIZE,
    AudioError,
    Sound,
    Span,
    cut_off,
    damaged,
)
from deepspeech_pt.base.arrays import Floats

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_TRAILING_CHUNK = re.compile(rb"LIST|id3 |ID3 |cue ")
_MAX_CHUNKS = 1000
_MAX_PADDING = 512  # bytes after the samples that may be a writer's litter rather than more audio


class WavLayout(NamedTuple):
    order: str  # "<" or ">"
    codec: int
    channels: int
    rate: int
    width: int  # bytes a sample, for linear codecs
    start: int
    size: int
    size_is_stated: bool

    @property
    def is_linear(self) -> bool:
        return self.width in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(self.codec, ())

    @property
    def is_mpeg(self) -> bool:
        return self.codec in (0x50, 0x55)


def is_wav(head: bytes) -> bool:
    return head[8:12] == b"WAVE" and head[:4] in (b"RIFF", b"RIFX", b"RF64", b"BW64")


def read_layout(span: Span) -> WavLayout:
    order = ">" if span.at(0, 4) == b"RIFX" else "<"
    chunks = _find_chunks(span, order)
    fmt = span.at(chunks[b"fmt "][0], min(chunks[b"fmt "][1], 26))
    if len(fmt) < 16:
        raise damaged("its WAV format chunk is too short")
    codec, channels, rate, _, frame_bytes, bits = struct.unpack_from(order + "HHIIHH", fmt)
    if codec == _EXTENSIBLE and len(fmt) == 26:
        (codec,) = struct.unpack_from(order + "H", fmt, 24)
    if not channels or not rate:
        raise damaged(f"its header says {channels} channels at {rate} Hz")
    width = (bits + 7) // 8
    if width == 3 and frame_bytes == 4 * channels:
        width = 4

    start, stated = chunks[b"data"]
    if stated == 0xFFFFFFFF and len(wide := span.at(chunks.get(b"ds64", (-9, 0))[0] + 8, 8)) == 8:
        stated = int.from_bytes(wide, "little")
    elif stated >= PLACEHOLDER_SIZE and span.size < PLACEHOLDER_SIZE:
        stated = 0
    size = _true_size(span, start, stated, max(width * channels, 1))
    return WavLayout(order, codec, channels, rate, width, start, size, size == stated)


def open_linear(span: Span, layout: WavLayout, offset: float) -> Sound:
    is_float = layout.codec == _FLOAT
    name = f"WAV {8 * layout.width}-bit{' float' if is_float else ''}"
    blocks = _linear_blocks(span, layout, round(offset * layout.rate))
    return Sound(name, layout.rate, layout.channels, blocks, is_float)


def _find_chunks(span: Span, order: str) -> dict[bytes, tuple[int, int]]:
    """Each chunk's start and stated size, as far as the format and the data."""
    chunks: dict[bytes, tuple[int, int]] = {}
    position = 12
    for _ in range(_MAX_CHUNKS):
        if len(header := span.at(position, 8)) < 8:
            break
        name, size = struct.unpack(order + "4sI", header)
        chunks.setdefault(name, (position + 8, size))
        if b"fmt " in chunks and b"data" in chunks:
            return chunks
        position += 8 + size
        if size % 2 and not _CHUNK_NAME.match(span.at(position, 4)):  # some omit the pad byte
            position += 1
    if struct.unpack(order + "I", span.at(4, 4))[0] + 8 > span.size:
        raise cut_off("it ends inside its header")
    raise damaged(f"it has no {'format' if b'data' in chunks else 'data'} chunk")


def _true_size(span: Span, start: int, stated: int, frame_bytes: int) -> int:
    present = span.size - start
    if stated > present:
        counts_header = stated in (span.size, span.size - 8)
        if counts_header or stated - present < frame_bytes:
            return present
        raise cut_off(f"it holds {present:,} of the {stated:,} bytes of audio that it announces")
    if stated == present or (stated and not _audio_follows(span, start + stated)):
        return stated
    return _end_of_samples(span, start) - start


def _audio_follows(span: Span, end: int) -> bool:
    """True when a recorder stopped before it had brought its header up to date."""
    following = span.at(end, _MAX_PADDING + 1)
    for skipped in (0, 1):
        name, size = following[skipped : skipped + 4], following[skipped + 4 : skipped + 8]
        if name == b"RIFF":
            raise AudioError("unreadable", "several WAV files are joined in one. Split them.")
        fits = min(int.from_bytes(size, "little"), int.from_bytes(size, "big")) < span.size
        if name.startswith((b"ID3", b"TAG", b"APET")) or (_CHUNK_NAME.match(name) and fits):
            return False
    return len(following) > _MAX_PADDING and any(span.at(end, 1 << 20).strip(b"\0"))


def _end_of_samples(span: Span, start: int) -> int:
    """The end of the file, less any chunks of tags that were appended to a stream."""
    tail_start = max(start, span.size - 4096)
    tail = span.at(tail_start, 4096)
    end = len(tail)
    for match in reversed(list(_TRAILING_CHUNK.finditer(tail))):
        size = int.from_bytes(tail[match.end() : match.end() + 4], "little")
        if end - (match.end() + 4 + size) in (0, 1):
            end = match.start()
    return tail_start + end


def _linear_blocks(span: Span, layout: WavLayout, first: int) -> Iterator[Floats]:
    frame_bytes = layout.width * layout.channels
    end = layout.start + layout.size - layout.size % frame_bytes
    step = BLOCK_VALUES // layout.channels * frame_bytes
    for position in range(layout.start + first * frame_bytes, end, step):
        wanted = min(step, end - position)
        if len(data := span.at(position, wanted)) < wanted:
            raise cut_off("it shrank while it was being read")
        yield _to_floats(data, layout).reshape(-1, layout.channels)


def _to_floats(data: bytes, layout: WavLayout) -> Floats:
    order, width = layout.order, layout.width
    if layout.codec == _FLOAT:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.frombuffer(data, f"{order}f{width}").astype(np.float32)
    if width == 1:
        values = (np.frombuffer(data, np.uint8) ^ 0x80).view(np.int8).astype(np.float32)
    elif width == 3:
        wide = np.zeros((len(data) // 3, 4), np.uint8)
        high_bytes = slice(1, 4) if order == "<" else slice(0, 3)
        wide[:, high_bytes] = np.frombuffer(data, np.uint8).reshape(-1, 3)
        values, width = wide.view(f"{order}i4").ravel().astype(np.float32), 4
    else:
        values = np.frombuffer(data, f"{order}i{width}").astype(np.float32)
    values *= 2.0 ** (1 - 8 * width)
    return values
