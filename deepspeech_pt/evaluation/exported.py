"""Tests an exported model through the same report as a checkpoint, without torch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.evaluation.report import ReportSettings, print_report, write_json
from deepspeech_pt.evaluation.results import Emission, score_rows
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.recogniser import Recogniser

_ROWS_RUN_TOGETHER = 16


def report_on(
    recogniser: Recogniser, manifests: Sequence[Path], check: CheckSettings, report: ReportSettings
) -> None:
    """Each manifest is a set of its own, as in DeepSpeech."""
    model = recogniser.acoustic
    indexes = [load_set([path], model.description, check, name=str(path)) for path in manifests]
    results = []
    for index in indexes:
        results.append(score_rows(index, emissions_of(model, index), recogniser.decoder))
        if not results[-1].rows:
            raise InputError(f"No row of {index.name} can be read any more. Check its files.")
        print_report(results[-1], report)
    if report.test_output_file:
        write_json(results, report.test_output_file)


def emissions_of(model: AcousticModel, index: CorpusIndex) -> Iterator[Emission]:
    for number, log_probs in outputs_of(model, index):
        labels = model.description.alphabet.encode(index.row(number).transcript or "")
        yield number, log_probs, ctc_loss(log_probs, labels)


def outputs_of(model: AcousticModel, index: CorpusIndex) -> Iterator[tuple[int, Floats]]:
    """Rows come in order of length. One that can no longer be read is named and left out."""
    rate = model.description.features.sample_rate
    order = np.argsort(index.samples, kind="stable")
    for start in range(0, len(order), _ROWS_RUN_TOGETHER):
        clips = {}
        for number in order[start : start + _ROWS_RUN_TOGETHER].tolist():
            try:
                clips[number] = load(index.row(number).clip, rate)
            except InputError as error:
                warn(f"Left out: {error}")
        yield from zip(clips, model.log_probs_batch(list(clips.values())), strict=True)


def ctc_loss(log_probs: Floats, labels: Sequence[int]) -> float:
    """-ln P(labels) by the forward algorithm (Graves et al. 2006, equations 6 to 8)."""
    blank = log_probs.shape[1] - 1
    states = np.full(2 * len(labels) + 1, blank)  # the labels, with blanks around each
    states[1::2] = labels
    skip_cost = np.full(len(states), -np.inf)  # of passing over the blank before a state
    skip_cost[3::2] = np.where(np.diff(labels) != 0, 0, -np.inf)

    alpha = np.full(2 + len(states), -np.inf)  # two states that nothing reaches come first
    alpha[2] = 0
    for frame in log_probs:
        stayed_or_moved = np.logaddexp(alpha[2:], alpha[1:-1])
        alpha[2:] = np.logaddexp(stayed_or_moved, alpha[:-2] + skip_cost) + frame[states]
    return -float(np.logaddexp(alpha[-1], alpha[-2]))
