"""Tests the trained model, and writes the report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, read_description
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.decoding.factory import AnyDecoder
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.evaluation.report import next_steps, print_next_steps, print_report, write_json
from deepspeech_pt.evaluation.results import SetResult, score_rows
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.scorer_text import given_decoder


@stage
def test(
    run: Run, stored: StoredModel, decoder: AnyDecoder, history: Sequence[Mapping[str, float]]
) -> list[SetResult]:
    plan = run.plan
    results = _results(run, stored, decoder) if run.sets.tests else []
    if results:
        if plan.report.test_output_file:
            write_json(results, plan.report.test_output_file)
        print_next_steps(next_steps(stored.description, history, results))
    if report := plan.output.html_report or (plan.rounds and plan.folder / "report.html"):
        from deepspeech_pt.evaluation.html_report import write_html_report

        write_html_report(report, stored.description, history, results, plan.data.train_files)
        note(f"Report: {report}")
    return results


def _results(run: Run, stored: StoredModel, decoder: AnyDecoder) -> list[SetResult]:
    plan, model, results = run.plan, run.acoustic_model(stored), []
    plain = given_decoder(plan) if plan.tunes_scorer and decoder.scorer else None
    # Flags may have replaced the text rules that the model was trained with.
    trained = (
        read_description(stored.source).text_rules
        if holds_checkpoint(stored.source)
        else TextRules()
    )
    for file, index in zip(plan.data.test_files, run.sets.tests, strict=True):
        outputs = outputs_of(model, index, None, run.feature_cache(), plan.batches.test_batch_size)
        result = score_rows(index, outputs, decoder, plain)
        result = result.rescored(plan.report.replacements(), plan.description.text_rules, trained)
        results.append(replace(result, name=str(file)))
        print_report(results[-1], plan.report)
    return results
