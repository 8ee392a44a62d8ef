"""Finds the samples in a WebSocket's binary messages, which not every client sends bare."""

import asyncio
import re
from collections.abc import AsyncIterator

import numpy as np

from deepspeech_pt.audio.decoders import is_bare_stream
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.inference.samples import has_file_header
from deepspeech_pt.serving.service import PcmFormat
from deepspeech_pt.transcription.live import plain_wav_header

_HEAD_BYTES = 8192  # several frames of any MP3, or a padded WAV header
_WAV_START = re.compile(rb"(?s)(?=RIFF....WAVE)")
_WAV_TAGS = re.compile(rb"\0?(LIST|id3 |ID3 |cue )")
_QUIETEST_FRAME_HEADER = 1000  # an MP3's or an AAC's, read as samples
_REMEDY = "Send 16-bit PCM, or upload the file to /v1/audio/transcriptions."


class AudioMessages:
    """Bare samples; a WAV file in pieces; or a WAV file in each message, as recorders send them."""

    def __init__(self, bare_rate: int) -> None:
        self._bare_rate = bare_rate
        self._head = bytearray()  # held back until it shows what it is
        self._format: PcmFormat | None = None

    async def samples(
        self, content: bytes, is_last: bool = False
    ) -> AsyncIterator[tuple[PcmFormat, bytes]]:
        """`is_last`: a result is wanted, so nothing may be held back."""
        if not self._format:
            self._head += content
            content = bytes(self._head)
            if header := plain_wav_header(content):
                self._format = PcmFormat(header.rate, header.channels)
            elif len(content) < (1 if is_last else _HEAD_BYTES):
                return
            elif await asyncio.to_thread(_is_file, content):
                raise InputError(f"These bytes are an audio file, not samples. {_REMEDY}")
            else:
                self._format = PcmFormat(self._bare_rate)
            self._head.clear()
        bare, *files = _WAV_START.split(content)
        yield self._format, bare
        for file in files:
            await asyncio.sleep(0)  # a message may hold thousands
            yield self._format, self._unwrapped(file)

    def _unwrapped(self, file: bytes) -> bytes:
        if not (header := plain_wav_header(file)):
            raise InputError(f"A WAV header is cut off, or its samples are not 16-bit. {_REMEDY}")
        if PcmFormat(header.rate, header.channels) != self._format:
            raise InputError("A WAV header changes the stream's rate or channels. Connect again.")
        end = header.start + header.size  # recorders often state too little, or nothing
        return file[header.start : end if _WAV_TAGS.match(file, end) else None]


def _is_file(head: bytes) -> bool:
    """Near silence is full of the bytes that start a frame, and FFmpeg now and then decodes it."""
    peak = np.abs(np.frombuffer(head, "<i2", len(head) // 2).astype(int)).max(initial=0)
    return has_file_header(head) or (peak > _QUIETEST_FRAME_HEADER and is_bare_stream(head))
