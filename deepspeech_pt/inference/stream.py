"""Recognition of audio that arrives in pieces.

An `OnlineStream` does it for `ds-transcribe`, the server and the `deepspeech` package's `Stream`.
"""

import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import ModelError, checked_count
from deepspeech_pt.inference.acoustic import FrameStream
from deepspeech_pt.inference.keyword_stream import KeywordHit, KeywordStream
from deepspeech_pt.inference.pauses import Endpointer, Piece, SpeechSegment, split_at_pauses
from deepspeech_pt.inference.recogniser import CandidateTranscript, Metadata, Recogniser
from deepspeech_pt.inference.samples import Samples, channels_in, is_silent, mono_floats
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.inference.vad_filter import VadFilter

# A call reads every weight however few its frames are, so small pieces wait for more, or for
# someone to ask for a result.
_FEWEST_FRAMES_PER_CALL = 16
_NO_SAMPLES: Floats = np.zeros(0, np.float32)


class Stream:
    """Made by `Model.createStream`. One thread may feed it while another asks for results."""

    def __init__(self, online: "OnlineStream", keywords: KeywordStream | None = None) -> None:
        self._lock = threading.Lock()
        self._channels: int | None = None
        self._online: OnlineStream | None = online
        self._utterances: list[CandidateTranscript] = []
        self._keywords, self._hits = keywords, list[KeywordHit]()

    def feedAudioContent(self, audio_buffer: Samples) -> None:
        """Add int16 or float samples, or 16-bit PCM bytes."""
        with self._open() as online:
            self._channels = channels_in(audio_buffer) or self._channels
            online.feed(samples := mono_floats(audio_buffer, self._channels))
            self._hits += self._keywords.feed(samples) if self._keywords else []
            ended = (utterance.transcripts[0] for utterance in online.take_ended())
            self._utterances += [best for best in ended if best.text]
            advance([online], fewest_frames=_FEWEST_FRAMES_PER_CALL)

    def takeUtterances(self) -> list[CandidateTranscript]:
        """With `min_pause`: those that a pause has ended since the last call.

        The other methods then give only what came after them. This one outlasts the stream.
        """
        with self._lock:
            taken, self._utterances = self._utterances, []
            return taken

    def takeKeywords(self) -> list[KeywordHit]:
        """With `keywords`: those that were heard since the last call. It outlasts the stream."""
        with self._lock:
            taken, self._hits = self._hits, []
            return taken

    def intermediateDecode(self) -> str:
        """The text so far, up to the last frame whose right context has arrived."""
        return self.intermediateDecodeWithMetadata().transcripts[0].text

    def intermediateDecodeWithMetadata(self, num_results: int = 1) -> Metadata:
        with self._open() as online:
            return online.partial(checked_count("num_results", num_results), flush=False)

    def intermediateDecodeFlushBuffers(self) -> str:
        """The text if the audio ended here. Later results are not affected."""
        return self.intermediateDecodeWithMetadataFlushBuffers().transcripts[0].text

    def intermediateDecodeWithMetadataFlushBuffers(self, num_results: int = 1) -> Metadata:
        with self._open() as online:
            return online.partial(checked_count("num_results", num_results), flush=True)

    def finishStream(self) -> str:
        """The final text, equal to `Model.stt` of all the audio. This ends the stream."""
        return self.finishStreamWithMetadata().transcripts[0].text

    def finishStreamWithMetadata(self, num_results: int = 1) -> Metadata:
        with self._open() as online:
            n_best = checked_count("num_results", num_results)
            self._online = None
            self._hits += self._keywords.finish() if self._keywords else []
            *_, last = online.nothing(), *online.finish(n_best)
            return last

    def freeStream(self) -> None:
        """End the stream without a result."""
        with self._open():
            self._online = None

    @contextmanager
    def _open(self) -> Iterator["OnlineStream"]:
        with self._lock:
            if self._online is None:
                raise ModelError("The stream has ended. Make another with createStream().")
            yield self._online


class OnlineStream:
    """Live audio, an utterance at a time; without `pauses`, as one. For one thread at a time.

    Feeding is cheap. The network runs when a result is asked for, or earlier in `advance`.
    """

    def __init__(
        self, recogniser: Recogniser, sample_rate: int, pauses: PauseSettings | None, start: int = 0
    ) -> None:
        """Times count from `start`, in samples at the model's rate."""
        self._recogniser, self._pauses, self._start = recogniser, pauses, start
        streams = recogniser.acoustic.streams
        self._endpointer = pauses and Endpointer(recogniser.sample_rate, pauses, streams)
        self._ended: list[_Streamed | _Whole] = []
        self._current = None if pauses else self._new_utterance(0)
        self._resampler = None
        if sample_rate != recogniser.sample_rate:
            from deepspeech_pt.audio.reading import Resampler

            self._resampler = Resampler(sample_rate, recogniser.sample_rate)

    def feed(self, samples: Floats) -> None:
        samples = self._resampler.feed(samples) if self._resampler else samples
        if not self._endpointer:
            self._add(Piece(samples, 0, False))
            return
        for piece in self._endpointer.feed(samples):
            self._add(piece)

    @property
    def is_due(self) -> bool:
        """Whether its results can have changed, but for a flushed one."""
        is_ready = isinstance(self._current, _Streamed) and self._current.frames.ready
        return bool(self._ended or is_ready)

    def take_ended(self, n_best: int = 1) -> list[Metadata]:
        """The utterances that have ended since the last call."""
        ended, self._ended = self._ended, []
        return [result for utterance in ended for result in utterance.finish(n_best)]

    def partial(self, n_best: int = 1, flush: bool = False) -> Metadata:
        """Of the utterance in progress; with `flush`, as if it ended here."""
        return (self._current and self._current.partial(n_best, flush)) or self.nothing()

    def finish(self, n_best: int = 1) -> list[Metadata]:
        """All that has not been taken. Nothing may be fed afterwards."""
        last = self._endpointer.finish() if self._endpointer else Piece(_NO_SAMPLES, 0, True)
        if last:
            rest = self._resampler.finish() if self._resampler else _NO_SAMPLES
            self._add(last._replace(samples=np.concatenate([last.samples, rest])))
        return self.take_ended(n_best)

    def nothing(self) -> Metadata:
        return self._recogniser.metadata(self._recogniser.decoder.stream().finish(), self._start)

    def _add(self, piece: Piece) -> None:
        self._current = self._current or self._new_utterance(piece.start)
        self._current.add(piece.samples)
        if piece.is_last:
            self._ended.append(self._current)
            self._current = None

    def _new_utterance(self, start: int) -> "_Streamed | _Whole":
        if self._pauses and not self._recogniser.acoustic.streams:
            return _Whole(self._recogniser, self._start + start, self._pauses)
        is_tight = bool(self._pauses and not self._pauses.longest_whole)
        return _Streamed(self._recogniser, self._start + start, is_tight)


def advance(
    streams: Iterable[OnlineStream], flushed: Container[OnlineStream] = (), fewest_frames: int = 1
) -> None:
    """Runs the network for streams of one model as a batch, so that their results cost little.

    `flushed` are those of them whose `partial` will be asked to flush.
    """
    ending: list[_Streamed] = []
    running: list[_Streamed] = []
    for online in streams:
        for utterance in (*online._ended, online._current):
            if not isinstance(utterance, _Streamed):
                continue
            if utterance.frames.ready >= fewest_frames:
                running.append(utterance)
            if utterance is not online._current or online in flushed:
                ending.append(utterance)
    taken = FrameStream.take_together([utterance.frames for utterance in running])
    for utterance, log_probs in zip(running, taken, strict=True):
        utterance.take(log_probs)
    rests = FrameStream.rest_together([utterance.frames for utterance in ending])
    for utterance, log_probs in zip(ending, rests, strict=True):
        utterance.rest = log_probs


class _Streamed:
    """An utterance for a network that streams. A tight one has no long silence at either end."""

    def __init__(self, recogniser: Recogniser, start: int, is_tight: bool) -> None:
        self._recogniser, self._start, self._is_tight = recogniser, start, is_tight
        self.frames = recogniser.acoustic.stream()
        self.rest: Floats | None = None  # of `frames`, where a batch has run it already
        self._decoder = recogniser.decoder.stream()
        self._filter = VadFilter(recogniser.acoustic.description)
        self._extremes = _NO_SAMPLES  # the lowest and highest sample so far
        self._length = 0

    def add(self, samples: Floats) -> None:
        self.frames.feed(samples)
        self._filter.add(samples)
        self.rest = None
        self._length += len(samples)
        if is_silent(self._extremes) and len(samples):
            seen = np.concatenate([self._extremes, samples])
            self._extremes = np.array([seen.min(), seen.max()])

    def take(self, log_probs: Floats) -> None:
        self._decoder.feed(self._filter.take(log_probs))
        self.rest = None

    def partial(self, n_best: int, flush: bool) -> Metadata | None:
        if is_silent(self._extremes) or (flush and self._filter.is_steady()):
            return None
        if self.frames.ready:
            self.take(self.frames.take())
        hypotheses = self._decoder.partial(n_best, self._rest() if flush else None)
        return self._recogniser.metadata(hypotheses, self._start)

    def finish(self, n_best: int) -> list[Metadata]:
        if is_silent(self._extremes) or self._filter.is_steady():
            return []
        self._decoder.feed(self._rest())
        length = self._length if self._is_tight else None
        return [self._recogniser.metadata(self._decoder.finish(n_best), self._start, None, length)]

    def _rest(self) -> Floats:
        return self._filter.rest(self.frames.rest() if self.rest is None else self.rest)


class _Whole:
    """An utterance for a network that must hear all of it at once."""

    def __init__(self, recogniser: Recogniser, start: int, pauses: PauseSettings) -> None:
        self._recogniser, self._start, self._pauses = recogniser, start, pauses
        self._parts: list[Floats] = []

    def add(self, samples: Floats) -> None:
        self._parts.append(samples.copy())  # a view would keep the endpointer's buffer alive

    def partial(self, n_best: int, flush: bool) -> Metadata | None:
        return self._recognise(self._segment(), n_best) if flush else None

    def finish(self, n_best: int) -> list[Metadata]:
        segments: Iterable[SpeechSegment] = [self._segment()]
        if self._pauses.longest_whole:  # then it may hold several, as a file does
            is_rest = bool(self._start)  # of audio that has proved too long to be taken whole
            pauses = replace(self._pauses, split_above=0) if is_rest else self._pauses
            segments = split_at_pauses(self._parts, self._recogniser.sample_rate, pauses)
        return [self._recognise(segment, n_best) for segment in segments]

    def _segment(self) -> SpeechSegment:
        return SpeechSegment(np.concatenate(self._parts))

    def _recognise(self, segment: SpeechSegment, n_best: int) -> Metadata:
        start, speech = self._start, segment.speech
        speech = speech and (start + speech[0], start + speech[1])
        moved = replace(segment, start=start + segment.start, speech=speech)
        return self._recogniser.recognise([moved], n_best)[0]
