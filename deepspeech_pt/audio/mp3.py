"""MP3 through libsndfile, for the light install, which has no room for FFmpeg.

libsndfile stops at the length that it takes a file to have. That is too soon where the bit rate
varies with no Xing header, and in joined files. So it is shown a header that states a vast length.
"""

import io
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import soundfile

from deepspeech_pt.audio.clip import BLOCK_VALUES, AudioError, Clip, Decoding, Span, damaged
from deepspeech_pt.base.arrays import Floats

_MANY_FRAMES = b"\x0f\xff\xff\xff"
_SAMPLES_OF_TWO_FRAMES = 2304


def is_mp3(head: bytes) -> bool:
    return len(head) >= 64 and head[0] == 0xFF and head[1] & 0xE6 == 0xE2 and ~head[2] & 0x0C != 0


def decodes_as_frames(head: bytes) -> bool:
    with suppress(soundfile.SoundFileError):
        if is_mp3(head):
            with _Forward(_Endless(Span(io.BytesIO(head), 0, len(head)))) as file:
                return len(file.read(_SAMPLES_OF_TWO_FRAMES)) == _SAMPLES_OF_TWO_FRAMES
    return False


class _Endless(Span):
    def __init__(self, span: Span) -> None:
        head = span.at(0, 64)
        version, is_mono = head[1] >> 3 & 3, head[3] >= 0xC0  # 3 is MPEG-1, 2 MPEG-2, 0 MPEG-2.5
        tag = 4 + ((17 if is_mono else 32) if version == 3 else (9 if is_mono else 17))
        if head[tag : tag + 4] in (b"Xing", b"Info") and head[tag + 7] & 1:
            self._head, self._rest = head[: tag + 8] + _MANY_FRAMES, span.after(tag + 12)
        else:  # a frame is added, at the ninth bit rate: 128 kb/s in MPEG-1, or else 80
            rate = (44100, 48000, 32000)[head[2] >> 2 & 3] >> {3: 0, 2: 1}.get(version, 2)
            size = (144 * 128_000 if version == 3 else 72 * 80_000) // rate
            header = bytes([0xFF, head[1] | 1, 0x90 | head[2] & 0x0C, head[3]]).ljust(tag, b"\0")
            self._head = (header + b"Xing\0\0\0\x01" + _MANY_FRAMES).ljust(size, b"\0")
            self._rest = span
        self.size, self._position = len(self._head) + self._rest.size, 0

    def at(self, position: int, count: int) -> bytes:
        first = self._head[position : position + count]
        return first + self._rest.at(position + len(first) - len(self._head), count - len(first))


class _Forward(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Or soundfile would seek after each read, which resets the decoder."""
        return False


def open_mp3(span: Span, clip: Clip, cleanup: ExitStack) -> Decoding:
    try:
        file = cleanup.enter_context(_Forward(_Endless(span)))
    except soundfile.SoundFileError as error:
        raise damaged("its header cannot be read") from error

    def blocks() -> Iterator[Floats | AudioError]:
        skipped = round(clip.offset * file.samplerate)
        try:
            while len(block := file.read(BLOCK_VALUES // file.channels, "float32", always_2d=True)):
                yield block[max(skipped, 0) :]
                skipped -= len(block)
        except soundfile.SoundFileError:
            yield damaged("a part of it cannot be decoded")

    return Decoding("MP3", file.samplerate, file.channels, blocks(), set())
