"""Transcribes audio from a pipe as it arrives, with partial results on standard error."""

import io
import json
import re
import shutil
import signal
import sys
import threading
import wave
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import OVERSTATED_SECONDS, Clip, is_placeholder
from deepspeech_pt.audio.decoders import is_bare_stream
from deepspeech_pt.audio.reading import Resampler, open_pipe, to_mono
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.decoding.keywords import typed_keywords
from deepspeech_pt.decoding.phrases import PhraseDecoder
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.keyword_stream import KeywordHit, KeywordStream
from deepspeech_pt.inference.pauses import split_at_pauses
from deepspeech_pt.inference.recogniser import Metadata, Recogniser, segment_of
from deepspeech_pt.inference.samples import has_file_header
from deepspeech_pt.inference.settings import PauseSettings, WakeSettings
from deepspeech_pt.inference.stream import OnlineStream
from deepspeech_pt.inference.transcript import Segment, Transcript
from deepspeech_pt.transcription.formats import WriteOptions, format_named
from deepspeech_pt.transcription.lines import lines_of
from deepspeech_pt.transcription.settings import OutputSettings
from deepspeech_pt.transcription.writing import rewriter_for, write_transcript

_BLOCK_SECONDS = 0.16
_PARTIAL_CHARACTERS = 200  # the end of the text, in a log
_HEAD_BYTES = 8192  # several frames of any MP3
_NEEDS_SEEKS = re.compile(rb"(?s)....(ftyp|moov|mdat|wide|free)|caff")  # its index may come last


def transcribe_live(
    recogniser: Recogniser, rate: int | None, output: OutputSettings, pauses: PauseSettings
) -> None:
    """Text and JSON lines are printed as each utterance ends; other formats when the input does."""
    rewrite = rewriter_for(recogniser.acoustic, output)
    source = _standard_input(rate or recogniser.sample_rate)
    blocks = source.blocks(recogniser.sample_rate)
    if pauses.split_above is None and _answers_at_each_pause(recogniser, output, source):
        pauses = replace(pauses, split_above=0)
    if not recogniser.acoustic.streams:
        note("This model cannot stream, so there are no partial results.")
    if output.format == "json" and not source.is_file:
        note("The JSON comes when the input ends. For each utterance, give --output_format jsonl.")
    format, options = format_named(output.format), WriteOptions(extended=output.extended)
    n_best = output.candidate_transcripts if format.has_alternatives else 1
    segments: list[Segment] = []
    with _ending_on_interrupt(source):
        for result in _utterances(recogniser, blocks, pauses, n_best):
            if format.has_lines:
                segments += lines_of(result, None, recogniser.sample_rate, pauses)
            elif not format.is_incremental:
                segments.append(segment_of(result))
            elif result.transcripts[0].text:
                # Each printed line is closed, since nothing can be added to it.
                write_transcript(Transcript(rewrite([segment_of(result)])), format, None, options)
    if not format.is_incremental:
        write_transcript(Transcript(rewrite(segments), source.seconds), format, None, options)


def listen_live(
    acoustic: AcousticModel, rate: int | None, wake: WakeSettings, as_json: bool
) -> None:
    """Prints a line for each keyword, as soon as it has been said."""
    own_rate = acoustic.description.features.sample_rate
    keywords = typed_keywords(wake.keywords, acoustic.description)
    stream = KeywordStream(acoustic, keywords, own_rate, wake.keyword_threshold)

    def show(hits: list[KeywordHit]) -> None:
        for hit in hits:
            fields = asdict(hit) | {"confidence": round(hit.confidence, 4)}
            print(json.dumps(fields) if as_json else " ".join(hit.text.split()), flush=True)

    with _ending_on_interrupt(source := _standard_input(rate or own_rate)):
        for block in source.blocks(own_rate):
            show(stream.feed(block))
    show(stream.finish())


def _standard_input(raw_rate: int) -> "_Pipe":
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("--audio - reads from a pipe. Pipe a recorder or a file into it.")
    assert isinstance(sys.stdin.buffer, io.BufferedReader)
    return _Pipe(sys.stdin.buffer, raw_rate)


def _answers_at_each_pause(recogniser: Recogniser, output: OutputSettings, source: "_Pipe") -> bool:
    """Where partial results are no stand-in for that, and someone may be waiting."""
    if output.format == "jsonl":
        return True
    has_partials = recogniser.acoustic.streams and not isinstance(recogniser.decoder, PhraseDecoder)
    return output.format == "text" and not has_partials and not source.is_file


def _utterances(
    recogniser: Recogniser, blocks: Iterable[Floats], pauses: PauseSettings, n_best: int
) -> Iterator[Metadata]:
    if pauses.longest_whole and not recogniser.acoustic.streams:  # just as a file on disk
        for segment in split_at_pauses(blocks, recogniser.sample_rate, pauses):
            yield recogniser.recognise([segment], n_best)[0]
        return
    online, display = OnlineStream(recogniser, recogniser.sample_rate, pauses), _PartialDisplay()
    for block in blocks:
        online.feed(block)
        if ended := online.take_ended(n_best):
            display.show("")
            yield from ended
        display.show(online.partial().transcripts[0].text)
    display.show("")
    yield from online.finish(n_best)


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


class WavHeader(NamedTuple):
    rate: int
    channels: int
    start: int  # of the samples, in bytes
    size: int  # 0 for a placeholder


def plain_wav_header(head: bytes) -> WavHeader | None:
    """If these bytes start a WAV of 16-bit samples."""
    # The outer size may be a placeholder too, which `wave` would take for the end of the file.
    content = io.BytesIO(head[:4] + b"\xff" * 4 + head[8:])
    with suppress(wave.Error, EOFError, RuntimeError), wave.open(content) as file:
        rate, channels = file.getframerate(), file.getnchannels()
        if file.getsampwidth() == 2 and 1000 <= rate <= 768_000:
            size = 2 * channels * file.getnframes()
            is_known = not is_placeholder(size)
            return WavHeader(rate, channels, content.tell(), size * is_known)
    return None


class _Pipe(io.RawIOBase):
    """Raw little-endian mono samples; WAV, which recorders write by default; or any other file."""

    def __init__(self, pipe: io.BufferedReader, raw_rate: int) -> None:
        self._pipe, self._raw_rate = pipe, raw_rate
        self._unread = head = pipe.read(_HEAD_BYTES)
        self._header = plain_wav_header(head)
        if self._header:
            self.is_file = bool(self._header.size)  # a recorder cannot know the size
        else:
            self.is_file = has_file_header(head) or is_bare_stream(head)
        self.seconds, self.is_stopped = 0.0, False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content, self._unread = self._unread[:size], self._unread[size:]
        return b"" if self.is_stopped else content or self._pipe.read1(size)

    def blocks(self, rate: int) -> Iterator[Floats]:
        """Blocks are of one size whatever the pipe delivers, so that results can be repeated."""
        if header := self._header:
            self._unread = self._unread[header.start :]
            blocks = self._pcm_blocks(rate, header.rate, header.channels, header.size)
        elif self.is_file:
            blocks = self._decoded_blocks(rate, is_live=not _NEEDS_SEEKS.match(self._unread))
        else:
            blocks = self._pcm_blocks(rate, self._raw_rate, 1, 0)
        for block in blocks:
            self.seconds += len(block) / rate
            yield block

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
