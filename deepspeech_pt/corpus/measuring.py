"""Decodes rows' audio to measure it: each clip once, and on every core if there are many."""

import multiprocessing
import signal
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import open_clip
from deepspeech_pt.base.cache import stamp_of
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.corpus.identity import HEAD_SECONDS, SampleDigest, recording_of
from deepspeech_pt.corpus.measurements import MeasurementCache
from deepspeech_pt.corpus.row import Measurement, Row
from deepspeech_pt.corpus.settings import RowLimits

_BATCH_ROWS = 64
_CLIPS_REMEMBERED = 1 << 14
_SECONDS_BEFORE_WORKERS = 1.0  # several times what starting them costs
_MAX_DEFAULT_WORKERS = 16
_ROUNDING = 0.1  # seconds, by which a duration in a manifest may fall short of the file's

_NOT_MEASURED = Measurement()

_Job = tuple[Clip, bool]  # and whether its recording is to be identified


def measure(clip: Clip, max_seconds: float) -> Measurement:
    """Without its `recording`."""
    samples, digest = 0, SampleDigest()
    try:
        with open_clip(clip) as sound:
            for block in sound.blocks:
                samples += len(block)
                if samples > max_seconds * sound.rate:
                    return Measurement(samples, sound.rate, problem="too_long")
                digest.add(block)
    except AudioError as error:
        may_pass = isinstance(error.__cause__, OSError)
        return Measurement(problem=error.problem, detail=error.detail, may_pass=may_pass)
    remarks = "\n".join(sorted(sound.remarks))
    return Measurement(samples, sound.rate, sound.channels, sound.format, digest.number, remarks)


def _measure_with_recording(clip: Clip, max_seconds: float) -> Measurement:
    """A short file is its own recording. Some manifests give even such a file a start and end."""
    if clip.offset or clip.channel is not None:
        return measure(clip, max_seconds)._replace(recording=recording_of(clip))
    if clip.duration is None:
        audio = file = measure(clip, max_seconds)
    else:
        file = measure(clip._replace(duration=None), min(clip.duration + _ROUNDING, max_seconds))
        is_all = not file.problem and file.samples == round(clip.duration * file.rate)
        audio = file if is_all else measure(clip, max_seconds)
    is_short = not file.problem and file.seconds <= HEAD_SECONDS
    return audio._replace(recording=file.digest if is_short else recording_of(clip))


class _Workers:
    """Measures clips here while the job is small, then in other processes.

    Those are loky's: under spawn, `multiprocessing` would run the caller's script again, and
    forking is unsafe once torch has threads.
    """

    def __init__(self, limits: RowLimits) -> None:
        count = limits.check_workers or min(core_count(), _MAX_DEFAULT_WORKERS)
        self.count = 1 if multiprocessing.current_process().daemon else count
        self._max_seconds = limits.max_clip_seconds
        self._seconds_spent_here = 0.0
        self._pool: Any = None

    def submit(self, jobs: list[_Job]) -> Future[list[Measurement]]:
        future: Future[list[Measurement]] = Future()
        if self.count > 1 and self._seconds_spent_here >= _SECONDS_BEFORE_WORKERS:
            from loky import get_reusable_executor

            self._pool = get_reusable_executor(
                self.count,
                initializer=signal.signal,
                initargs=(signal.SIGINT, signal.SIG_IGN),
                env={"OPENBLAS_NUM_THREADS": "1", "PYTHONFAULTHANDLER": ""},
            )
            future = self._pool.submit(_measure_all, jobs, self._max_seconds)
        else:
            started = time.monotonic()
            future.set_result(_measure_all(jobs, self._max_seconds))
            self._seconds_spent_here += time.monotonic() - started
        return future

    def result(self, jobs: list[_Job], future: Future[list[Measurement]]) -> list[Measurement]:
        """A crash fails every batch under way, so their clips are tried again one at a time."""
        with suppress(BrokenExecutor):
            return future.result()
        return [self._measure_alone(job) for job in jobs]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)

    def _measure_alone(self, job: _Job) -> Measurement:
        for _ in range(2):  # the first crash may be that of a batch submitted since
            with suppress(BrokenExecutor):
                return self.submit([job]).result()[0]
        detail = "the decoder crashed on it. Convert it to WAV or FLAC."
        return Measurement(problem="unreadable", detail=detail, may_pass=True)


def _measure_all(jobs: list[_Job], max_seconds: float) -> list[Measurement]:
    return [
        (_measure_with_recording if identifies else measure)(clip, max_seconds)
        for clip, identifies in jobs
    ]


_Known = tuple[Measurement, int]  # and the stamp of the clip's file


@dataclass(slots=True)
class _Recording:
    """Identified with its first clip. Batches finish in order, so the later ones find it done."""

    number: int = 0


class _Unknown(NamedTuple):
    stamp: int
    recording: _Recording
    is_first: bool


class _PendingRows(NamedTuple):
    rows: list[Row]
    known: list[_Known | None]
    unknown: dict[Clip, _Unknown]  # the clips of the others
    future: Future[list[Measurement]] | None


class _Measurer:
    """Asks what this check has lately seen, then the cache, and only then the audio."""

    def __init__(self, cache: MeasurementCache, workers: _Workers) -> None:
        self._cache, self._workers = cache, workers
        self._recent: dict[Clip, _Known] = {}
        self._recordings: dict[object, _Recording] = {}

    def start(self, rows: list[Row]) -> _PendingRows:
        if len(self._recent) > _CLIPS_REMEMBERED:
            self._recent.clear()
        recall = self._recent.get
        known = [None if row.problem else recall(row.clip) for row in rows]
        if all(known):
            return _PendingRows(rows, known, {}, None)

        clips = list({row.clip: 0 for row, seen in zip(rows, known, strict=True) if not seen})
        stamp_of_file = {file: stamp_of(file) for file in {clip.file for clip in clips}}
        stamps = [stamp_of_file[clip.file] for clip in clips]
        for clip, stamp, cached in zip(clips, stamps, self._cache.get(clips, stamps), strict=True):
            if cached:
                self._recent[clip] = cached, stamp
        unknown: dict[Clip, _Unknown] = {}
        for place, row in enumerate(rows):
            if row.problem not in (None, "encoding"):
                known[place] = _NOT_MEASURED, stamp_of_file[row.clip.file]
            elif seen := recall(row.clip):
                known[place] = seen
            elif row.clip not in unknown:
                unknown[row.clip] = self._unknown(row.clip, stamp_of_file[row.clip.file])
        future = self._workers.submit(_jobs(unknown)) if unknown else None
        return _PendingRows(rows, known, unknown, future)

    def finish(self, batch: _PendingRows) -> list[tuple[Row, Measurement, int]]:
        fresh: dict[Clip, _Known] = {}
        if batch.future:
            found = self._workers.result(_jobs(batch.unknown), batch.future)
            for (clip, unknown), audio in zip(batch.unknown.items(), found, strict=True):
                if unknown.is_first:
                    unknown.recording.number = audio.recording
                recording = unknown.recording.number if audio.digest else 0
                fresh[clip] = audio._replace(recording=recording), unknown.stamp
            self._cache.put((clip, stamp, audio) for clip, (audio, stamp) in fresh.items())
            self._recent |= {clip: seen for clip, seen in fresh.items() if not seen[0].may_pass}
        return [
            (row, *(seen or fresh[row.clip]))
            for row, seen in zip(batch.rows, batch.known, strict=True)
        ]

    def _unknown(self, clip: Clip, stamp: int) -> _Unknown:
        if len(self._recordings) > 8 * _CLIPS_REMEMBERED:
            self._recordings.clear()
        recording = self._recordings.setdefault((clip.file, clip.member), first := _Recording())
        return _Unknown(stamp, recording, recording is first)


def _jobs(unknown: dict[Clip, _Unknown]) -> list[_Job]:
    return [(clip, each.is_first) for clip, each in unknown.items()]


def measure_batches(
    rows: Iterator[Row], limits: RowLimits
) -> Iterator[list[tuple[Row, Measurement, int]]]:
    """In order, each with the stamp that its audio's file had before it was read."""
    pending: deque[_PendingRows] = deque()
    with closing(MeasurementCache()) as cache, closing(_Workers(limits)) as workers:
        measurer = _Measurer(cache, workers)
        while batch := list(islice(rows, _BATCH_ROWS)):
            pending.append(measurer.start(batch))
            while pending and (
                not (future := pending[0].future)
                or future.done()
                or len(pending) > 3 * workers.count
            ):
                yield measurer.finish(pending.popleft())
        yield from map(measurer.finish, pending)
