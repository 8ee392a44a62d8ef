"""Tests an exported model through the same report as a checkpoint, without torch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import progress, warn
from deepspeech_pt.config.flags import TextFlags
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.evaluation.report import (
    ReportSettings,
    next_steps,
    print_next_steps,
    print_report,
    write_json,
)
from deepspeech_pt.evaluation.results import (
    Emission,
    RowResult,
    SetResult,
    ctc_loss,
    in_words,
    score_rows,
)
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.recogniser import Recogniser

_ROWS_RUN_TOGETHER = 16


def report_on(
    recogniser: Recogniser,
    manifests: Sequence[Path],
    check: CheckSettings,
    report: ReportSettings,
    text: TextFlags,
) -> None:
    """Each manifest is a set of its own, as in DeepSpeech."""
    model = recogniser.acoustic
    trained = model.description.text_rules
    description = replace(model.description, text_rules=text.rules(trained))
    indexes = [load_set([path], description, check, name=str(path)) for path in manifests]
    results = []
    for index in indexes:
        result = score_rows(index, emissions_of(model, index), recogniser.decoder)
        results.append(result.rescored(report.replacements(), description.text_rules, trained))
        if not results[-1].rows:
            raise InputError(f"No row of {index.name} can be read any more. Check its files.")
        print_report(results[-1], report)
    if report.test_output_file:
        write_json(results, report.test_output_file)
    print_next_steps(next_steps(description, [], results))


def tested_again(result: SetResult, recogniser: Recogniser) -> SetResult:
    """The same rows under the same replacements, for their error rates alone."""
    model, decoder, rows = recogniser.acoustic, recogniser.decoder, []
    with progress(f"Testing the export on {result.name}", len(result.rows)) as advance:
        for earlier in result.rows:
            samples = load(earlier.row.clip, model.description.features.sample_rate)
            text = (result.replacer or str)(decoder.decode(model.log_probs(samples))[0].text)
            rows.append(RowResult.compare(earlier.row, text, earlier.loss))
            advance()
    return replace(result, rows=rows, coverage=None, without_scorer=None, decoder=in_words(decoder))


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
