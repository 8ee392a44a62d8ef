"""ds-export"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.base.settings import setting
from deepspeech_pt.cli.command import Command
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.export.settings import ExportSettings
from deepspeech_pt.scorer.settings import means_no_scorer


@dataclass(frozen=True)
class ExportCommandSettings:
    """Source."""

    checkpoint_dir: Path | None = setting(
        None,
        "A checkpoint folder, ours or DeepSpeech's; a .pb, .pbmm or .tflite file; or a model's "
        "name on Hugging Face.",
        aliases=("load_checkpoint_dir",),
    )
    load_evaluate: Literal["auto", "best", "last"] = setting(
        "auto", "Which checkpoint: auto takes the best, or else the last."
    )
    scorer: Path | None = setting(
        None,
        "The scorer that goes with the model, as it is; or none. Default: the one that ds-train "
        "tuned.",
        aliases=("scorer_path",),
    )
    export: ExportSettings = ExportSettings()
    model: ModelFlags = ModelFlags()

    def __post_init__(self) -> None:
        if not (self.checkpoint_dir or self.model.pretrained):
            raise InputError("--checkpoint_dir is required: the model to export.")
        if not self.export.export_dir:
            raise InputError("--export_dir is required: the folder to write the model to.")


def _run(settings: ExportCommandSettings) -> None:
    from deepspeech_pt.checkpoints.stored import WITH_WEIGHTS
    from deepspeech_pt.decoding.joint import joint_of_model
    from deepspeech_pt.export.exporter import export_model
    from deepspeech_pt.models.opening import open_model
    from deepspeech_pt.scorer.discovery import scorer_of_model
    from deepspeech_pt.scorer.reader import open_scorer

    source = settings.checkpoint_dir or Path(settings.model.pretrained or "")
    stored = open_model(source, settings.model, settings.load_evaluate, WITH_WEIGHTS)
    alphabet, scorer = stored.description.alphabet, None
    if not settings.scorer:
        scorer = scorer_of_model(source, alphabet, only_tuned=True)
    elif not means_no_scorer(settings.scorer):
        (scorer := open_scorer(settings.scorer)).check_fits(alphabet)
    else:
        stored = replace(stored, written_form=None)  # it too lists names
    note(f"Exporting {stored.source}.")
    joint = joint_of_model(source, stored.description)
    for file in export_model(stored, settings.export, scorer=scorer, joint=joint):
        print(file)


COMMAND = Command(
    "ds-export",
    "Write a trained model as ONNX, for sherpa-onnx or in DeepSpeech's formats, and verify it.",
    "ds-export --checkpoint_dir checkpoints --export_dir export --export_quantize",
    ExportCommandSettings,
    _run,
)


def main() -> int:
    return COMMAND.run()
