"""The flags of `ds-train`, which are also the arguments of `train`, and of `ds-pretrain`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.legacy_flags import LegacyFlags
from deepspeech_pt.config.recipe_flags import BatchSettings, RecipeFlags, StoppingSettings
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation.report import ReportSettings
from deepspeech_pt.export.settings import ExportSettings

LoadMode = Literal["auto", "last", "best", "init"]


@dataclass(frozen=True)
class DataSettings:
    """Data."""

    train_files: tuple[Path, ...] = setting((), "Manifests to train on.")
    train_weights: tuple[float, ...] = setting(
        (), "For each of --train_files, its share of the audio. Default: as it has.", above=0
    )
    dev_files: tuple[Path, ...] = setting(
        (), "Manifests that are scored during training, to choose the best checkpoint."
    )
    test_files: tuple[Path, ...] = setting((), "Manifests to test on, each with its own report.")
    metrics_files: tuple[Path, ...] = setting(
        (), "Manifests that are scored during training, but decide nothing."
    )
    scorer_text: tuple[Path, ...] = setting(
        (),
        "Text files, word lists, word counts or manifests from which to build a scorer. They are "
        "mixed and tuned on --dev_files. It is exported with the model, unless it does not help.",
    )
    unlabelled_files: tuple[Path, ...] = setting(
        (),
        "Folders, recordings or manifests without transcripts, for the model to label and learn.",
    )
    teacher: Path | None = setting(
        None,
        "A trained model to label --unlabelled_files instead, or with --language a Whisper such as "
        "openai/whisper-small, which needs no --train_files.",
    )
    language: str | None = setting(
        None,
        "The language's code, such as en or cs, if Whisper knows it. A --pretrained Whisper then "
        "keeps its decoder, and the model is never worse than stock Whisper on the dev rows.",
    )
    auto_input_dataset: Path | None = setting(
        None, "One manifest, to be split into training, dev and test sets."
    )
    limit_train: int = setting(0, "Use only this many training rows.", at_least=0)
    limit_dev: int = setting(0, "Use only this many dev rows.", at_least=0)
    limit_test: int = setting(0, "Use only this many rows of each test set.", at_least=0)
    reverse_train: bool = setting(False, "Take the training rows from the end.", hidden=True)
    reverse_dev: bool = setting(False, "Take the dev rows from the end.", hidden=True)
    reverse_test: bool = setting(False, "Take the test rows from the end.", hidden=True)
    feature_cache: Path | None = setting(None, "A folder that keeps features between epochs.")
    loader_processes: int | None = setting(
        None,
        "Processes that prepare batches; 0 uses a thread. Default: 0 on a CPU, up to 8 on a GPU.",
        at_least=0,
        at_most=256,
    )


@dataclass(frozen=True)
class CheckpointSettings:
    """Checkpoints and fine-tuning."""

    checkpoint_dir: Path | None = setting(
        None, "Where the run is kept and resumed from. Default: in your user data folder."
    )
    load_checkpoint_dir: Path | None = setting(
        None,
        "Start from this model: a checkpoint folder, ours or DeepSpeech's, or a .pb, .pbmm or "
        ".tflite file.",
        aliases=("cudnn_checkpoint",),
    )
    save_checkpoint_dir: Path | None = setting(None, "Keep the run here, not in --checkpoint_dir.")
    checkpoint_secs: float = setting(
        600, "Seconds between saves within an epoch; 0 saves only at its end.", at_least=0
    )
    max_to_keep: int = setting(5, "How many latest checkpoints stay; 0 keeps all.", at_least=0)
    load_train: LoadMode = setting(
        "auto", "What training starts from; init is fresh weights.", aliases=("load",)
    )
    load_evaluate: Literal["auto", "last", "best"] = setting("auto", "What is tested and exported.")
    drop_source_layers: int = setting(
        0, "Start this many of the loaded model's last layers afresh.", at_least=0
    )
    freeze_layers: int | None = setting(
        None, "Leave this many of the first layers unchanged.", at_least=0
    )


@dataclass(frozen=True)
class DeviceSettings:
    """Hardware."""

    device: tuple[str, ...] = setting(
        (), "cpu, cuda, mps, or a list such as cuda:0,cuda:2. Default: every GPU, else the CPU."
    )
    automatic_mixed_precision: bool | None = setting(
        None,
        "Train in bf16 or fp16 on a CUDA GPU. Default: bf16 for a conformer or an encoder, on a "
        "GPU or CPU that has it. On a CPU, a frozen Whisper or w2v-BERT encodes in bf16 or int8.",
    )
    threads: int = setting(
        0,
        "CPU threads for the network. Default: one for each core.",
        aliases=("intra_op_parallelism_threads",),
        at_least=0,
        at_most=1024,
    )


@dataclass(frozen=True)
class LoggingSettings:
    """Watching the run."""

    summary_dir: Path | None = setting(None, "Write TensorBoard summaries here.")
    html_report: Path | None = setting(
        None,
        "The HTML report's path. Default: report.html beside the checkpoints, when training.",
        use="write",
    )
    write_augmented: Path | None = setting(
        None, "Write 20 augmented training clips to this folder, to listen to, and stop."
    )
    one_shot_infer: Path | None = setting(
        None, "Finally, print this recording's transcript.", hidden=True
    )
    show_progressbar: bool = setting(True, "Show progress within an epoch.")
    log_level: int = setting(
        1, "1 shows notes, 2 only warnings, 3 only errors.", at_least=0, at_most=3
    )


@dataclass(frozen=True)
class TrainSettings:
    """Training."""

    data: DataSettings
    model: ModelFlags
    recipe: RecipeFlags
    batches: BatchSettings
    checkpoints: CheckpointSettings
    stopping: StoppingSettings
    check: CheckSettings
    decoder: DecoderSettings
    report: ReportSettings
    export: ExportSettings
    hardware: DeviceSettings
    output: LoggingSettings
    legacy: LegacyFlags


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

    @property
    def data(self) -> DataSettings:
        return DataSettings(
            train_files=self.train_files,
            dev_files=self.dev_files,
            loader_processes=self.loader_processes,
        )

    @property
    def checkpoints(self) -> CheckpointSettings:
        return CheckpointSettings(
            checkpoint_secs=self.checkpoint_secs, max_to_keep=self.max_to_keep
        )

    def __post_init__(self) -> None:
        if self.recipe.masked_share == 0:
            raise InputError("--masked_share 0 leaves nothing to predict. The usual share is 0.5.")
        if self.recipe.recipe == "deepspeech":
            raise InputError("--recipe deepspeech does not apply to pretraining. Remove it.")
        if self.recipe.flat_start or self.recipe.best_by == "cer":
            flag = "--flat_start" if self.recipe.flat_start else "--best_by cer"
            raise InputError(f"{flag} needs transcripts, which pretraining lacks. Remove it.")
