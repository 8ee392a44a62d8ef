"""Transcribes 16-bit PCM from a pipe as it arrives, with partial results on standard error."""

import shutil
import signal
import sys
import threading
import wave
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader

import numpy as np

from deepspeech_pt.audio.clip import PLACEHOLDER_SIZE
from deepspeech_pt.audio.reading import Resampler
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.inference.pauses import ends_in_pause, split_at_pauses
from deepspeech_pt.inference.recogniser import Metadata, Recogniser
from deepspeech_pt.inference.samples import has_file_header
from deepspeech_pt.inference.settings import OutputSettings, PauseSettings
from deepspeech_pt.inference.stream import Stream
from deepspeech_pt.transcription.documents import new_document

_BLOCK_SECONDS = 0.16
_RECENT_SECONDS = 6  # in which a pause is looked for
_PARTIAL_CHARACTERS = 200  # the end of the text, in a log


def transcribe_live(
    recogniser: Recogniser, rate: int | None, output: OutputSettings, pauses: PauseSettings
) -> None:
    """Text is printed a line for each utterance, as it ends; other formats when the input does."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("--audio - reads 16-bit PCM from a pipe. Pipe a recorder into it.")
    assert isinstance(sys.stdin.buffer, BufferedReader)
    source = _Pcm(sys.stdin.buffer, rate or recogniser.sample_rate)
    blocks = source.blocks(recogniser.sample_rate)
    if recogniser.acoustic.streams:
        utterances = _streamed(recogniser, blocks, pauses, output.n_best)
    else:
        note("This model cannot stream, so there are no partial results.")
        segments = split_at_pauses(blocks, recogniser.sample_rate, pauses)
        utterances = (recogniser.recognise([segment], output.n_best)[0] for segment in segments)
    document = new_document(output)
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
    stream, start, heard = Stream(recogniser, rate), 0, 0
    recent = np.zeros(0, np.float32)
    for block in blocks:
        stream.feedAudioContent(block)
        display.show(stream.intermediateDecode())
        heard += len(block)
        recent = np.concatenate([recent, block])[-_RECENT_SECONDS * rate :]
        is_long = heard - start > pauses.split_above * rate
        if is_long and ends_in_pause(recent, rate, pauses.min_pause):
            display.show("")
            yield stream.finishStreamWithMetadata(n_best)
            stream, start, recent = Stream(recogniser, rate, heard), heard, recent[:0]
    display.show("")
    yield stream.finishStreamWithMetadata(n_best)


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


class _Pcm:
    """Raw little-endian mono samples; or WAV, which recorders write unless told otherwise."""

    def __init__(self, pipe: BufferedReader, rate: int) -> None:
        self._pipe, self._rate, self._channels = pipe, rate, 1
        self._bytes_left = sys.maxsize
        self._unread = pipe.read(12)
        self.seconds, self.is_stopped = 0.0, False
        if self._unread.startswith(b"RIFF"):
            self._read_wav_header()
        elif has_file_header(self._unread):
            raise InputError(
                "Standard input is an audio file, not raw 16-bit PCM. Give --audio its path."
            )

    def read(self, size: int) -> bytes:
        content, self._unread = self._unread[:size], self._unread[size:]
        return content + self._pipe.read(size - len(content))

    def blocks(self, rate: int) -> Iterator[Floats]:
        """Blocks are of one size whatever the pipe delivers, so that results can be repeated."""
        resampler, frame_size = Resampler(self._rate, rate), 2 * self._channels
        size = int(_BLOCK_SECONDS * self._rate) * frame_size
        while not self.is_stopped and (content := self.read(min(size, self._bytes_left))):
            self._bytes_left -= len(content)
            frames, extra = divmod(len(content), frame_size)
            if extra:
                warn("Standard input ends inside a sample. Is it 16-bit PCM?")
            pcm = np.frombuffer(content, "<i2", frames * self._channels)
            self.seconds += frames / self._rate
            yield resampler.feed(pcm.reshape(-1, self._channels).mean(1, np.float32) / 32768)
        yield resampler.finish()

    def _read_wav_header(self) -> None:
        # The outer size may be a placeholder too, which `wave` would take for the end of the file.
        self._unread = b"RIFF\xff\xff\xff\xff" + self._unread[8:]
        try:
            header = wave.Wave_read(self).getparams()  # type: ignore[arg-type]
        except (wave.Error, EOFError):
            header = None
        if not header or header.sampwidth != 2 or not 1000 <= header.framerate <= 768_000:
            raise InputError(
                "Standard input is a WAV file, but not of plain 16-bit PCM. Record with "
                "`-f S16_LE`, or give --audio the file's path."
            )
        self._rate, self._channels = header.framerate, header.nchannels
        size = header.nframes * 2 * header.nchannels
        if 0 < size < PLACEHOLDER_SIZE - 2 * header.nchannels:
            self._bytes_left = size


@contextmanager
def _ending_on_interrupt(source: _Pcm) -> Iterator[None]:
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
