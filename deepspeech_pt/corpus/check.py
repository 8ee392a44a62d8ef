"""The one verdict on a row, which `ds-check` prints and training obeys."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, starmap
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.audio.reading import resampled_length
from deepspeech_pt.base.progress import progress
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.manifests import estimate_rows, read_rows
from deepspeech_pt.corpus.measuring import measure_batches
from deepspeech_pt.corpus.row import Measurement, Problem, Row, new
from deepspeech_pt.corpus.settings import RowLimits
from deepspeech_pt.text.alphabet import describe_character
from deepspeech_pt.text.normaliser import Normaliser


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
    count_manifest: Callable[[int], object] = int,
) -> Iterator[CheckedRow]:
    """Every row of the manifests, in order. `count_manifest` is told how many each one had."""

    def rows_of(manifest: Path) -> Iterator[Row]:
        count = 0
        for count, row in enumerate(read_rows(manifest, labelled=labelled), 1):  # noqa: B007
            yield row
        count_manifest(count)

    rows = chain.from_iterable(map(rows_of, manifests))
    counts = [estimate_rows(manifest) for manifest in manifests]
    total = sum(filter(None, counts)) if all(counts) else None
    verdict = _Verdict(description, limits.max_clip_seconds, labelled)
    with progress(title, total) as advance:
        for batch in measure_batches(rows, limits):
            yield from starmap(verdict, batch)
            advance(len(batch))


def frames_needed(labels: Sequence[object]) -> int:
    """CTC puts a blank between equal neighbours."""
    return len(labels) + sum(map(operator.eq, labels, labels[1:]))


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
        manifest, line, clip, typed, speaker, problem, detail, _, name = row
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
            row = new(Row, (manifest, line, clip, text, speaker, problem, detail, None, name))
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
