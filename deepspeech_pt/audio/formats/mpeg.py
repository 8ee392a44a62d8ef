"""MP3 and ADTS AAC: bare runs of frames, whose length only a walk over them can tell."""

import re

from deepspeech_pt.audio.clip import cut_off, damaged
from deepspeech_pt.audio.formats.source import Span

_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_KILOBITS = {  # by (is MPEG-1, layer)
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_SYNC = re.compile(rb"\xff(?=[\xe0-\xfd])")
_FRAME_COUNT = re.compile(
    rb"(?:(?:Xing|Info)\0\0\0[\1\3\5\7\x09\x0b\x0d\x0f]|VBRI.{10})(.{4})", re.S
)
_SEARCH_BYTES = 1 << 16


def id3_length(header: bytes) -> int:
    """The length of the ID3v2 tag that starts with these ten bytes, or 0."""
    if len(header) < 10 or not header.startswith(b"ID3"):
        return 0
    size = sum(
        (byte & 0x7F) << shift for byte, shift in zip(header[6:10], (21, 14, 7, 0), strict=True)
    )
    return size + (20 if header[5] & 0x10 else 10)


def is_adts(header: bytes) -> bool:
    return header[0] == 0xFF and header[1] & 0xF6 == 0xF0


def frame_length(header: bytes) -> int:
    """The length of the frame that starts with these six bytes, or 0 if none does."""
    if len(header) < 6 or header[0] != 0xFF or header[1] < 0xE0:
        return 0
    if is_adts(header):
        length = int.from_bytes(header[3:6]) >> 5 & 0x1FFF
        return length if length >= 7 else 0
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    bitrate, rate, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if version == 1 or layer not in (2, 3) or bitrate in (0, 15) or rate == 3:
        return 0
    factor = 72_000 if layer == 3 and version != 3 else 144_000
    return factor * _KILOBITS[version == 3, layer][bitrate - 1] // _RATES[version][rate] + padding


def find_frames(span: Span, start: int = 0) -> int | None:
    """Where a run of frames begins, soon after `start`. One header alone may be chance."""
    for match in _SYNC.finditer(span.at(start, _SEARCH_BYTES)):
        position = first = start + match.start()
        kind = span.at(first, 2)
        for _ in range(2 if first == 0 else 5):
            header = span.at(position, 6)
            if not (header.startswith(kind) and (length := frame_length(header))):
                break
            position += length
        else:
            return first
    return None


def check_frames(span: Span) -> None:
    position = frames = 0
    while header := span.at(position, 10):
        if length := frame_length(header):
            frames += 1
        elif len(header) < 6 and header[0] == 0xFF:
            length = 6
        elif header.startswith(b"TAG"):
            length = min(128, span.size - position)
        elif not (length := id3_length(header)):
            if not header.startswith(b"APETAGEX") and find_frames(span, position):
                raise damaged(f"frames are lost at byte {position:,}")
            break
        position += length
    if position > span.size:
        raise cut_off("it ends inside a frame")
    if (stated := _FRAME_COUNT.search(span.at(0, 64))) and frames < int.from_bytes(stated[1]):
        raise cut_off(f"it holds {frames:,} of its {int.from_bytes(stated[1]):,} frames")
