"""ds-export"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.cli.command import Command
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.export.settings import ExportSettings
from deepspeech_pt.scorer.settings import means_no_scorer


@dataclass(frozen=True)
class ExportCommandSettings:
    """Source."""

    checkpoint_dir: Path = setting(
        REQUIRED,
        "A checkpoint folder, ours or DeepSpeech's; or a .pb, .pbmm or .tflite file.",
        aliases=("load_checkpoint_dir",),
    )
    load_evaluate: Literal["auto", "best", "last"] = setting(
        "auto", "Which checkpoint: auto takes the best, or else the last."
    )
    scorer: Path | None = setting(
        None,
        "The scorer that --export_zip packs; or none, to leave out the one that ds-train tuned.",
        aliases=("scorer_path",),
    )
    export: ExportSettings = ExportSettings()
    model: ModelFlags = ModelFlags()

    def __post_init__(self) -> None:
        if not self.export.export_dir:
            raise InputError("--export_dir is required: the folder to write the model to.")
        if self.scorer and not (self.export.export_zip or means_no_scorer(self.scorer)):
            raise InputError("--scorer is only packed by --export_zip. Add that, or remove it.")


def _run(settings: ExportCommandSettings) -> None:
    from deepspeech_pt.export.exporter import export_model, read_source
    from deepspeech_pt.scorer.reader import scorer_of_model

    source = settings.checkpoint_dir
    packed = None if means_no_scorer(settings.scorer) else settings.scorer
    stored = read_source(source, settings.model, settings.load_evaluate, packed)
    alphabet = stored.description.alphabet
    tuned = None if settings.scorer else scorer_of_model(source, alphabet, only_tuned=True)
    beside = tuned.path if tuned else None
    for file in export_model(stored, settings.export, ("onnx",), packed, beside):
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
