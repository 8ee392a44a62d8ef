"""Gives a file to a decoder, and notices missing parts that the decoder would pass over.

libsndfile is asked first, then FFmpeg; each is imported when needed. libsndfile reads a cut-off WAV
without complaint and a streamed one as empty, so that header is read here. Linear samples then need
no decoder, which also makes this the quickest path.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import (
    BLOCK_VALUES,
    FAR_OFFSET,
    OVERSTATED_SECONDS,
    AudioError,
    Clip,
    Decoding,
    Span,
    cut_off,
    damaged,
    is_placeholder,
)
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.installed import how_to_install, is_installed

_PCM, _FLOAT, _MP2, _MP3, _EXTENSIBLE = 1, 3, 0x50, 0x55, 0xFFFE
_MOST_CHANNELS = 1024  # as in libsndfile. Mixing compares every pair
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_TRAILING_CHUNK = re.compile(rb"LIST|id3 |ID3 |cue ")
_MAX_CHUNKS = 1000
_MAX_PADDING = 512  # bytes after the samples that may be a writer's litter rather than more audio
_UNKNOWN_LENGTH = 1 << 62
# libsndfile notes in its log when a header announces more than there is.
_LOGGED_SIZE = re.compile(r"(?:SSND|Data Size|riff) *: (-?\d+) \(should be (\d+)\)")
# Messengers and browsers leave the last Ogg page unmarked. These writers never do.
_CAREFUL_OGG_WRITERS = re.compile(rb"Lavf|Xiph|libsndfile|opusenc")
_OGG_LAST_PAGE = 4
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_NOT_AUDIO = {
    rb"\s*<": "a web page or XML, as a failed download leaves",
    rb"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    rb"PK\x03\x04|\x1f\x8b": "a compressed archive",
    rb"\0\x05\x16\x07": "a macOS resource fork",
    rb"#EXTM3U|ffconcat|\[playlist|\w+://": "a playlist or link, which is never followed",
}


def decode(clip: Clip, span: Span, cleanup: ExitStack) -> Decoding:
    """From the clip's offset to the end of `span`, which holds its file."""
    if not span.size:
        raise AudioError("unreadable", "the file is empty (0 bytes). Copy or record it again.")
    if clip.member and clip.member.raw_opus:
        from deepspeech_pt.audio.ffmpeg import open_raw_opus

        return open_raw_opus(span)
    while (head := span.at(0, 64)).startswith(b"ID3") and len(head) >= 10:
        size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[9:5:-1]))
        span = span.after(size + (20 if head[5] & 0x10 else 10))
    if not head:
        raise cut_off("nothing follows its ID3 tag")
    if head[8:12] == b"WAVE" and head[:4] in (b"RIFF", b"RIFX", b"RF64", b"BW64"):
        return _open_wav(span, clip, cleanup)
    fault, suits_sndfile = None, head[0] != 0xFF  # it only guesses the length of an MP3
    if head.startswith(b"OggS") and not clip.is_segment:  # a segment must not pay for the rest
        try:
            suits_sndfile = _count_ogg_streams(span) == 1  # it would stop after the first
        except AudioError as error:
            fault, suits_sndfile = error, False
    elif head.startswith(b"caff"):
        fault = _caf_fault(span)
    decoding = _open_with_sndfile(span, clip, cleanup) if suits_sndfile else None
    decoding = decoding or _open_with_ffmpeg(span, clip, cleanup, fault)
    return decoding._replace(blocks=chain(decoding.blocks, [fault])) if fault else decoding


def is_bare_stream(head: bytes) -> bool:
    """Whether bytes with no signature are MP3 or the like. Raw samples may only look so."""
    if is_installed("av"):
        from deepspeech_pt.audio.ffmpeg import decodes_as_frames
    else:
        from deepspeech_pt.audio.mp3 import decodes_as_frames
    return decodes_as_frames(head)


def _open_with_ffmpeg(
    span: Span, clip: Clip, cleanup: ExitStack, fault: AudioError | None = None
) -> Decoding:
    head = span.at(0, 64)
    for signature, content in _NOT_AUDIO.items():
        if re.match(signature, head):
            raise AudioError("unreadable", f"this is not audio but {content}.")
    if not is_installed("av"):
        from deepspeech_pt.audio.mp3 import is_mp3, open_mp3

        if is_mp3(head):
            return open_mp3(span, clip, cleanup)
        raise fault or AudioError("unreadable", f"it is damaged, or {how_to_install('av')}")
    from deepspeech_pt.audio.ffmpeg import open_with_ffmpeg
    from deepspeech_pt.audio.packets import open_segment

    if decoding := open_segment(span, clip) or open_with_ffmpeg(
        span.after(0), clip.offset, cleanup
    ):
        return decoding
    if head[4:8] == b"ftyp":
        raise cut_off("it lacks the index that a recorder writes when it stops")
    raise fault or AudioError(
        "unreadable",
        "this is no known audio format, or its header is damaged: it starts with "
        f"{repr(head[:12])[1:]}. Convert it to WAV or FLAC.",
    )


def _open_with_sndfile(span: Span, clip: Clip, cleanup: ExitStack) -> Decoding | None:
    """None if libsndfile cannot open it, cannot be trusted to find its end, or would be slow."""
    import soundfile

    try:
        file = cleanup.enter_context(soundfile.SoundFile(span.after(0)))
    except soundfile.SoundFileError:
        return None
    has_better = file.format in ("CAF", "NIST") or file.subtype == "OPUS"
    is_unsure = file.format == "MP3" or (has_better and is_installed("av"))
    is_far = clip.offset > FAR_OFFSET and clip.duration is not None
    is_slow = is_far and (file.format, file.subtype) == ("WAV", "GSM610")  # it cannot seek there
    if is_unsure or is_slow or not 0 < file.frames < _UNKNOWN_LENGTH:
        return None
    name = file.format if file.format == "FLAC" else f"{file.format} {file.subtype}"
    blocks = _sndfile_blocks(file, span, clip, cleanup)
    seconds = file.frames / file.samplerate
    decoding = Decoding(name, file.samplerate, file.channels, blocks, set(), stated_seconds=seconds)
    for stated, found in (map(int, sizes) for sizes in _LOGGED_SIZE.findall(file.extra_info)):
        stated += 1 << 32 if stated < 0 else 0  # it prints some as signed numbers
        if found + 8 < stated and not is_placeholder(stated):
            return _with_shortfall(decoding, found, stated, found * file.samplerate / file.frames)
    return decoding


def _sndfile_blocks(
    file: Any, span: Span, clip: Clip, cleanup: ExitStack
) -> Iterator[Floats | AudioError]:
    first, position = min(round(clip.offset * file.samplerate), file.frames), 0
    with suppress(RuntimeError):  # soundfile's errors
        if first and file.seekable():
            position = file.seek(first)
        while len(block := file.read(BLOCK_VALUES // file.channels, "float32", always_2d=True)):
            yield block[max(first - position, 0) :]
            position += len(block)
    if position < file.frames:  # it stops at damage, where FFmpeg names it and goes on
        rest = clip._replace(offset=max(position, first) / file.samplerate, duration=None)
        yield from _open_with_ffmpeg(span, rest, cleanup).blocks


def _with_shortfall(decoding: Decoding, found: int, stated: int, byte_rate: float) -> Decoding:
    """For a file that holds fewer bytes of audio than its header states."""
    if stated - found <= min(OVERSTATED_SECONDS * byte_rate, stated / 5):
        decoding.remarks.add(
            f"The header announces up to {OVERSTATED_SECONDS} s more than the file holds, as some "
            "recorders' do. What is there is used."
        )
        return decoding
    fault = cut_off(f"it holds {found:,} of the {stated:,} bytes of audio that it announces")
    return decoding._replace(blocks=chain(decoding.blocks, [fault]))


def _count_ogg_streams(span: Span) -> int:
    """Raises if a page is missing or damaged, which would look like a pause in the recording."""
    position = flags = streams = 0
    next_page: dict[int, int] = {}
    while (header := span.at(position, 27 + 255)).startswith(b"OggS") and len(header) >= 27:
        flags, _, serial, number, checksum, segments = struct.unpack_from("<BqII4sB", header, 5)
        page = span.at(position, size := 27 + segments + sum(header[27 : 27 + segments]))
        if len(page) < size:
            raise cut_off("it ends inside a page")
        if checksum != _ogg_checksum(page):
            raise damaged(f"page {number} fails its checksum")
        if number == 0 or serial not in next_page:
            streams += 1
        elif number != next_page[serial] and next_page[serial] > 2:  # a capture joins mid-stream
            raise damaged(f"page {next_page[serial]} is missing")
        next_page[serial] = number + 1
        position += size
    if not flags & _OGG_LAST_PAGE:
        if len(header) >= 27:
            raise damaged(f"there is no Ogg page at byte {position:,}")
        if header or _CAREFUL_OGG_WRITERS.search(span.at(0, 1024)):
            raise cut_off("its last page is missing")
    return streams


def _ogg_checksum(page: bytes) -> bytes:
    """zlib's CRC, but with the bits in the other order and not inverted."""
    content = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
    return (zlib.crc32(content, 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4).translate(_REVERSED_BITS)


def _caf_fault(span: Span) -> AudioError | None:
    position = 8
    while len(header := span.at(position, 12)) == 12 and header[4:] != b"\xff" * 8:
        position += 12 + int.from_bytes(header[4:])
    if position > span.size:
        return cut_off(f"it holds {span.size:,} of the {position:,} bytes that it announces")
    return None


class _WavLayout(NamedTuple):
    order: str  # "<" or ">"
    codec: int
    channels: int
    rate: int
    width: int  # bytes a sample, for linear codecs
    start: int
    size: int
    stated_size: int  # 0 for a placeholder
    byte_rate: int

    @property
    def is_linear(self) -> bool:
        return self.width in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(self.codec, ())


def _open_wav(span: Span, clip: Clip, cleanup: ExitStack) -> Decoding:
    layout, decoding = _read_layout(span), None
    byte_rate = layout.byte_rate
    if layout.is_linear:
        is_float, byte_rate = layout.codec == _FLOAT, layout.rate * layout.channels * layout.width
        name = f"WAV {8 * layout.width}-bit{' float' if is_float else ''}"
        blocks = _linear_blocks(span, layout, round(clip.offset * layout.rate))
        decoding = Decoding(name, layout.rate, layout.channels, blocks, set(), is_float)
    elif layout.size <= layout.stated_size and layout.codec not in (_MP2, _MP3):
        decoding = _open_with_sndfile(span, clip, cleanup)
    decoding = decoding or _open_with_ffmpeg(span, clip, cleanup)
    is_short = layout.stated_size - layout.size >= max(layout.width * layout.channels, 1)
    if is_short and layout.stated_size not in (span.size, span.size - 8):  # some count the header
        return _with_shortfall(decoding, layout.size, layout.stated_size, byte_rate)
    return decoding


def _read_layout(span: Span) -> _WavLayout:
    order = ">" if span.at(0, 4) == b"RIFX" else "<"
    chunks = _find_chunks(span, order)
    fmt = span.at(chunks[b"fmt "][0], min(chunks[b"fmt "][1], 26))
    if len(fmt) < 16:
        raise damaged("its WAV format chunk is too short")
    codec, channels, rate, byte_rate, frame_bytes, bits = struct.unpack_from(order + "HHIIHH", fmt)
    if codec == _EXTENSIBLE and len(fmt) == 26:
        (codec,) = struct.unpack_from(order + "H", fmt, 24)
    if not 0 < channels <= _MOST_CHANNELS or not rate:
        raise damaged(f"its header says {channels} channels at {rate} Hz")
    width = (bits + 7) // 8
    if width == 3 and frame_bytes == 4 * channels:
        width = 4

    start, stated = chunks[b"data"]
    if stated == 0xFFFFFFFF and len(wide := span.at(chunks.get(b"ds64", (-9, 0))[0] + 8, 8)) == 8:
        stated = int.from_bytes(wide, "little")
    elif is_placeholder(stated) and (stated <= 1 << 31 or start + stated > span.size):
        stated = 0
    size = min(stated, span.size - start)
    if start + size < span.size and (not stated or _audio_follows(span, start + stated)):
        size = _end_of_samples(span, start) - start
    return _WavLayout(order, codec, channels, rate, width, start, size, stated, byte_rate)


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


def _linear_blocks(span: Span, layout: _WavLayout, first: int) -> Iterator[Floats]:
    frame_bytes = layout.width * layout.channels
    end = layout.start + layout.size - layout.size % frame_bytes
    step = BLOCK_VALUES // layout.channels * frame_bytes
    for position in range(layout.start + first * frame_bytes, end, step):
        wanted = min(step, end - position)
        if len(data := span.at(position, wanted)) < wanted:
            raise cut_off("it shrank while it was being read")
        yield _to_floats(data, layout).reshape(-1, layout.channels)


def _to_floats(data: bytes, layout: _WavLayout) -> Floats:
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
