"""Exports the trained model with the scorer that it was tested with."""

from collections.abc import Sequence
from pathlib import Path

from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.decoding.factory import AnyDecoder
from deepspeech_pt.evaluation.results import SetResult
from deepspeech_pt.export.exporter import check_export, export_model
from deepspeech_pt.export.settings import Format
from deepspeech_pt.training.plan import RunPlan
from deepspeech_pt.training.run import Run, stage


@stage
def export(
    run: Run, stored: StoredModel, decoder: AnyDecoder, tests: Sequence[SetResult]
) -> list[Path]:
    plan = run.plan
    if not plan.export.export_dir:
        return []
    return export_model(
        stored, plan.export, _default_formats(plan), decoder.scorer, plan.decoder, tests
    )


def check_can_export(plan: RunPlan) -> None:
    check_export(plan.description, plan.export, _default_formats(plan))


def _default_formats(plan: RunPlan) -> tuple[Format, ...]:
    return ("onnx", "pb") if "pb" in plan.description.architecture.export_formats else ("onnx",)
