"""How an architecture is trained unless flags say otherwise."""

from dataclasses import dataclass, fields
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """The defaults are DeepSpeech's plain recipe. A flag of its name overrides a field."""

    epochs: int = 75
    max_minutes: float | None = None
    max_steps: int | None = None  # of the whole run
    eval_steps: int | None = None
    random_seed: int = 4568
    train_batch_size: int | None = None  # on each device
    batch_seconds: float | None = None  # over all devices
    accumulate_steps: int = 1
    freeze_layers: int = 0
    automatic_mixed_precision: bool | None = None  # None: as suits the network and the device

    early_stop: bool | None = None
    es_epochs: int = 25
    es_min_delta: float = 0.05
    es_steps: int | None = None  # any of these three turns DeepSpeech 0.6's rule on
    es_mean_th: float | None = None
    es_std_th: float | None = None
    reduce_lr_on_plateau: bool = False
    plateau_epochs: int = 10
    plateau_reduction: float = 0.1

    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = 0.001
    fine_tuning_learning_rate: float = 0.0001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    warmup: float = 0.0
    lr_decay: Literal["linear", "cosine", "none"] = "none"
    clip_gradient_norm: float = 0.0
    average_weights: bool = False
    averaging_span: tuple[float, float] = 1 / 16, 1e9  # a share of the steps, and the most
    normalize_features: bool = False
    tuned_initialization: bool = False
    shuffle_batches: bool = False
    flat_start: float = 0.0  # a share of the run
    best_by: Literal["loss", "cer"] = "loss"
    augment: tuple[str, ...] = ()
    dropout_rate: float = 0.05
    dropout_rate2: float = -1  # below zero: as dropout_rate
    dropout_rate3: float = -1
    dropout_rate4: float = 0.0
    dropout_rate6: float = -1
    encoded_share: float | None = None  # of the transcribed rows, if there is no time for all

    # None: the architecture has no such setting, so its flag is refused.
    lead_in: float | None = None  # milliseconds
    whiten_context: bool | None = None
    freeze_feature_encoder: bool | None = None
    gradient_checkpointing: bool | None = None
    masked_share: float | None = None
    masked_channel_share: float | None = None
    layer_drop: float | None = None
    adapters_only: bool | None = None
    encoder_learning_rate: float | None = None
    head_only: float | None = None  # a share of the run
    speeds: tuple[float, ...] | None = None
    adversarial: float | None = None
    lora_epochs: int | None = None
    voice_variation: float | None = None
    splice: float | None = None

    @property
    def stops_by_old_rule(self) -> bool:
        given = self.es_steps, self.es_mean_th, self.es_std_th
        return given != (None, None, None) and self.early_stop is not False

    @property
    def watches_dev(self) -> bool:
        return bool(self.early_stop or self.stops_by_old_rule or self.reduce_lr_on_plateau)


_NAMES = [field.name for field in fields(Recipe)]
OF_SOME_ARCHITECTURES = _NAMES[_NAMES.index("lead_in") :]
