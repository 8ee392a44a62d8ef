"""Tests the trained model, and writes the report."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, read_description
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.corpus.row import manifest_name
from deepspeech_pt.decoding.factory import AnyDecoder
from deepspeech_pt.decoding.joint import JointDecoder
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.evaluation.progress_log import ProgressLog, model_mark
from deepspeech_pt.evaluation.report import (
    headline,
    next_steps,
    print_next_steps,
    print_report,
    write_json,
)
from deepspeech_pt.evaluation.results import SetResult, score_rows
from deepspeech_pt.evaluation.stock import score_stock
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training.baseline import Baseline
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.scorer_text import given_decoder
from deepspeech_pt.training.stages.tune import Tuned
from deepspeech_pt.training.state import RunState


class Results(NamedTuple):
    tests: list[SetResult]
    judged: SetResult | None  # on `Run.judging_rows`, where the export or the report needs that
    report: Path | None


@stage
def test(
    run: Run,
    stored: StoredModel,
    tuned: Tuned,
    state: RunState | None,
    baseline: Baseline | None,
) -> Results:
    plan, sets, history = run.plan, run.sets, state.history if state else []
    decoder, judged = tuned
    report = plan.output.html_report or (plan.folder / "report.html" if plan.rounds else None)
    judges = (
        (sets.dev or sets.train)
        if plan.export.export_dir
        else (report and sets.dev and not sets.tests)
    )
    model = run.acoustic_model(stored) if judges or sets.tests else None
    tests = _results(run, stored, model, decoder) if model else []
    if model and judges and not judged:
        judged = run.judged(model, decoder, run.encoder_cache(stored))
    if tests and plan.report.test_output_file:
        write_json(tests, plan.report.test_output_file)

    steps, log, opening = (
        next_steps(stored.description, history, tests),
        ProgressLog.read(plan.folder),
        "",
    )
    if result := tests[0] if tests else judged if sets.dev else None:
        comparison = ""
        if state and sets.train and result.standing.is_accuracy:
            digests = (sets.tests[0] if tests else run.judging_rows()).digests.tolist()
            minutes = float(sets.train.samples.sum()) / plan.description.features.sample_rate / 60
            log = log.with_result(
                f"{plan.folder.name} {state.leg} {state.step}",
                minutes,
                result,
                digests,
                model_mark(stored.source, decoder.scorer, plan.decoder),
            )
            comparison = log.against_last_time(result, digests)
            log.write(plan.folder)
        opening = headline(result, comparison, steps)
        note(opening := f"{opening} {baseline.beside(judged)}" if baseline else opening)
    print_next_steps(steps if tests else [])
    if report:
        from deepspeech_pt.evaluation.html_report import write_html_report

        files = plan.data.train_files
        write_html_report(
            report, stored.description, history, tests, files, opening, log.milestones
        )
        note(f"Report: {report}")
    return Results(tests, judged, report)


def _results(
    run: Run, stored: StoredModel, model: AcousticModel, decoder: AnyDecoder
) -> list[SetResult]:
    plan, results = run.plan, []
    search = decoder.joint.search if isinstance(decoder, JointDecoder) else None
    plain = given_decoder(plan) if plan.tunes_scorer and decoder.scorer and not search else None
    # Flags may have replaced the text rules that the model was trained with.
    trained = (
        read_description(stored.source).text_rules
        if holds_checkpoint(stored.source)
        else TextRules()
    )
    for file, index in zip(plan.data.test_files, run.sets.tests, strict=True):
        outputs = outputs_of(model, index, None, run.feature_cache(), plan.batches.test_batch_size)
        result = score_rows(index, outputs, decoder, plain)
        result = replace(result, stock=score_stock(search, index) if search else None)
        result = result.rescored(plan.report.replacements(), plan.description.text_rules, trained)
        results.append(
            replace(result, name=manifest_name(file), standing=run.sets.standings[index.name])
        )
        print_report(results[-1], plan.report)
    return results
