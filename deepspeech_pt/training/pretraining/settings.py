"""The flags of `ds-pretrain`."""

from dataclasses import dataclass, replace
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import REQUIRED, setting, settings_from
from deepspeech_pt.training.settings import (
    BatchSettings,
    DeviceSettings,
    RecipeFlags,
    TrainSettings,
)

_LONGEST_RECORDING = 86400  # seconds


@dataclass(frozen=True)
class PretrainSettings:
    """Pretraining."""

    train_files: tuple[Path, ...] = setting(
        REQUIRED, "Folders of audio, or manifests, which need no transcripts."
    )
    dev_files: tuple[Path, ...] = setting((), "Audio that is held out and scored after each epoch.")
    checkpoint_dir: Path = setting(
        REQUIRED, "Where the run is kept and resumed from. ds-train takes it as --pretrained."
    )
    preset: str | None = setting(
        None, "A new model's layout: small, base, or a transformers config.json. Default: small."
    )
    pretrained: str | None = setting(
        None, "Go on from this model instead: a folder, or a name on Hugging Face."
    )
    export_dir: Path | None = setting(None, "Also write a folder here that transformers loads.")
    segment_seconds: float = setting(
        15.0, "Longer recordings are cut into equal parts of at most this length.", at_least=1
    )
    max_unusable: float = setting(
        0.1, "Stop if more than this share of the recordings is unusable.", at_least=0, at_most=1
    )
    loader_processes: int | None = setting(
        None, "Processes that prepare batches, as in ds-train.", at_least=0, at_most=256
    )
    checkpoint_secs: float = setting(
        600, "Seconds between saves within an epoch; 0 saves only at its end.", at_least=0
    )
    max_to_keep: int = setting(5, "How many latest checkpoints stay; 0 keeps all.", at_least=0)
    summary_dir: Path | None = setting(None, "Write TensorBoard summaries here.")
    recipe: RecipeFlags = RecipeFlags()
    batches: BatchSettings = BatchSettings()
    hardware: DeviceSettings = DeviceSettings()

    def __post_init__(self) -> None:
        if self.recipe.masked_share == 0:
            raise InputError("--masked_share 0 leaves nothing to predict. The usual share is 0.5.")
        if self.recipe.recipe != "tuned":
            raise InputError("--recipe deepspeech does not apply to pretraining. Remove it.")

    def for_trainer(self) -> TrainSettings:
        shared = (
            *("train_files", "dev_files", "checkpoint_dir", "preset", "pretrained", "summary_dir"),
            *("max_unusable", "loader_processes", "checkpoint_secs", "max_to_keep"),
        )
        flags = {name: getattr(self, name) for name in shared}
        settings = settings_from(TrainSettings, flags | {"max_clip_seconds": _LONGEST_RECORDING})
        return replace(settings, recipe=self.recipe, batches=self.batches, hardware=self.hardware)
