"""What the protocols share: the limits, and the threads that do the recognising.

The event loop moves bytes, and takes live audio as far as its features: handing each message to a
thread would cost more than that does. One thread runs the network and the search for all live
streams as a batch. Others take uploads, a segment at a time and in turns. Every refusal is an
`HTTPException` or an `InputError`, which each protocol puts into its own form.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import anyio
import numpy as np
from starlette.exceptions import HTTPException

from deepspeech_pt.audio.reading import resampled_length, to_mono
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.decoder import Decoder, normalised_boosts
from deepspeech_pt.decoding.hot_words import DEFAULT_BOOST
from deepspeech_pt.decoding.keywords import typed_keywords
from deepspeech_pt.inference.recogniser import Recogniser, segment_of
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.inference.stream import OnlineStream, advance
from deepspeech_pt.inference.transcript import Segment
from deepspeech_pt.serving.settings import ServerSettings

T = TypeVar("T")

LARGEST_MESSAGE = 4 << 20  # bytes, on a WebSocket or in a Wyoming event
LONGEST_LISTS = 100_000  # characters, in a request's phrases and hot words
_MOST_CHANNELS = 8

# In seconds.
_LEAST_AUDIO, _MOST_AUDIO = 0.1, 1  # of one stream in a batch
_GATHERING = 0.025  # that a batch waits for the streams that it lacks
_LONG_CHUNK = 0.25  # beyond this, partial results include the chunk that is not yet whole
_MOST_FOR_FLUSHING = 0.04  # but not if a step of every stream would then take longer
_FADING = 0.999  # of that estimate, with each batch that cannot renew it


class Service:
    def __init__(
        self, recogniser: Recogniser, name: str, settings: ServerSettings, workers: int
    ) -> None:
        """`workers` is the number of threads for uploads."""
        self.recogniser, self.name, self.settings = recogniser, name, settings
        self.languages = list(settings.language or filter(None, [recogniser.acoustic.language]))
        typed, model = settings.wake.keywords, recogniser.acoustic.description
        self.keywords = typed_keywords(typed, model) if typed else []
        self.connections = 0
        self.batcher = _Batcher(recogniser, workers)
        self._uploads, self._checks = anyio.CapacityLimiter(workers), anyio.CapacityLimiter(workers)
        self._stop_at = math.inf  # on the loop's clock
        self._stream_waits: set[asyncio.Timeout] = set()

    @property
    def is_stopping(self) -> bool:
        return self._stop_at < math.inf

    def stop(self) -> None:
        """Admit no one else, and give the streams their last seconds."""
        self._stop_at = asyncio.get_running_loop().time() + self.settings.limits.shutdown_seconds
        for wait in self._stream_waits:
            if not wait.expired():
                wait.reschedule(min(wait.when() or math.inf, self._stop_at))

    @contextmanager
    def admitted(self) -> Iterator[None]:
        most = self.settings.limits.max_connections
        if self.is_stopping:
            raise _stopping()
        if self.connections >= most:
            message = f"The server is at its --max_connections of {most}. Try again shortly."
            raise HTTPException(503, message, {"Retry-After": "1"})
        self.connections += 1
        try:
            yield
        finally:
            self.connections -= 1

    @asynccontextmanager
    async def awaiting_client(self) -> AsyncIterator[None]:
        """Around each read of a stream."""
        await asyncio.sleep(0)  # or a full buffer would be read with no break for other clients
        clock, idle = asyncio.get_running_loop().time, self.settings.limits.idle_seconds
        if clock() >= self._stop_at:
            raise _stopping()
        wait = asyncio.timeout_at(min(clock() + idle, self._stop_at))
        try:
            async with wait:
                self._stream_waits.add(wait)
                yield
        except TimeoutError:
            raise _stopping() if self.is_stopping else self.stalled() from None
        finally:
            self._stream_waits.discard(wait)

    def stalled(self) -> HTTPException:
        idle = self.settings.limits.idle_seconds
        return HTTPException(408, f"The client stalled for the --idle_seconds of {idle:g}.")

    def check_duration(self, seconds: float) -> None:
        if seconds > 60 * (most := self.settings.limits.max_audio_minutes):
            message = f"The audio is longer than the --max_audio_minutes of {most:g}. Split it."
            raise HTTPException(413, message)

    async def recogniser_for(
        self, phrases: Sequence[str], hot_words: Mapping[str, float], hints: Sequence[str] = ()
    ) -> Recogniser:
        """`hints` are hot words that were not meant for this model: they count where they can."""
        if not (phrases or hot_words or hints):
            return self.recogniser
        check_list_size([*phrases, *hot_words, *hints])
        return await asyncio.to_thread(self._adapted, phrases, hot_words, hints)

    async def in_turns(self, steps: Iterator[T], is_check: bool = False) -> AsyncIterator[T]:
        """Each step queues behind those of the other uploads. Checks have a queue of their own."""
        limiter = self._checks if is_check else self._uploads
        # Unlike an executor, this sees a step out when its client leaves, before the file closes.
        take = partial(next, steps, None)
        while (step := await anyio.to_thread.run_sync(take, limiter=limiter)) is not None:
            yield step

    def _adapted(
        self, phrases: Sequence[str], hot_words: Mapping[str, float], hints: Sequence[str]
    ) -> Recogniser:
        model, boosts = self.recogniser.acoustic.description, dict[str, float]()
        takes_hints = not phrases and isinstance(self.recogniser.decoder, Decoder)
        for hint in hints if takes_hints else ():
            with suppress(InputError):
                boosts |= normalised_boosts({hint: DEFAULT_BOOST}, model.alphabet, model.text_rules)
        return self.recogniser.adapted(phrases or None, boosts | dict(hot_words))


def check_list_size(texts: Sequence[str]) -> None:
    if sum(len(text) + 1 for text in texts) > LONGEST_LISTS:
        message = f"Phrases and hot words may have {LONGEST_LISTS:,} characters. Give fewer."
        raise HTTPException(413, message)


def texts_in(given: object, name: str) -> list[str]:
    """A list in a client's JSON."""
    if given is None:
        return []
    if not isinstance(given, list) or not all(isinstance(text, str) for text in given):
        raise InputError(f"{name} must be a list of texts.")
    return given


def _stopping() -> HTTPException:
    return HTTPException(503, "The server is stopping.")


@dataclass(frozen=True)
class PcmFormat:
    """Signed and little-endian."""

    rate: int
    channels: int = 1
    width: int = 2  # bytes

    def __post_init__(self) -> None:
        is_whole = isinstance(self.channels, int) and isinstance(self.width, int)
        if not (is_whole and 1 <= self.channels <= _MOST_CHANNELS and 2 <= self.width <= 4):
            raise InputError(f"Give samples of 2 to 4 bytes, in 1 to {_MOST_CHANNELS} channels.")

    def size_of(self, seconds: float) -> int:
        return int(seconds * self.rate) * self.channels * self.width

    def samples(self, content: bytes) -> Floats:
        top_bytes = np.frombuffer(content, np.uint8).reshape(-1, self.width)[:, -2:]
        frames = np.ascontiguousarray(top_bytes).view("<i2").reshape(-1, self.channels)
        return to_mono(frames / np.float32(32768))


class LiveAudio:
    """One client's stream. The loop and the batch's thread take turns with it."""

    def __init__(
        self,
        service: Service,
        recogniser: Recogniser,
        format: PcmFormat,
        pauses: PauseSettings,
        n_best: int = 1,
        has_partials: bool = True,
    ) -> None:
        self.format, self.has_partials, self.partial = format, has_partials, ""
        self._service, self._recogniser, self._n_best = service, recogniser, n_best
        self._new_online = partial(OnlineStream, recogniser, format.rate, pauses)
        self.online = self._new_online()
        self._unheard = b""
        self._heard = 0  # samples
        service.batcher.streams += 1

    def close(self) -> None:
        self._service.batcher.streams -= 1

    async def feed(self, content: bytes) -> list[Segment]:
        """The utterances that it ends. A sample may be split between two calls."""
        format, batcher, ended = self.format, self._service.batcher, []
        self._unheard += content
        seconds = self._heard / format.rate + len(self._unheard) / format.size_of(1)
        self._service.check_duration(seconds)
        while len(self._unheard) >= format.size_of(_LEAST_AUDIO):
            self._hear()
            if self.online.is_due or (self.has_partials and batcher.flushes):
                ended += await batcher.step(self, is_last=False)
            elif self._unheard:
                await asyncio.sleep(0)
        return ended

    async def finish(self) -> list[Segment]:
        """Audio may follow, and its times go on."""
        self._hear()
        ended = await self._service.batcher.step(self, is_last=True)
        start = resampled_length(self._heard, self.format.rate, self._recogniser.sample_rate)
        self.online, self.partial = self._new_online(start), ""
        return ended

    def collect(self, is_last: bool, flush: bool) -> list[Segment]:
        if is_last:
            return list(map(segment_of, self.online.finish(self._n_best)))
        if self.has_partials:
            self.partial = self.online.partial(flush=flush).transcripts[0].text
        return list(map(segment_of, self.online.take_ended(self._n_best)))

    def _hear(self) -> None:
        frame = self.format.channels * self.format.width
        size = min(len(self._unheard) // frame * frame, self.format.size_of(_MOST_AUDIO))
        taken, self._unheard = self._unheard[:size], self._unheard[size:]
        self._heard += size // frame
        self.online.feed(self.format.samples(taken))


@dataclass(frozen=True)
class _Step:
    stream: LiveAudio
    is_last: bool
    result: "asyncio.Future[list[Segment]]"


class _Batcher:
    """A stream has one step in hand at most, so a fast sender gets no more turns than the rest."""

    def __init__(self, recogniser: Recogniser, workers: int) -> None:
        self.streams = 0
        description = recogniser.acoustic.description
        chunking, self._is_batched = description.architecture.chunking, recogniser.acoustic.streams
        frames = chunking.chunk / description.architecture.stride if chunking else 0
        self._has_long_chunks = frames * description.seconds_per_output_frame > _LONG_CHUNK
        self._threads = ThreadPoolExecutor(1 if self._is_batched else workers + 1, "streams")
        self._waiting: list[_Step] = []
        self._is_full = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._flushed_seconds = 0.0  # of one stream's step: a running mean

    @property
    def flushes(self) -> bool:
        return self._has_long_chunks and self._flushed_seconds * self.streams < _MOST_FOR_FLUSHING

    async def step(self, stream: LiveAudio, is_last: bool) -> list[Segment]:
        step = _Step(stream, is_last, asyncio.get_running_loop().create_future())
        if not self._is_batched:  # a whole utterance may take long, and others need not wait
            await self._settle([step])
            return await step.result
        self._waiting.append(step)
        if len(self._waiting) >= self.streams:
            self._is_full.set()
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._work())
        return await step.result

    async def _work(self) -> None:
        while self._waiting:
            with suppress(TimeoutError):
                async with asyncio.timeout(_GATHERING):
                    await self._is_full.wait()
            batch, self._waiting = self._waiting, []
            self._is_full.clear()
            await self._settle(batch)

    async def _settle(self, batch: list[_Step]) -> None:
        outcomes = await asyncio.get_running_loop().run_in_executor(self._threads, self._run, batch)
        for step, outcome in zip(batch, outcomes, strict=True):
            if step.result.cancelled():
                continue
            if isinstance(outcome, Exception):
                step.result.set_exception(outcome)
            else:
                step.result.set_result(outcome)

    def _run(self, batch: list[_Step]) -> list[list[Segment] | Exception]:
        started, flush = time.perf_counter(), self.flushes
        try:
            shown = [s.stream.online for s in batch if s.stream.has_partials and not s.is_last]
            advance([step.stream.online for step in batch], flushed=shown if flush else ())
            outcomes: list[list[Segment] | Exception]
            outcomes = [step.stream.collect(step.is_last, flush) for step in batch]
        except Exception as error:  # the model's fault, since any bytes are valid samples
            outcomes = [error] * len(batch)
        if flush:
            seconds = (time.perf_counter() - started) / len(batch)
            self._flushed_seconds += (seconds - self._flushed_seconds) / 16
        else:
            self._flushed_seconds *= _FADING
        return outcomes
