"""A speech encoder of one of the published families, under a head.

| `head`    | What is on the encoder                                                         |
|-----------|--------------------------------------------------------------------------------|
| conformer | Conformer blocks on a mix of its layers                                        |
| linear    | One layer on its output, as in transformers' models for CTC                    |
| both      | The published linear layer, and blocks that learn what to add to its logits    |
| quantiser | What wav2vec 2.0 is pretrained with. Such a model has no labels                |
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from deepspeech_pt.audio.feature_settings import FeatureSettings, Length
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.config.traits import Architecture

Head = Literal["conformer", "linear", "both", "quantiser"]

LINEAR_MODEL = "wav2vec2"  # the value of --model for an encoder without Conformer blocks

Rounding = Literal["bfloat16", "int8", "int7"]

LORA_RANK = 32
LORA_RECIPE: dict[str, Any] = {  # where it differs from that of the head alone
    "epochs": 12,
    "learning_rate": 0.002,
    "fine_tuning_learning_rate": 0.002,
    "weight_decay": 0.2,
    "average_weights": False,
    "flat_start": 0.0,
}


@dataclass(frozen=True)
class Encoder(Architecture):
    """`config` holds the settings of a transformers config.json that shape the network."""

    name = "encoder"
    default_features = FeatureSettings("waveform")

    head: Head = "conformer"
    pretrained: str | None = None
    pretrained_language: str | None = None
    preset: str | None = None  # with nothing pretrained
    normalize_audio: bool = True
    config: dict[str, Any] = field(default_factory=dict, hash=False)
    base_model: str | None = None  # the published model behind `pretrained`, never as a path
    licence: str | None = None  # of that model

    # Only for a head with Conformer blocks:
    encoder_layers: int = 0
    mixed_layers: list[int] = field(default_factory=list, hash=False)  # counted from 1
    freeze_encoder: bool = False
    n_hidden: int = 128
    n_layers: int = 3
    lora_rank: int = 0  # in the layers above the first that is mixed
    context_checksum: int = 0  # of the training speech that Whisper's context depends on
    synthetic_context: bool = False  # in release 0.2.0 it was that speech itself
    context_clusters: int = 0  # that stand for the context's frames; with 0, it has them all

    def __post_init__(self) -> None:
        if self.head not in get_args(Head):
            raise ValueError(f"no head is called {self.head!r}")

    @property
    def network(self) -> str:
        if self.head == "quantiser":
            return "wav2vec2_pretraining:PretrainingNetwork"
        return f"encoder_head:{'Linear' if self.head == 'linear' else 'Conformer'}HeadNetwork"

    @property
    def export_formats(self) -> tuple[str, ...]:
        return ("onnx",) if self.mixed_layers else ("onnx", "transformers")

    @property
    def model(self) -> str:
        return self.name if self.mixed_layers else LINEAR_MODEL

    @property
    def flags(self) -> str:
        how = "with" if self.freeze_encoder else "without"
        return super().flags + f" on {self.pretrained}, {how} --freeze_encoder" * bool(
            self.mixed_layers
        )

    @property
    def has_frozen_encoder(self) -> bool:
        return self.freeze_encoder

    @property
    def has_lora(self) -> bool:
        return self.lora_rank > 0

    @property
    def has_linear_layer(self) -> bool:
        return self.head in ("linear", "both")

    @property
    def model_type(self) -> str:
        return str(self.config["model_type"])

    @property
    def width(self) -> int:
        return int(self.config.get("d_model") or self.config["hidden_size"])

    @property
    def has_adapters(self) -> bool:
        return bool(self.config.get("adapter_attn_dim") and self.config["do_stable_layer_norm"])

    @property
    def context_samples(self) -> int:
        return (
            self.config["max_source_positions"] * self.stride if self.model_type == "whisper" else 0
        )

    @property
    def encoding_width(self) -> int:
        return (len(self.mixed_layers) + self.has_linear_layer) * self.width + 3

    @property
    def pooling(self) -> int:
        """Frames of the layers for each of output: w2v-BERT may end in a strided block."""
        return 2 if self.config.get("add_adapter") else 1

    @property
    def stride(self) -> int:
        return math.prod(step for _, step in self._windows) * self.pooling

    def layer_frames(self, input_frames: Length) -> Length:
        frames = input_frames
        for size, step in self._windows:
            frames = (frames - size) // step + 1
        return frames * (frames > 0)

    def output_frames(self, input_frames: Length) -> Length:
        return (self.layer_frames(input_frames) + self.pooling - 1) // self.pooling

    @property
    def _windows(self) -> list[tuple[int, int]]:
        """The size and step of each stage that shortens the input."""
        if self.model_type == "whisper":
            return [(1, 320)]
        if self.model_type == "wav2vec2-bert":
            return [(400, 160), (2, 2)]
        return list(zip(self.config["conv_kernel"], self.config["conv_stride"], strict=True))

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        """What it may encode in while it is frozen. No other family's results were tried so."""
        if self.model_type == "whisper":
            return "bfloat16", "int8", "int7"
        return ("int8", "int7") if self.model_type == "wav2vec2-bert" else ()

    def recipe(self) -> Recipe:
        return self._conformer_recipe() if self.mixed_layers else self._linear_recipe()

    def _conformer_recipe(self) -> Recipe:
        rate = 0.006 * min(128 / self.n_hidden, 1) ** 0.5
        head = Recipe(
            optimizer="muon",
            learning_rate=rate,
            # Beside a published layer the blocks are new, though the run fine-tunes.
            fine_tuning_learning_rate=rate / (1 if self.has_linear_layer else 4),
            beta2=0.98,
            weight_decay=0.2,
            warmup=0.05,
            lr_decay="linear",
            clip_gradient_norm=1.0,
            shuffle_batches=True,
            flat_start=0.15,
            best_by="cer",
            dropout_rate=0.1,
        )
        if self.freeze_encoder:
            may_have_lora = self.mixed_layers[1:] and not self.has_linear_layer
            frozen = replace(
                head,
                lora_epochs=0 if may_have_lora else None,
                encoder_learning_rate=0.0007 if may_have_lora else None,
                speeds=(0.9, 1.0, 1.1),
                adversarial=0.15,  # worth over a point of CER on 15 minutes of Mboshi
                weight_decay=0.4,
                # The last steps learn the sentences by heart, which leaves a scorer less to add.
                average_weights=True,
                averaging_span=(1 / 3, 1000),
                flat_start=0.07,
                normalize_features=True,
            )
            return replace(frozen, **LORA_RECIPE) if self.has_lora else frozen
        # fairseq's masks start at random places, so its 0.65 and 0.25 cover these shares. Whisper
        # never learnt to fill in what is hidden.
        return replace(
            head,
            encoder_learning_rate=5e-5,
            head_only=0.25,
            adapters_only=self.has_adapters or None,
            freeze_feature_encoder=True,
            gradient_checkpointing=False,
            masked_share=0.1 if self.model_type == "whisper" else 0.48,
            masked_channel_share=0.1 if self.model_type == "whisper" else 0.22,
            layer_drop=0.0 if self.model_type == "whisper" else 0.1,
            augment=("speed[factor=1~0.1]",),
        )

    def _linear_recipe(self) -> Recipe:
        narrowness = min(128 / self.width, 1)
        shared = Recipe(
            learning_rate=0.002 * narrowness,
            fine_tuning_learning_rate=0.002 * narrowness * narrowness,
            beta2=0.98,
            warmup=0.1,
            lr_decay="linear",
            clip_gradient_norm=1.0,
            shuffle_batches=True,
            freeze_feature_encoder=False,
            gradient_checkpointing=False,
            layer_drop=0.05 if self.config["num_hidden_layers"] >= 12 else 0.0,
        )
        if self.head == "quantiser":
            return replace(
                shared, epsilon=1e-6, weight_decay=0.01, dropout_rate=0.0, masked_share=0.5
            )
        return replace(
            shared,
            dropout_rate=0.1,
            freeze_feature_encoder=self.pretrained is not None,
            adapters_only=False if self.has_adapters else None,
            masked_share=0.1,
            masked_channel_share=0.0,
        )
