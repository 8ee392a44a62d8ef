"""Finds out from a container's structure whether all of it is there.

Decoders stop quietly at the end of a cut-off file, so each `check_` function raises in their place.
"""

import re
import struct
from typing import Literal

from deepspeech_pt.audio.clip import cut_off, damaged
from deepspeech_pt.audio.formats.source import PLACEHOLDER_SIZE, Span

_OGG_LAST_PAGE = 4
# Messengers and browsers leave the last Ogg page unmarked. These writers never do.
_CAREFUL_OGG_WRITERS = re.compile(rb"Lavf|Xiph|libsndfile|opusenc")
_MATROSKA_SEGMENT, _MATROSKA_CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"


def check_aiff(span: Span) -> None:
    position = 12
    while len(header := span.at(position, 8)) == 8:
        size = _integer(header[4:])
        if header[:4] == b"SSND":
            return _require(span, position + 8 + size) if size < 0x7F000000 else None  # SoX's
        position += 8 + size + size % 2
    raise cut_off("it ends before its samples")


def check_au(span: Span) -> None:
    start, size = _integer(span.at(4, 4)), _integer(span.at(8, 4))
    if size < PLACEHOLDER_SIZE:
        _require(span, start + size)


def check_caf(span: Span) -> None:
    position = 8
    while len(header := span.at(position, 12)) == 12 and header[4:] != b"\xff" * 8:
        position += 12 + _integer(header[4:])
        _require(span, position)


def check_wave64(span: Span) -> None:
    if (size := _integer(span.at(16, 8), "little")) < 1 << 62:
        _require(span, size - 7)  # the padding of the last chunk is optional


def check_sphere(span: Span) -> None:
    header = span.at(0, 4096).partition(b"end_head")[0]
    length = re.match(rb"NIST_1A\s+(\d{1,9})", header)
    if not length or b"shorten" in header:
        return
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -\w+ (\d{1,18})\s", header)}
    frame_bytes = fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
    _require(span, int(length[1]) + fields.get(b"sample_count", 0) * frame_bytes)


def check_mp4(span: Span) -> None:
    position, boxes = 0, []
    while len(header := span.at(position, 16)) >= 8 and header[4:8].isalnum():
        size = _integer(header[:4])
        size = _integer(header[8:]) if size == 1 else size or span.size - position
        boxes.append(header[4:8])
        position += max(size, 8)
        _require(span, position)
    if b"moov" not in boxes:
        raise cut_off("it lacks the index that a recorder writes when it stops")
    if boxes[-1] == b"moof":
        raise cut_off("its last fragment has no audio")


def check_matroska(span: Span) -> None:
    """A browser leaves the sizes of the segment and its clusters open, but not of their blocks."""
    position = 0
    while len(header := span.at(position, 12)) > 1:
        id_length = 9 - header[0].bit_length()
        if id_length > 4 or id_length >= len(header) or not header[id_length]:
            return
        size_length = 9 - header[id_length].bit_length()
        unknown = (1 << 7 * size_length) - 1
        size = _integer(header[id_length : id_length + size_length]) & unknown
        position += id_length + size_length
        if size != unknown or header[:4] not in (_MATROSKA_SEGMENT, _MATROSKA_CLUSTER):
            position += size
            _require(span, position)
            if header[:4] == _MATROSKA_SEGMENT and size:
                return


def check_ogg(span: Span) -> int:
    """Returns how many streams the file holds."""
    position, flags = 0, 0
    next_page: dict[int, int] = {}
    streams = 0
    while (page := span.at(position, 27 + 255)).startswith(b"OggS"):
        _require(span, position + 27)
        flags, _, serial, number, _, segments = struct.unpack_from("<BqIIIB", page, 5)
        if number == 0 or serial not in next_page:
            streams += 1
        elif number != next_page[serial] and next_page[serial] > 2:  # a capture joins mid-stream
            raise damaged(f"page {next_page[serial]} is missing")
        next_page[serial] = number + 1
        position += 27 + segments + sum(page[27 : 27 + segments])
        _require(span, position)
    if not flags & _OGG_LAST_PAGE:
        if len(page) >= 4:
            raise damaged(f"there is no Ogg page at byte {position:,}")
        if page or _CAREFUL_OGG_WRITERS.search(span.at(0, 1024)):
            raise cut_off("its last page is missing")
    return streams


def _require(span: Span, size: int) -> None:
    if size > span.size:
        raise cut_off(f"it holds {span.size:,} bytes where it announces at least {size:,}")


def _integer(data: bytes, order: Literal["big", "little"] = "big") -> int:
    return int.from_bytes(data, order)
