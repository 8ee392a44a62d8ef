"""The one verdict on a row, which `ds-check` prints and training obeys."""

import hashlib
import multiprocessing
import operator
import signal
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import open_clip, resampled_length
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.base.progress import progress
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.cache import MeasurementCache, stamp_of
from deepspeech_pt.corpus.manifests import estimate_rows, read_rows
from deepspeech_pt.corpus.row import Measurement, Problem, Row
from deepspeech_pt.corpus.settings import RowLimits
from deepspeech_pt.text.alphabet import describe_character
from deepspeech_pt.text.normaliser import Normaliser

_BATCH_ROWS = 64
_SILENCE = 1e-4  # -80 dBFS, or 3 in 16-bit samples
_SECONDS_BEFORE_WORKERS = 1.0  # several times what starting them costs
_MAX_DEFAULT_WORKERS = 16


_NOT_MEASURED = Measurement()


class CheckedRow(NamedTuple):
    row: Row  # with its transcript as it will be trained on, and its problem
    typed: str | None  # the transcript before normalising
    audio: Measurement
    stamp: int  # of the audio's file, from before it was read


def check_rows(
    manifests: Sequence[Path],
    description: ModelDescription,
    limits: RowLimits,
    labelled: bool = True,
    title: str = "Checking",
) -> Iterator[CheckedRow]:
    """Every row of the manifests, in order."""
    rows = (
        row
        for manifest in manifests
        for row in read_rows(
            manifest, description.alphabet, description.text_rules, labelled=labelled
        )
    )
    counts = [estimate_rows(manifest) for manifest in manifests]
    total = sum(filter(None, counts)) if all(counts) else None
    verdict = _Verdict(description, limits.max_clip_seconds, labelled)
    with progress(title, total) as advance:
        for batch in _measure_batches(rows, limits):
            for row, audio, stamp in batch:
                yield CheckedRow(verdict(row, audio), row.transcript, audio, stamp)
            advance(len(batch))


def frames_needed(labels: Sequence[object]) -> int:
    """CTC puts a blank between equal neighbours."""
    return len(labels) + sum(map(operator.eq, labels, labels[1:]))


def measure(clip: Clip, max_seconds: float) -> Measurement:
    samples, digest, is_silent = 0, hashlib.sha1(usedforsecurity=False), True
    try:
        with open_clip(clip) as sound:
            for block in sound.blocks:
                samples += len(block)
                if samples > max_seconds * sound.rate:
                    return Measurement(samples, sound.rate, problem="too_long")
                digest.update(np.ascontiguousarray(block).data)
                is_silent = is_silent and block.max() <= _SILENCE and block.min() >= -_SILENCE
    except AudioError as error:
        may_pass = isinstance(error.__cause__, OSError)
        return Measurement(problem=error.problem, detail=error.detail, may_pass=may_pass)
    number = 0 if is_silent else int.from_bytes(digest.digest()[:8], signed=True)
    remarks = "\n".join(sorted(sound.remarks))
    return Measurement(samples, sound.rate, sound.channels, sound.format, number, remarks)


class _Verdict:
    def __init__(self, description: ModelDescription, max_seconds: float, labelled: bool) -> None:
        self._alphabet, self._rate = description.alphabet, description.features.sample_rate
        self._normalise = Normaliser(description.alphabet, description.text_rules)
        self._output_frames = lru_cache(1 << 16)(lambda n: int(description.output_frames(n)))
        self._max_seconds, self._labelled = max_seconds, labelled

    def __call__(self, row: Row, audio: Measurement) -> Row:
        if row.problem and (self._labelled or not audio.rate):
            return row
        text = self._normalise(row.transcript or "") if self._labelled else None
        problem, detail = self._find_problem(row, text, audio) or (None, "")
        return Row(row.manifest, row.line, row.clip, text, row.speaker, problem, detail)

    def _find_problem(
        self, row: Row, text: str | None, audio: Measurement
    ) -> tuple[Problem, str] | None:
        if audio.seconds > self._max_seconds:
            return "too_long", (
                f"the audio lasts over {self._max_seconds:g} s. Cut it up with ds-align, or raise "
                "--max_clip_seconds."
            )
        if audio.problem:
            return audio.problem, audio.detail
        if text is not None and not text.strip():
            typed = (row.transcript or "").strip()
            remains = f"nothing spoken remains of {typed[:40]!r}."
            return "empty_transcript", remains if typed else "the row has no transcript."
        if text and (unknown := self._alphabet.unknown(text)):
            listed = ", ".join(map(describe_character, unknown[:5])) + (
                " ..." if unknown[5:] else ""
            )
            return "alphabet", f"the alphabet lacks {listed}."
        frames = self._output_frames(resampled_length(audio.samples, audio.rate, self._rate))
        if frames >= 2 * len((text or " ").encode(errors="replace")):  # a label is a byte or more
            return None
        if frames < (needed := frames_needed(self._alphabet.encode(text) if text else [0])):
            needs = f"the transcript needs {needed}" if text else "one is needed"
            return "too_short", f"{audio.seconds:.2f} s of audio give {frames} frames, and {needs}."
        return None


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

    def submit(self, clips: list[Clip]) -> Future[list[Measurement]]:
        future: Future[list[Measurement]] = Future()
        if clips and self.count > 1 and self._seconds_spent_here >= _SECONDS_BEFORE_WORKERS:
            from loky import get_reusable_executor

            self._pool = get_reusable_executor(
                self.count,
                initializer=signal.signal,
                initargs=(signal.SIGINT, signal.SIG_IGN),
                env={"OPENBLAS_NUM_THREADS": "1", "PYTHONFAULTHANDLER": ""},
            )
            future = self._pool.submit(_measure_all, clips, self._max_seconds)
        else:
            started = time.monotonic()
            future.set_result(_measure_all(clips, self._max_seconds))
            self._seconds_spent_here += time.monotonic() - started
        return future

    def result(self, clips: list[Clip], future: Future[list[Measurement]]) -> list[Measurement]:
        """A crash fails every batch under way, so their clips are tried again one at a time."""
        with suppress(BrokenExecutor):
            return future.result()
        return [self._measure_alone(clip) for clip in clips]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)

    def _measure_alone(self, clip: Clip) -> Measurement:
        for _ in range(2):  # the first crash may be that of a batch submitted since
            with suppress(BrokenExecutor):
                return self.submit([clip]).result()[0]
        detail = "the decoder crashed on it. Convert it to WAV or FLAC."
        return Measurement(problem="unreadable", detail=detail, may_pass=True)


def _measure_all(clips: list[Clip], max_seconds: float) -> list[Measurement]:
    return [measure(clip, max_seconds) for clip in clips]


class _PendingRows(NamedTuple):
    rows: list[Row]
    stamps: list[int]
    known: list[Measurement | None]
    unknown: list[Clip]  # one for each None in `known`
    future: Future[list[Measurement]]


def _measure_batches(
    rows: Iterator[Row], limits: RowLimits
) -> Iterator[list[tuple[Row, Measurement, int]]]:
    pending: deque[_PendingRows] = deque()
    with closing(MeasurementCache()) as cache, closing(_Workers(limits)) as workers:
        while batch := list(islice(rows, _BATCH_ROWS)):
            pending.append(_start(batch, cache, workers))
            while pending and (pending[0].future.done() or len(pending) > 3 * workers.count):
                yield _finish(pending.popleft(), cache, workers)
        while pending:
            yield _finish(pending.popleft(), cache, workers)


def _start(rows: list[Row], cache: MeasurementCache, workers: _Workers) -> _PendingRows:
    stamps = [stamp_of(row.clip.file) for row in rows]
    cached = cache.get([row.clip for row in rows], stamps)
    known = [
        _NOT_MEASURED if row.problem not in (None, "encoding") else measurement
        for row, measurement in zip(rows, cached, strict=True)
    ]
    unknown = [row.clip for row, measurement in zip(rows, known, strict=True) if not measurement]
    return _PendingRows(rows, stamps, known, unknown, workers.submit(unknown))


def _finish(
    batch: _PendingRows, cache: MeasurementCache, workers: _Workers
) -> list[tuple[Row, Measurement, int]]:
    fresh = iter(workers.result(batch.unknown, batch.future))
    measurements = [known or next(fresh) for known in batch.known]
    results = list(zip(batch.rows, measurements, batch.stamps, strict=True))
    cache.put(
        (row.clip, stamp, measurement)
        for (row, measurement, stamp), known in zip(results, batch.known, strict=True)
        if not known
    )
    return results
