"""The flags that change a recipe. None means that a flag was not given."""

from dataclasses import dataclass
from typing import Any, Literal

from deepspeech_pt.base.settings import setting
from deepspeech_pt.config.recipe import Recipe


def _fine_point(help: str, **limits: Any) -> Any:
    """Of the recipe, which supplies its default. Only --helpfull shows it."""
    return setting(None, help, hidden=True, **limits)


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
    accumulate_steps: int | None = setting(
        None, "Add up this many batches for each update.", at_least=1
    )
    skip_batch_test: bool = setting(
        False, "Do not try the largest batch against the device's memory first.", hidden=True
    )


@dataclass(frozen=True)
class RecipeFlags:
    """Recipe (the defaults suit the architecture, and a run remembers what it was given)."""

    epochs: int | None = setting(
        None,
        f"Passes over the training set. Default: {Recipe.epochs}, or until --max_minutes "
        "or --max_steps.",
        at_least=0,
    )
    max_minutes: float | None = setting(
        None, "End within this time, fully trained, tested and exported.", above=0, at_most=1e6
    )
    max_steps: int | None = setting(
        None,
        "The run's steps in all, over all its commands. The schedule follows them.",
        at_least=1,
    )
    eval_steps: int | None = setting(
        None,
        "Also score dev and keep the best at every so many steps; 0 only after each epoch. "
        "Default: up to ten times in a long epoch.",
        at_least=0,
    )
    recipe: Literal["tuned", "adamw", "deepspeech"] | None = setting(
        None,
        "For DeepSpeech's network, adamw is a tuned recipe without Muon. deepspeech is the "
        "original's plain recipe: constant-rate Adam on sorted batches.",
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
    beta1: float | None = _fine_point("Adam's beta 1.", at_least=0, at_most=0.999999)
    beta2: float | None = _fine_point("Adam's beta 2.", at_least=0, at_most=0.999999)
    epsilon: float | None = _fine_point("Adam's epsilon.", above=0)
    weight_decay: float | None = setting(None, "Decoupled weight decay.", at_least=0)
    clip_gradient_norm: float | None = setting(
        None, "Scale larger gradients down to this norm; 0 turns clipping off.", at_least=0
    )
    average_weights: bool | None = _fine_point("Score and export a moving average of weights.")
    normalize_features: bool | None = _fine_point(
        "Scale a new model's features by the training set's statistics."
    )
    tuned_initialization: bool | None = _fine_point(
        "Start from tuned initial weights, not DeepSpeech's."
    )
    shuffle_batches: bool | None = setting(
        None, "Shuffle batches of similar length. Off: shortest first, in every epoch."
    )
    flat_start: float | None = _fine_point(
        "The share of the run in which loudness guides where the labels lie; 0 turns that off.",
        at_least=0,
        at_most=1,
    )
    best_by: Literal["loss", "cer"] | None = _fine_point(
        "The dev score that chooses the best checkpoint."
    )
    augment: tuple[str, ...] | None = setting(
        None,
        "An augmentation, such as 'volume[p=0.5,dbfs=-20~10]'; repeat the flag for more. "
        "These replace the recipe's own, and 'none' turns those off.",
        split_commas=False,
    )
    dropout_rate: float | None = setting(None, "Dropout.", at_least=0, at_most=0.99)
    dropout_rate2: float | None = _fine_point("For layer 2 alone.", at_most=0.99)
    dropout_rate3: float | None = _fine_point("For layer 3 alone.", at_most=0.99)
    dropout_rate4: float | None = _fine_point("After the LSTM.", at_most=0.99)
    dropout_rate6: float | None = _fine_point("For layer 5 alone.", at_most=0.99)
    lead_in: float | None = _fine_point(
        "deepspeech: teach it to write nothing in a clip's first milliseconds, and so to listen "
        "before it guesses.",
        at_least=0,
        at_most=10_000,
    )
    whiten_context: bool | None = _fine_point(
        "deepspeech, with Muon: have the first layer learn most from near frames and their changes."
    )
    freeze_feature_encoder: bool | None = _fine_point(
        "encoder, wav2vec2: leave the lowest part unchanged. Default: on with --pretrained."
    )
    gradient_checkpointing: bool | None = setting(
        None, "encoder, wav2vec2: save memory by computing each layer again for its gradient."
    )
    masked_share: float | None = _fine_point(
        "conformer, encoder, wav2vec2: the share of each clip's frames that is hidden.",
        at_least=0,
        at_most=0.9,
    )
    voice_variation: float | None = _fine_point(
        "conformer, deepspeech: how far each clip's formants and spectral tilt are moved; 0 turns "
        "that off.",
        at_least=0,
        at_most=4,
    )
    splice: float | None = _fine_point(
        "conformer, deepspeech: the weight of a second pass over each batch, cut up and shuffled; "
        "0 skips it.",
        at_least=0,
        at_most=10,
    )
    layer_drop: float | None = _fine_point(
        "encoder, wav2vec2: the chance that a step skips a layer.", at_least=0, at_most=0.9
    )
    masked_channel_share: float | None = _fine_point(
        "encoder, wav2vec2: the share of channels that is hidden.", at_least=0, at_most=0.9
    )
    adapters_only: bool | None = _fine_point(
        "MMS: of its own weights, train only the adapters. Default: on for --model encoder."
    )
    encoder_learning_rate: float | None = setting(
        None, "encoder: the peak rate of the pretrained weights, or of their LoRA.", above=0
    )
    head_only: float | None = _fine_point(
        "encoder: the share of the run before it begins to learn.", at_least=0, at_most=1
    )
    speeds: tuple[float, ...] | None = _fine_point(
        "With --freeze_encoder: the speeds to encode each clip at.", at_least=0.5, at_most=2
    )
    adversarial: float | None = _fine_point(
        "With --freeze_encoder: how far a second pass moves the encoder's output, in the direction "
        "that misleads the head most; 0 skips it.",
        at_least=0,
        at_most=1,
    )
    lora_epochs: int | None = _fine_point(
        "With --freeze_encoder: after the head, its upper layers learn low-rank changes (LoRA) for "
        "this many epochs.",
        at_least=0,
    )
    random_seed: int | None = setting(
        None, f"Seeds weights, batches and augmentation. Default: {Recipe.random_seed}.", at_least=0
    )


@dataclass(frozen=True)
class StoppingSettings:
    """Stopping early and plateaus (these need --dev_files)."""

    early_stop: bool | None = setting(None, "Stop when the dev loss no longer improves.")
    es_epochs: int | None = setting(
        None,
        f"Epochs without improvement before stopping. Default: {Recipe.es_epochs}.",
        at_least=1,
    )
    es_min_delta: float | None = setting(
        None, f"The least fall in dev loss that counts. Default: {Recipe.es_min_delta}.", at_least=0
    )
    es_steps: int | None = _fine_point(
        "Stop by the rule of 0.6, over this many dev losses.", at_least=2
    )
    es_mean_th: float | None = _fine_point("By that rule, a flat loss's change.")
    es_std_th: float | None = _fine_point("By that rule, a flat loss's deviation.")
    reduce_lr_on_plateau: bool | None = setting(None, "Lower the rate when the dev loss stalls.")
    plateau_epochs: int | None = setting(
        None,
        f"Epochs without improvement in a plateau. Default: {Recipe.plateau_epochs}.",
        at_least=1,
    )
    plateau_reduction: float | None = setting(
        None,
        f"A plateau's factor. Default: {Recipe.plateau_reduction}.",
        above=0,
        at_most=1,
    )
