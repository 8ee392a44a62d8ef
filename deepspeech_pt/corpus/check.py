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
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import open_clip, resampled_length
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.cache import stamp_of
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.base.progress import progress
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.manifests import estimate_rows, read_rows
from deepspeech_pt.corpus.measurements import MeasurementCache
from deepspeech_pt.corpus.row import Measurement, Problem, Row, new
from deepspeech_pt.corpus.settings import RowLimits
from deepspeech_pt.text.alphabet import describe_character
from deepspeech_pt.text.normaliser import Normaliser

_BATCH_ROWS = 64
_CLIPS_REMEMBERED = 1 << 14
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
    rows = chain.from_iterable(read_rows(manifest, labelled=labelled) for manifest in manifests)
    counts = [estimate_rows(manifest) for manifest in manifests]
    total = sum(filter(None, counts)) if all(counts) else None
    verdict = _Verdict(description, limits.max_clip_seconds, labelled)
    with progress(title, total) as advance:
        for batch in _measure_batches(rows, limits):
            yield from starmap(verdict, batch)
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
                is_silent = is_silent and _is_silent(block)
    except AudioError as error:
        may_pass = isinstance(error.__cause__, OSError)
        return Measurement(problem=error.problem, detail=error.detail, may_pass=may_pass)
    number = 0 if is_silent else int.from_bytes(digest.digest()[:8], signed=True)
    remarks = "\n".join(sorted(sound.remarks))
    return Measurement(samples, sound.rate, sound.channels, sound.format, number, remarks)


def _is_silent(block: Floats) -> bool:
    """One sample nearly always settles it, and is much quicker to ask than all."""
    return abs(block.item(len(block) // 2)) <= _SILENCE and bool(np.abs(block).max() <= _SILENCE)


class _Verdict:
    def __init__(self, description: ModelDescription, max_seconds: float, labelled: bool) -> None:
        self._alphabet, self._rate = description.alphabet, description.features.sample_rate
        self._normalise = Normaliser(description.alphabet, description.text_rules)
        self._output_frames = lru_cache(1 << 16)(lambda n: int(description.output_frames(n)))
        labels = self._alphabet.labels
        self._ascii_labels = bytes(ord(c) for c in labels if len(c) == 1 and c.isascii())
        self._most_labels = lru_cache(1 << 16)(self._labels_that_always_fit)
        self._max_seconds, self._labelled = max_seconds, labelled

    def __call__(self, row: Row, audio: Measurement, stamp: int) -> CheckedRow:
        manifest, line, clip, typed, speaker, problem, detail, _ = row
        if not problem or (audio.rate and not self._labelled):
            text = self._normalise(typed or "") if self._labelled else None
            if (  # most rows are plainly good
                text
                and text.isascii()
                and not (audio.problem or text.encode().translate(None, self._ascii_labels))
                and len(text) <= self._most_labels(audio.samples, audio.rate)
                and not text.isspace()
            ):
                problem, detail = None, ""
            else:
                problem, detail = self._find_problem(row, text, audio) or (None, "")
            row = new(Row, (manifest, line, clip, text, speaker, problem, detail, None))
        return new(CheckedRow, (row, typed, audio, stamp))

    def _labels_that_always_fit(self, samples: int, rate: int) -> int:
        if samples / rate > self._max_seconds:
            return 0
        return self._output_frames(resampled_length(samples, rate, self._rate)) // 2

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
        if self.count > 1 and self._seconds_spent_here >= _SECONDS_BEFORE_WORKERS:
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


_Known = tuple[Measurement, int]  # and the stamp of the clip's file


class _PendingRows(NamedTuple):
    rows: list[Row]
    known: list[_Known | None]
    unknown: dict[Clip, int]  # the clips of the others, with their stamps
    future: Future[list[Measurement]] | None


class _Measurer:
    """Asks what this check has lately seen, then the cache, and only then the audio."""

    def __init__(self, cache: MeasurementCache, workers: _Workers) -> None:
        self._cache, self._workers = cache, workers
        self._recent: dict[Clip, _Known] = {}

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
        unknown = {}
        for place, row in enumerate(rows):
            if row.problem not in (None, "encoding"):
                known[place] = _NOT_MEASURED, stamp_of_file[row.clip.file]
            elif seen := recall(row.clip):
                known[place] = seen
            else:
                unknown[row.clip] = stamp_of_file[row.clip.file]
        future = self._workers.submit(list(unknown)) if unknown else None
        return _PendingRows(rows, known, unknown, future)

    def finish(self, batch: _PendingRows) -> list[tuple[Row, Measurement, int]]:
        fresh: dict[Clip, _Known] = {}
        if batch.future:
            found = self._workers.result(list(batch.unknown), batch.future)
            fresh = dict(
                zip(batch.unknown, zip(found, batch.unknown.values(), strict=True), strict=True)
            )
            self._cache.put((clip, stamp, audio) for clip, (audio, stamp) in fresh.items())
            self._recent |= {clip: seen for clip, seen in fresh.items() if not seen[0].may_pass}
        return [
            (row, *(seen or fresh[row.clip]))
            for row, seen in zip(batch.rows, batch.known, strict=True)
        ]


def _measure_batches(
    rows: Iterator[Row], limits: RowLimits
) -> Iterator[list[tuple[Row, Measurement, int]]]:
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
