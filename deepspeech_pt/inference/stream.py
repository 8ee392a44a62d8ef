"""`Stream`: recognition of audio that arrives in pieces, as in the `deepspeech` package."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import ModelError, checked_count
from deepspeech_pt.inference.recogniser import Metadata, Recogniser
from deepspeech_pt.inference.samples import Samples, channels_in, is_silent, mono_floats

# A call reads every weight however few its frames are, so small pieces wait for more, or for
# someone to ask for a result.
_FEWEST_FRAMES_PER_CALL = 16


class Stream:
    """Made by `Model.createStream`. One thread may feed it while another asks for results."""

    def __init__(self, recogniser: Recogniser, sample_rate: int, start: int = 0) -> None:
        self._lock = threading.Lock()
        self._channels: int | None = None
        self._search: _Search | None = _Search(recogniser, sample_rate, start)

    def feedAudioContent(self, audio_buffer: Samples) -> None:
        """Add int16 or float samples, or 16-bit PCM bytes."""
        with self._open() as search:
            self._channels = channels_in(audio_buffer) or self._channels
            search.feed(mono_floats(audio_buffer, self._channels))

    def intermediateDecode(self) -> str:
        """The text so far, up to the last frame whose right context has arrived."""
        return self.intermediateDecodeWithMetadata().transcripts[0].text

    def intermediateDecodeWithMetadata(self, num_results: int = 1) -> Metadata:
        with self._open() as search:
            return search.partial(checked_count("num_results", num_results), flush=False)

    def intermediateDecodeFlushBuffers(self) -> str:
        """The text if the audio ended here. Later results are not affected."""
        return self.intermediateDecodeWithMetadataFlushBuffers().transcripts[0].text

    def intermediateDecodeWithMetadataFlushBuffers(self, num_results: int = 1) -> Metadata:
        with self._open() as search:
            return search.partial(checked_count("num_results", num_results), flush=True)

    def finishStream(self) -> str:
        """The final text, equal to `Model.stt` of all the audio. This ends the stream."""
        return self.finishStreamWithMetadata().transcripts[0].text

    def finishStreamWithMetadata(self, num_results: int = 1) -> Metadata:
        with self._open() as search:
            n_best = checked_count("num_results", num_results)
            self._search = None
            return search.finish(n_best)

    def freeStream(self) -> None:
        """End the stream without a result."""
        with self._open():
            self._search = None

    @contextmanager
    def _open(self) -> Iterator["_Search"]:
        with self._lock:
            if self._search is None:
                raise ModelError("The stream has ended. Make another with createStream().")
            yield self._search


class _Search:
    def __init__(self, recogniser: Recogniser, sample_rate: int, start: int) -> None:
        self._recogniser, self._start = recogniser, start
        self._frames = recogniser.acoustic.stream()
        self._decoder = recogniser.decoder.stream()
        self._extremes: Floats = np.zeros(0, np.float32)  # the lowest and highest sample so far
        self._resampler = None
        if sample_rate != recogniser.sample_rate:
            from deepspeech_pt.audio.reading import Resampler

            self._resampler = Resampler(sample_rate, recogniser.sample_rate)

    def feed(self, samples: Floats) -> None:
        self._add(self._resampler.feed(samples) if self._resampler else samples)
        if self._frames.ready >= _FEWEST_FRAMES_PER_CALL:
            self._decoder.feed(self._frames.take())

    def partial(self, n_best: int, flush: bool) -> Metadata:
        if is_silent(self._extremes):
            return self._nothing()
        self._decoder.feed(self._frames.take())
        hypotheses = self._decoder.partial(n_best, self._frames.rest() if flush else None)
        return self._recogniser.metadata(hypotheses, self._start)

    def finish(self, n_best: int) -> Metadata:
        if self._resampler:
            self._add(self._resampler.finish())
        if is_silent(self._extremes):
            return self._nothing()
        self._decoder.feed(self._frames.rest())
        return self._recogniser.metadata(self._decoder.finish(n_best), self._start)

    def _add(self, samples: Floats) -> None:
        self._frames.feed(samples)
        if len(samples):
            seen = np.concatenate([self._extremes, samples])
            self._extremes = np.array([seen.min(), seen.max()])

    def _nothing(self) -> Metadata:
        return self._recogniser.metadata(self._recogniser.decoder.stream().finish(), self._start)
