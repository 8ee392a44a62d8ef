"""The flags of `ds-train`, which are also the arguments of `train`, and of `ds-pretrain`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import REQUIRED, setting, settings_from
from deepspeech_pt.config.architectures import Architecture
from deepspeech_pt.config.flags import AUTO, ModelFlags
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation.report import ReportSettings
from deepspeech_pt.export.settings import ExportSettings
from deepspeech_pt.training.legacy_flags import LegacyFlags

LONGEST_RECORDING = 86400  # seconds


_ADAPTER_LEARNING_RATE: Any = 1e-3
_RATE_FOR_NEW_LAYERS = 4  # times that of fine-tuning
DEFAULT_EPOCHS = 75

LoadMode = Literal["auto", "last", "best", "init"]


@dataclass(frozen=True)
class DataSettings:
    """Data."""

    train_files: tuple[Path, ...] = setting((), "Manifests to train on.")
    dev_files: tuple[Path, ...] = setting(
        (), "Manifests that are scored after each epoch, to choose the best checkpoint."
    )
    test_files: tuple[Path, ...] = setting((), "Manifests to test on, each with its own report.")
    metrics_files: tuple[Path, ...] = setting(
        (), "Manifests that are scored after each epoch, but decide nothing."
    )
    scorer_text: tuple[Path, ...] = setting(
        (),
        "Text files or manifests from which to build a scorer. It is tuned on --dev_files, tested "
        "and exported with the model, unless it does not help.",
    )
    unlabelled_files: tuple[Path, ...] = setting(
        (),
        "Folders, recordings or manifests without transcripts, for the model to label and learn.",
    )
    teacher: Path | None = setting(None, "A trained model to label --unlabelled_files instead.")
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
class BatchSettings:
    """Batches."""

    train_batch_size: int | None = setting(
        None, "Clips in a step, on each device. Default: batch by seconds.", at_least=1
    )
    dev_batch_size: int | None = setting(None, "The most clips in a dev batch.", at_least=1)
    test_batch_size: int | None = setting(None, "The most clips in a test batch.", at_least=1)
    batch_seconds: float | None = setting(
        None,
        "Seconds of audio in a step, over all devices. Default: grows with the corpus.",
        above=0,
    )
    accumulate_steps: int = setting(1, "Add up this many batches for each update.", at_least=1)
    skip_batch_test: bool = setting(
        False, "Do not try the largest batch against the device's memory first.", hidden=True
    )


@dataclass(frozen=True)
class RecipeFlags:
    """Recipe (the defaults suit the architecture, and are printed at the start)."""

    epochs: int | None = setting(
        None,
        f"Passes over the training set. Default: {DEFAULT_EPOCHS}, or until --max_minutes.",
        at_least=0,
    )
    max_minutes: float | None = setting(
        None, "End within this time, fully trained, tested and exported.", above=0, at_most=1e6
    )
    recipe: Literal["tuned", "deepspeech"] = setting(
        "tuned", "deepspeech is the original's plain recipe: constant-rate Adam on sorted batches."
    )
    optimizer: Literal["adamw", "muon"] | None = setting(
        None, "muon updates the hidden layers' matrices with Muon, and the rest with AdamW."
    )
    learning_rate: float | None = setting(None, "The peak learning rate.", above=0)
    warmup: float | None = setting(
        None, "The share of the run over which the rate rises.", at_least=0, at_most=0.99
    )
    lr_decay: Literal["linear", "cosine", "none"] | None = setting(
        None, "How the rate falls to zero by the last step."
    )
    beta1: float | None = setting(None, "Adam's beta 1.", at_least=0, at_most=0.999999)
    beta2: float | None = setting(None, "Adam's beta 2.", at_least=0, at_most=0.999999)
    epsilon: float | None = setting(None, "Adam's epsilon.", above=0)
    weight_decay: float | None = setting(None, "Decoupled weight decay.", at_least=0)
    clip_gradient_norm: float | None = setting(
        None, "Scale larger gradients down to this norm; 0 turns clipping off.", at_least=0
    )
    average_weights: bool | None = setting(None, "Score and export a moving average of weights.")
    normalize_features: bool | None = setting(
        None, "Scale a new model's features by the training set's statistics."
    )
    tuned_initialization: bool | None = setting(
        None, "Start from tuned initial weights, not DeepSpeech's."
    )
    shuffle_batches: bool | None = setting(
        None, "Shuffle batches of similar length. Off: shortest first, in every epoch."
    )
    flat_start: float | None = setting(
        None,
        "The share of the run in which loudness guides where the labels lie; 0 turns that off.",
        at_least=0,
        at_most=1,
    )
    best_by: Literal["loss", "cer"] | None = setting(
        None, "The dev score that chooses the best checkpoint."
    )
    augment: tuple[str, ...] | None = setting(
        None,
        "An augmentation, such as 'volume[p=0.5,dbfs=-20~10]'; repeat the flag for more. "
        "These replace the recipe's own, and 'none' turns those off.",
        split_commas=False,
    )
    dropout_rate: float | None = setting(None, "Dropout.", at_least=0, at_most=0.99)
    dropout_rate2: float | None = setting(None, "For layer 2 alone.", at_most=0.99, hidden=True)
    dropout_rate3: float | None = setting(None, "For layer 3 alone.", at_most=0.99, hidden=True)
    dropout_rate4: float | None = setting(None, "After the LSTM.", at_most=0.99, hidden=True)
    dropout_rate6: float | None = setting(None, "For layer 5 alone.", at_most=0.99, hidden=True)
    lead_in: float | None = setting(
        None,
        "deepspeech: teach it to write nothing in a clip's first milliseconds, and so to listen "
        "before it guesses.",
        at_least=0,
        at_most=10_000,
    )
    freeze_feature_encoder: bool | None = setting(
        None,
        "encoder, wav2vec2: leave the lowest part unchanged. Default: on with --pretrained.",
    )
    gradient_checkpointing: bool | None = setting(
        None, "encoder, wav2vec2: save memory by computing each layer again for its gradient."
    )
    masked_share: float | None = setting(
        None,
        "conformer, encoder, wav2vec2: the share of each clip's frames that is hidden.",
        at_least=0,
        at_most=0.9,
    )
    voice_variation: float | None = setting(
        None,
        "conformer: how far each clip's formants and spectral tilt are moved; 0 turns that off.",
        at_least=0,
        at_most=4,
    )
    splice: float | None = setting(
        None,
        "conformer: the weight of a second pass over each batch, cut up and shuffled; 0 skips it.",
        at_least=0,
        at_most=10,
    )
    layer_drop: float | None = setting(
        None, "encoder, wav2vec2: the chance that a step skips a layer.", at_least=0, at_most=0.9
    )
    masked_channel_share: float | None = setting(
        None, "encoder, wav2vec2: the share of channels that is hidden.", at_least=0, at_most=0.9
    )
    adapters_only: bool | None = setting(
        None, "MMS: of its own weights, train only the adapters. Default: on for --model encoder."
    )
    encoder_learning_rate: float | None = setting(
        None, "encoder: the peak rate of the pretrained weights.", above=0
    )
    head_only: float | None = setting(
        None, "encoder: the share of the run before it begins to learn.", at_least=0, at_most=1
    )
    speeds: tuple[float, ...] | None = setting(
        None, "With --freeze_encoder: the speeds to encode each clip at.", at_least=0.5, at_most=2
    )
    adversarial: float | None = setting(
        None,
        "With --freeze_encoder: how far a second pass moves the encodings, in the direction that "
        "misleads the head most; 0 skips it.",
        at_least=0,
        at_most=1,
    )
    random_seed: int = setting(4568, "Seeds weights, batches and augmentation.", at_least=0)

    def resolve(
        self,
        architecture: Architecture,
        fine_tuning: bool,
        more_augment: Sequence[str] = (),
        dropped_layers: int = 0,
    ) -> Recipe:
        recipe = architecture.recipe() if self.recipe == "tuned" else Recipe()
        if fine_tuning and dropped_layers:  # the rest must move too, to suit the new layers
            rate = min(
                _RATE_FOR_NEW_LAYERS * recipe.fine_tuning_learning_rate, recipe.learning_rate
            )
            recipe = replace(recipe, learning_rate=rate)
        elif fine_tuning:
            # Loaded weights have their own timing, and moving it would undo what they know.
            rate = recipe.fine_tuning_learning_rate
            recipe = replace(recipe, learning_rate=rate, lead_in=None, flat_start=0.0)
        flags = {field.name: getattr(self, field.name, None) for field in fields(Recipe)}
        for name, value in flags.items():
            if value is not None and getattr(architecture.recipe(), name) is None:
                raise InputError(f"--{name} does not apply to {architecture.flags}. Remove it.")
        if more_augment:
            flags["augment"] = (*(self.augment or ()), *more_augment)
        recipe = replace(recipe, **{k: value for k, value in flags.items() if value is not None})
        rate_flag = "encoder_learning_rate" if recipe.encoder_learning_rate else "learning_rate"
        if recipe.adapters_only and flags[rate_flag] is None:
            recipe = replace(recipe, **{rate_flag: _ADAPTER_LEARNING_RATE})
        recipe = replace(recipe, augment=tuple(spec for spec in recipe.augment if spec != "none"))
        if recipe.augment and architecture.encodes_once:
            raise InputError(
                "--freeze_encoder encodes each clip once, so --augment cannot vary it in each "
                "epoch. Remove one of them. --speeds varies a frozen encoder's clips."
            )
        return recipe


@dataclass(frozen=True)
class StoppingSettings:
    """Stopping early and plateaus (these need --dev_files)."""

    early_stop: bool | None = setting(None, "Stop when the dev loss no longer improves.")
    es_epochs: int = setting(25, "Epochs without improvement before stopping.", at_least=1)
    es_min_delta: float = setting(0.05, "The least fall in dev loss that counts.", at_least=0)
    es_steps: int | None = setting(
        None, "Stop by the rule of 0.6, over this many dev losses.", at_least=2, hidden=True
    )
    es_mean_th: float | None = setting(None, "By that rule, a flat loss's change.", hidden=True)
    es_std_th: float | None = setting(None, "By that rule, a flat loss's deviation.", hidden=True)
    reduce_lr_on_plateau: bool = setting(False, "Lower the rate when the dev loss stalls.")
    plateau_epochs: int = setting(10, "Epochs without improvement in a plateau.", at_least=1)
    plateau_reduction: float = setting(0.1, "The rate's factor at a plateau.", above=0, at_most=1)

    @property
    def watches_dev(self) -> bool:
        return bool(self.early_stop or self.uses_old_rule or self.reduce_lr_on_plateau)

    @property
    def uses_old_rule(self) -> bool:
        given = self.es_steps, self.es_mean_th, self.es_std_th
        return given != (None, None, None) and self.early_stop is not False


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
    freeze_layers: int = setting(0, "Leave this many of the first layers unchanged.", at_least=0)


@dataclass(frozen=True)
class DeviceSettings:
    """Hardware."""

    device: tuple[str, ...] = setting(
        (), "cpu, cuda, mps, or a list such as cuda:0,cuda:2. Default: every GPU, else the CPU."
    )
    automatic_mixed_precision: bool | None = setting(
        None,
        "Train in bf16 or fp16 on a CUDA GPU. Default: bf16 for a conformer or an encoder, and for "
        "a frozen Whisper's encodings on a CPU that has it.",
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
    one_shot_infer: Path | None = setting(None, "Finally, print this recording's transcript.")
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

    @property
    def has_dev_set(self) -> bool:
        holds_out = self.model.model == AUTO and self.data.train_files
        return bool(self.data.dev_files or self.data.auto_input_dataset or holds_out)

    @property
    def tunes_scorer(self) -> bool:
        is_automatic = self.model.model == AUTO and not self.decoder.scorer_choices()
        return bool(self.data.scorer_text or (is_automatic and self.data.train_files))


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
        if self.recipe.flat_start or self.recipe.best_by == "cer":
            flag = "--flat_start" if self.recipe.flat_start else "--best_by cer"
            raise InputError(f"{flag} needs transcripts, which pretraining lacks. Remove it.")

    def for_trainer(self) -> TrainSettings:
        shared = (
            *("train_files", "dev_files", "checkpoint_dir", "preset", "pretrained", "summary_dir"),
            *("max_unusable", "loader_processes", "checkpoint_secs", "max_to_keep"),
        )
        flags = {name: getattr(self, name) for name in shared}
        settings = settings_from(TrainSettings, flags | {"max_clip_seconds": LONGEST_RECORDING})
        return replace(settings, recipe=self.recipe, batches=self.batches, hardware=self.hardware)
