"""All that one command will do. It is resolved once, by `planning.py`, and never changes."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.config.recipe_flags import BatchSettings
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation.report import ReportSettings
from deepspeech_pt.export.settings import ExportSettings
from deepspeech_pt.training.settings import (
    CheckpointSettings,
    DataSettings,
    LoggingSettings,
)

FORMAT_VERSION = 1
SPLIT_FILE = "split.npz"
LORA_ROUND = 10  # after any others


@dataclass(frozen=True)
class Start:
    """The weights that the command begins with."""

    description: ModelDescription
    # The folder's "latest" or "best" goes on with its run. The others begin one.
    weights: Literal["latest", "best", "fresh", "pretrained", "loaded"]
    fine_tuning: bool = False  # the output layer has learnt too
    source: Path | None = None  # of those that are "loaded"
    ancestor: Path | None = None  # the checkpoint or export that has them, if it is not published
    read_as: ModelFlags = field(default_factory=ModelFlags)  # what DeepSpeech's files do not record
    origin: str | None = None  # the source, unless that is the run's own folder
    dropped_layers: int = 0

    @property
    def is_new_run(self) -> bool:
        return self.weights not in ("latest", "best")


@dataclass(frozen=True)
class Round:
    """Without untranscribed audio or LoRA, a command has only round 0."""

    number: int
    leg: int  # a checkpoint in this leg is resumed
    recipe: Recipe
    kept: float = 0  # the share of the pseudo-labels that is trained on, the most confident first
    part_of_time: float = 1  # of the minutes and steps that are left when it begins


@dataclass(frozen=True)
class RunPlan:
    folder: Path
    start: Start
    data: DataSettings
    check: CheckSettings
    checkpoints: CheckpointSettings
    batches: BatchSettings
    output: LoggingSettings

    recipe: Recipe = field(default_factory=Recipe)
    recipe_flags: Mapping[str, Any] = field(default_factory=dict)  # of this and earlier commands
    is_auto: bool = False
    has_given_alphabet: bool = False  # or else it grows with the transcripts
    text_stamps: tuple[int, ...] = ()  # of the manifests, when their letters were last counted
    # For a command with no dev rows of its own. Relative to the folder, if they lie in it.
    earlier_dev_files: tuple[Path, ...] = ()
    dev_files_to_keep: tuple[Path, ...] = ()  # what they are for the next command
    rounds: tuple[Round, ...] = ()  # that are left to train
    segment_seconds: float | None = None  # in pretraining, whose sets have no transcripts
    forgets_plateaus: bool = False
    labels_from: str | None = None  # a digest of the teacher and the untranscribed audio

    scorer_from_transcripts: bool = False  # besides any `data.scorer_text`
    language: str | None = None  # in which the model is to be tuned with Whisper's decoder
    decoder: DecoderSettings = field(default_factory=DecoderSettings)
    report: ReportSettings = field(default_factory=ReportSettings)
    export: ExportSettings = field(default_factory=ExportSettings)

    # For the record.
    command: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    corpora: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def description(self) -> ModelDescription:
        return self.start.description

    @property
    def tunes_scorer(self) -> bool:
        return bool(self.scorer_from_transcripts or self.data.scorer_text)

    @property
    def earlier_split(self) -> Path:
        """Says which rows `auto` has held out. A fine-tuned model takes over its source's."""
        folders = [self.folder, *([self.start.ancestor.parent] if self.start.ancestor else [])]
        files = [folder / SPLIT_FILE for folder in folders]
        return next(filter(Path.exists, files), files[0])

    @property
    def tunes(self) -> bool:
        return self.tunes_scorer or bool(self.language)

    def augmenter(self) -> Augmenter:
        return Augmenter(
            self.description, parse_augmentations(self.recipe.augment), self.recipe.random_seed
        )

    def to_json(self) -> str:
        document = {"format_version": FORMAT_VERSION, **asdict(self)}
        document["start"]["description"] = self.description.to_json()
        return json.dumps(document, indent=1, default=str)
