"""Exports the trained model with the scorer that it was tested with."""

from pathlib import Path

from deepspeech_pt.base.progress import warn
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.decoding.factory import AnyDecoder
from deepspeech_pt.decoding.joint import JointDecoder
from deepspeech_pt.evaluation import verdict
from deepspeech_pt.export.exporter import check_export, export_model
from deepspeech_pt.export.settings import Format
from deepspeech_pt.training.incumbent import Incumbent
from deepspeech_pt.training.plan import RunPlan
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.stages.test import Results


@stage
def export(
    run: Run,
    stored: StoredModel,
    decoder: AnyDecoder,
    results: Results,
    incumbent: Incumbent | None,
) -> list[Path]:
    """Unless the model is deaf, or worse than the export that it would replace."""
    plan, (tests, judged, _) = run.plan, results
    if not plan.export.export_dir:
        return []
    evidence = judged or next(iter(tests), None)
    if evidence and verdict.is_deaf(evidence):
        warn(
            f"Nothing is exported, as the model hears nothing yet: its CER on {evidence.name} is "
            f"{evidence.cer:.0%}. Train for longer, or on more speech. ds-export writes it anyway."
        )
        return []
    if incumbent and judged and incumbent.stands_against(stored, judged):
        return []
    formats = _default_formats(plan)
    joint = decoder.joint if isinstance(decoder, JointDecoder) else None
    return export_model(stored, plan.export, formats, decoder.scorer, plan.decoder, tests, joint)


def check_can_export(plan: RunPlan) -> None:
    check_export(plan.description, plan.export, _default_formats(plan))


def _default_formats(plan: RunPlan) -> tuple[Format, ...]:
    return ("onnx", "pb") if "pb" in plan.description.architecture.export_formats else ("onnx",)
