"""Tests an exported model through the same report as a checkpoint, without torch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.progress import progress
from deepspeech_pt.config.flags import TextFlags
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.decoding.joint import decode_clips
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.evaluation.report import (
    ReportSettings,
    next_steps,
    print_next_steps,
    print_report,
    write_json,
)
from deepspeech_pt.evaluation.results import (
    RowResult,
    SetResult,
    in_words,
    score_rows,
)
from deepspeech_pt.evaluation.unheard import Learnt
from deepspeech_pt.inference.recogniser import Recogniser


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
    indexes = [
        load_set([path], description, check, name=str(path), scored=True) for path in manifests
    ]
    results = []
    for index, standing in map(Learnt.by(model.source).unheard, indexes):
        result = score_rows(index, outputs_of(model, index), recogniser.decoder)
        result = replace(result, standing=standing)
        results.append(result.rescored(report.replacements(), description.text_rules, trained))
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
            ((best, *_),) = decode_clips(decoder, [samples], [model.log_probs(samples)])
            text = (result.replacer or str)(best.text)
            rows.append(RowResult.compare(earlier.row, text, earlier.loss))
            advance()
    return replace(result, rows=rows, coverage=None, without_scorer=None, decoder=in_words(decoder))
