"""The one verdict on a row, which `ds-check` prints and training obeys."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.base.progress import progress
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.cache import stamp_of
from deepspeech_pt.corpus.manifests import estimate_rows, read_rows
from deepspeech_pt.corpus.measuring import Measurement
from deepspeech_pt.corpus.memory import Memory
from deepspeech_pt.corpus.row import Problem, Row
from deepspeech_pt.corpus.settings import RowLimits
from deepspeech_pt.corpus.workers import Workers
from deepspeech_pt.text.alphabet import describe_character
from deepspeech_pt.text.normaliser import Normaliser

_BATCH_ROWS = 64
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
    judge = _Judge(description, limits.max_clip_seconds, labelled)
    with progress(title, total) as advance:
        for batch in _measure_batches(rows, limits):
            for row, audio, stamp in batch:
                yield CheckedRow(judge(row, audio), row.transcript, audio, stamp)
            advance(len(batch))


def frames_needed(labels: Sequence[object]) -> int:
    """CTC puts a blank between equal neighbours."""
    return len(labels) + sum(map(operator.eq, labels, labels[1:]))


class _Judge:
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
                f"the audio lasts over {self._max_seconds:g} s. Cut it into segments, or raise "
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
        frames = self._output_frames(audio.samples_at(self._rate))
        labels = text.encode() if text and self._alphabet.bytes_mode else text or " "
        if frames < 2 * len(labels) and frames < (needed := frames_needed(labels)):
            needs = f"the transcript needs {needed}" if text else "one is needed"
            return "too_short", f"{audio.seconds:.2f} s of audio give {frames} frames, and {needs}."
        return None


class _Batch(NamedTuple):
    rows: list[Row]
    stamps: list[int]
    known: list[Measurement | None]
    fresh: Future[list[Measurement]]  # for each None in `known`


def _measure_batches(
    rows: Iterable[Row], limits: RowLimits
) -> Iterator[list[tuple[Row, Measurement, int]]]:
    source = iter(rows)
    pending: deque[_Batch] = deque()
    with (
        closing(Memory()) as memory,
        closing(Workers(limits.check_workers, limits.max_clip_seconds)) as workers,
    ):
        while batch := list(islice(source, _BATCH_ROWS)):
            pending.append(_start(batch, memory, workers))
            while pending and (pending[0].fresh.done() or len(pending) > 3 * workers.count):
                yield _finish(pending.popleft(), memory)
        while pending:
            yield _finish(pending.popleft(), memory)


def _start(rows: list[Row], memory: Memory, workers: Workers) -> _Batch:
    stamps = [stamp_of(row.clip.file) for row in rows]
    recalled = memory.recall([row.clip for row in rows], stamps)
    known = [
        _NOT_MEASURED if row.problem not in (None, "encoding") else measurement
        for row, measurement in zip(rows, recalled, strict=True)
    ]
    unknown = [row.clip for row, measurement in zip(rows, known, strict=True) if not measurement]
    return _Batch(rows, stamps, known, workers.submit(unknown))


def _finish(batch: _Batch, memory: Memory) -> list[tuple[Row, Measurement, int]]:
    fresh = iter(batch.fresh.result())
    measurements = [known or next(fresh) for known in batch.known]
    results = list(zip(batch.rows, measurements, batch.stamps, strict=True))
    memory.remember(
        (row.clip, stamp, measurement)
        for (row, measurement, stamp), known in zip(results, batch.known, strict=True)
        if not known
    )
    return results
