"""How an architecture is trained unless flags say otherwise."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """The defaults are DeepSpeech's plain recipe. A flag of its name overrides a field."""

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
    averaging_span: tuple[float, float] = 1 / 16, math.inf  # a share of the steps, and the most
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

    # None: the architecture has no such setting, so its flag is refused.
    lead_in: float | None = None  # milliseconds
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
    voice_variation: float | None = None
    splice: float | None = None
