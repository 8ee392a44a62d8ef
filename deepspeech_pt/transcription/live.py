"""Transcribes audio from a pipe as it arrives, with partial results on standard error."""

import io
import re
import shutil
import signal
import sys
import threading
import wave
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from deepspeech_pt.audio.clip import OVERSTATED_SECONDS, PLACEHOLDER_SIZE, Clip
from deepspeech_pt.audio.ffmpeg import is_bare_stream
from deepspeech_pt.audio.reading import Resampler, open_pipe, to_mono
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.inference.pauses import Segment, ends_in_pause, split_at_pauses
from deepspeech_pt.inference.recogniser import Metadata, Recogniser
from deepspeech_pt.inference.samples import has_file_header
from deepspeech_pt.inference.settings import OutputSettings, PauseSettings
from deepspeech_pt.inference.stream import Stream
from deepspeech_pt.transcription.documents import new_document

_BLOCK_SECONDS = 0.16
_RECENT_SECONDS = 6  # in which a pause is looked for
_PARTIAL_CHARACTERS = 200  # the end of the text, in a log
_HEAD_BYTES = 8192  # several frames of any MP3
_NEEDS_SEEKS = re.compile(rb"(?s)....(ftyp|moov|mdat|wide|free)|caff")  # its index may come last


def transcribe_live(
    recogniser: Recogniser, rate: int | None, output: OutputSettings, pauses: PauseSettings
) -> None:
    """Text is printed a line for each utterance, as it ends; other formats when the input does."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("--audio - reads from a pipe. Pipe a recorder or a file into it.")
    assert isinstance(sys.stdin.buffer, io.BufferedReader)
    source = _Pipe(sys.stdin.buffer, rate or recogniser.sample_rate)
    blocks = source.blocks(recogniser.sample_rate)
    if recogniser.acoustic.streams:
        utterances = _streamed(recogniser, blocks, pauses, output.n_best)
    else:
        note("This model cannot stream, so there are no partial results.")
        segments = _segments(blocks, recogniser.sample_rate, pauses)
        utterances = (recogniser.recognise([segment], output.n_best)[0] for segment in segments)
    document = new_document(output, pauses)
    with _ending_on_interrupt(source):
        for utterance in utterances:
            if output.format != "text":
                document.add(utterance)
            elif text := utterance.transcripts[0].text:
                print(text, flush=True)
    if output.format != "text":
        document.write(sys.stdout, source.seconds)


def _streamed(
    recogniser: Recogniser, blocks: Iterable[Floats], pauses: PauseSettings, n_best: int
) -> Iterator[Metadata]:
    rate, display = recogniser.sample_rate, _PartialDisplay()
    for start, utterance in _utterances(blocks, rate, pauses):
        stream = Stream(recogniser, rate, start)
        for block in utterance:
            stream.feedAudioContent(block)
            display.show(stream.intermediateDecode())
        display.show("")
        yield stream.finishStreamWithMetadata(n_best)


def _segments(blocks: Iterable[Floats], rate: int, pauses: PauseSettings) -> Iterator[Segment]:
    for start, utterance in _utterances(blocks, rate, pauses):
        for segment in split_at_pauses(utterance, rate, pauses):
            speech = segment.speech and (start + segment.speech[0], start + segment.speech[1])
            yield replace(segment, start=start + segment.start, speech=speech)


def _utterances(
    blocks: Iterable[Floats], rate: int, pauses: PauseSettings
) -> Iterator[tuple[int, Iterator[Floats]]]:
    """Each one's first sample and its blocks, which end at a pause. Read those before the next."""
    source, heard, has_ended = iter(blocks), 0, False

    def until_pause() -> Iterator[Floats]:
        nonlocal heard, has_ended
        start, recent = heard, np.zeros(0, np.float32)
        for block in source:
            heard += len(block)
            yield block
            recent = np.concatenate([recent, block])[-_RECENT_SECONDS * rate :]
            is_long = heard - start > pauses.split_above * rate
            if is_long and ends_in_pause(recent, rate, pauses.min_pause):
                return
        has_ended = True

    while not has_ended:
        yield heard, until_pause()


class _PartialDisplay:
    """One line that is rewritten on a terminal; a line for each change in a log."""

    def __init__(self) -> None:
        self._shown = ""

    def show(self, text: str) -> None:
        if text == self._shown:
            return
        self._shown = text
        text = "".join(filter(str.isprintable, text[-_PARTIAL_CHARACTERS:]))
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns // (1 if text.isascii() else 2) - 1
            print(f"\r\x1b[K{text[-width:]}", end="", file=sys.stderr, flush=True)
        elif text:
            print(f"Partial: {text}", file=sys.stderr, flush=True)


class _Pipe(io.RawIOBase):
    """Raw little-endian mono samples; WAV, which recorders write by default; or any other file."""

    def __init__(self, pipe: io.BufferedReader, raw_rate: int) -> None:
        self._pipe, self._raw_rate = pipe, raw_rate
        self._unread = pipe.read(_HEAD_BYTES)
        self.seconds, self.is_stopped = 0.0, False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content, self._unread = self._unread[:size], self._unread[size:]
        return b"" if self.is_stopped else content or self._pipe.read1(size)

    def blocks(self, rate: int) -> Iterator[Floats]:
        """Blocks are of one size whatever the pipe delivers, so that results can be repeated."""
        head = self._unread
        if header := self._plain_wav_header():
            blocks = self._pcm_blocks(rate, *header)
        elif has_file_header(head) or is_bare_stream(head):
            blocks = self._decoded_blocks(rate, is_live=not _NEEDS_SEEKS.match(head))
        else:
            blocks = self._pcm_blocks(rate, self._raw_rate, 1, 0)
        for block in blocks:
            self.seconds += len(block) / rate
            yield block

    def _plain_wav_header(self) -> tuple[int, int, int] | None:
        """Takes it from the input. Gives the rate, channels, and size or 0, if that is 16-bit."""
        # The outer size may be a placeholder too, which `wave` would take for the end of the file.
        head = io.BytesIO(self._unread[:4] + b"\xff" * 4 + self._unread[8:])
        with suppress(wave.Error, EOFError, RuntimeError), wave.open(head) as file:
            rate, channels = file.getframerate(), file.getnchannels()
            if file.getsampwidth() == 2 and 1000 <= rate <= 768_000:
                self._unread, size = self._unread[head.tell() :], 2 * channels * file.getnframes()
                return rate, channels, size if size < PLACEHOLDER_SIZE - 2 * channels else 0
        return None

    def _pcm_blocks(self, rate: int, own_rate: int, channels: int, size: int) -> Iterator[Floats]:
        resampler, frame_size, left = Resampler(own_rate, rate), 2 * channels, size or sys.maxsize
        while content := self._exactly(min(int(_BLOCK_SECONDS * own_rate) * frame_size, left)):
            left -= len(content)
            frames, extra = divmod(len(content), frame_size)
            if extra and not size:
                warn("Standard input ends inside a sample. Is it 16-bit PCM?")
            pcm = np.frombuffer(content, "<i2", frames * channels).reshape(-1, channels)
            yield resampler.feed(to_mono(pcm / np.float32(32768)))
        yield resampler.finish()
        missing = left / frame_size / own_rate if size and not self.is_stopped else 0
        if missing > OVERSTATED_SECONDS:
            warn(f"Standard input is cut off: it ends {missing:.2f} s before its header says.")

    def _exactly(self, size: int) -> bytes:
        content, self._unread = self._unread[:size], self._unread[size:]
        return b"" if self.is_stopped else content + self._pipe.read(size - len(content))

    def _decoded_blocks(self, rate: int, is_live: bool) -> Iterator[Floats]:
        size = int(_BLOCK_SECONDS * rate)
        with open_pipe(self, Clip("Standard input"), is_live) as sound:
            for block in sound.resampled(rate):
                yield from np.split(block, range(size, len(block), size))
        if not self.is_stopped:
            sound.warn()


@contextmanager
def _ending_on_interrupt(source: _Pipe) -> Iterator[None]:
    """Ctrl-C is how a recording is ended, so the first one finishes the transcript."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> None:
        source.is_stopped = True
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
