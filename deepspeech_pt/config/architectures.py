"""Each architecture's sizes and traits, readable without torch."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from deepspeech_pt.audio.feature_settings import FeatureSettings, Length
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.recipe import Recipe


class Chunking(NamedTuple):
    """How a network streams, in input frames.

    A step takes `history`, any whole number of chunks, and `look_ahead`. Beyond a clip's ends the
    frames are zeros.
    """

    chunk: int  # a multiple of the stride
    history: int
    look_ahead: int


@dataclass(frozen=True)
class Architecture:
    """A subclass's fields are its sizes: JSON values that a checkpoint stores.

    A field named like a flag of `ModelFlags` is set by that flag.
    """

    name: ClassVar[str]
    network: ClassVar[str]  # "module:class" of its Network in deepspeech_pt.models
    default_features: ClassVar[FeatureSettings]
    export_formats: ClassVar[tuple[str, ...]] = ("onnx",)
    # "module:function" that builds its ONNX graph without torch. Otherwise the network is traced.
    graph_builder: ClassVar[str | None] = None
    takes_pretrained: ClassVar[bool] = False  # its sizes come from Hugging Face's files
    adds_head: ClassVar[bool] = False  # of fresh layers, so that --pretrained begins a new model
    transcribes: ClassVar[bool] = True

    @property
    def chunking(self) -> Chunking | None:
        """None for a network that needs whole clips."""
        return None

    @property
    def flags(self) -> str:
        """Those that decide which settings it has, for a message."""
        return f"--model {self.name}"

    @property
    def context_samples(self) -> int:
        """How much training speech a new model listens to once, to hear each clip beside it."""
        return 0

    @property
    def stride(self) -> int:
        """Input frames for each output frame."""
        return 1

    def output_frames(self, input_frames: Length) -> Length:
        return input_frames

    def fewest_input_frames(self, output_frames: int) -> int:
        candidates = range((output_frames + 2) * self.stride + 1)
        return bisect_left(candidates, output_frames, key=self.output_frames)

    def recipe(self) -> Recipe:
        raise NotImplementedError


@dataclass(frozen=True)
class DeepSpeech(Architecture):
    name = "deepspeech"
    network = "deepspeech:DeepSpeechNetwork"
    default_features = FeatureSettings()
    export_formats = ("onnx", "pb", "pbmm", "tflite")
    graph_builder = "deepspeech_onnx:build_graph"
    context: ClassVar[int] = 9  # frames on either side

    n_hidden: int = 2048
    layer_norm: bool = False
    relu_clip: float = 20.0

    def __post_init__(self) -> None:
        if not (type(self.n_hidden) is int and self.n_hidden > 0 and 0 < self.relu_clip < 1e38):
            raise InputError("--n_hidden and --relu_clip must be positive, and fit a float32.")

    @property
    def chunking(self) -> Chunking:
        return Chunking(1, self.context, self.context)

    def recipe(self) -> Recipe:
        rate = min(0.003 * 256 / self.n_hidden, 0.004)
        return Recipe(
            learning_rate=rate,
            fine_tuning_learning_rate=rate / 4,
            beta2=0.98,
            warmup=0.1,
            lr_decay="linear",
            clip_gradient_norm=1.0,
            normalize_features=True,
            tuned_initialization=True,
            shuffle_batches=True,
            weight_decay=0.2,
            average_weights=True,
            dropout_rate=0.25,
            lead_in=160,
            augment=("speed[factor=1~0.1]",),
        )


class Layout(NamedTuple):
    """A Jasper or QuartzNet preset. Checkpoints name it, so it must never change."""

    n_hidden: int  # channels of the first layer; other widths are multiples of it
    first_kernel: int
    blocks: list[tuple[int, float]]  # kernel and width
    repeats: int  # convolutions in a block
    last_kernel: int
    last_widths: tuple[float, float]  # of the dilated layer, and of the pointwise one after it


@dataclass(frozen=True)
class Jasper(Architecture):
    name = "jasper"
    network = "jasper:JasperNetwork"
    default_features = FeatureSettings("log_mel", win_len=20, win_step=10)
    separable: ClassVar[bool] = False
    dense_residuals: ClassVar[bool] = True
    presets: ClassVar[Mapping[str, Layout]] = {
        "small": Layout(64, 11, [(5, 1), (7, 1), (9, 1)], 2, 9, (1.5, 2)),
        "10x5": Layout(
            256, 11, sorted(2 * [(11, 1), (13, 1.5), (17, 2), (21, 2.5), (25, 3)]), 5, 29, (3.5, 4)
        ),
    }

    preset: str = "small"
    n_hidden: int = 0  # 0: the preset's

    def __post_init__(self) -> None:
        _require_preset(self.preset, self.presets, self.name)
        object.__setattr__(self, "n_hidden", self.n_hidden or self.layout.n_hidden)

    @property
    def layout(self) -> Layout:
        return self.presets[self.preset]

    @property
    def stride(self) -> int:
        return 2

    def output_frames(self, input_frames: Length) -> Length:
        return (input_frames + 1) // 2

    def recipe(self) -> Recipe:
        rate = 0.005 * min(128 / self.n_hidden, 1) if self.preset == "small" else 0.001
        return Recipe(
            learning_rate=rate,
            fine_tuning_learning_rate=rate / 4,
            beta2=0.98,
            weight_decay=0.1,
            warmup=0.1,
            lr_decay="linear",
            clip_gradient_norm=1.0,
            normalize_features=True,
            shuffle_batches=True,
            dropout_rate=0.1,
        )


@dataclass(frozen=True)
class QuartzNet(Jasper):
    name = "quartznet"
    separable = True
    dense_residuals = False
    presets: ClassVar[Mapping[str, Layout]] = {
        "small": Layout(128, 11, [(9, 1), (11, 1), (13, 1)], 2, 13, (1, 2)),
        "15x5": Layout(
            256, 33, sorted(3 * [(33, 1), (39, 1), (51, 2), (63, 2), (75, 2)]), 5, 87, (2, 4)
        ),
    }


class ConformerLayout(NamedTuple):
    """Checkpoints name a preset, so it must never change."""

    n_hidden: int
    n_layers: int
    channels: int  # of the subsampling
    kernel: int
    expansion: int  # in the feed-forward layers
    heads: int
    attention_every: int  # blocks
    reach: int  # chunks that attention sees on either side


@dataclass(frozen=True)
class Conformer(Architecture):
    name = "conformer"
    network = "conformer:ConformerNetwork"
    default_features = FeatureSettings("log_mel", win_len=25, win_step=10)
    chunk: ClassVar[int] = 60  # input frames
    presets: ClassVar[Mapping[str, ConformerLayout]] = {
        "small": ConformerLayout(128, 4, 32, 9, 2, 4, 3, 2),
        "medium": ConformerLayout(256, 12, 64, 15, 4, 4, 1, 4),
        "large": ConformerLayout(512, 18, 128, 15, 4, 8, 1, 4),
    }

    preset: str = "small"
    n_hidden: int = 0  # 0: the preset's
    n_layers: int = 0
    streaming: bool = False

    def __post_init__(self) -> None:
        _require_preset(self.preset, self.presets, self.name)
        object.__setattr__(self, "n_hidden", self.n_hidden or self.layout.n_hidden)
        object.__setattr__(self, "n_layers", self.n_layers or self.layout.n_layers)
        if self.n_hidden % (heads := self.layout.heads):
            raise InputError(f"--n_hidden must be a multiple of {heads}, the attention's heads.")

    @property
    def layout(self) -> ConformerLayout:
        return self.presets[self.preset]

    @property
    def attended_chunks(self) -> tuple[int, int]:
        """Before a frame's own chunk, and after it."""
        reach = self.layout.reach
        return (2 * reach, 0) if self.streaming else (reach, reach)

    @property
    def chunking(self) -> Chunking | None:
        return Chunking(self.chunk, 0, 0) if self.streaming else None

    @property
    def stride(self) -> int:
        return 2

    def output_frames(self, input_frames: Length) -> Length:
        return (input_frames + 1) // 2

    def recipe(self) -> Recipe:
        rate = 0.008 * min(128 / self.n_hidden, 1)
        return Recipe(
            optimizer="muon",
            learning_rate=rate,
            fine_tuning_learning_rate=rate / 4,
            beta2=0.98,
            weight_decay=0.2,
            warmup=0.03,
            lr_decay="linear",
            clip_gradient_norm=1.0,
            tuned_initialization=True,
            shuffle_batches=True,
            flat_start=0.15,
            best_by="cer",
            dropout_rate=0.05,
            augment=("tempo[factor=1~0.12,domain=features]",),
            masked_share=0.1,
            voice_variation=1.0,
            splice=0.0,
        )


@dataclass(frozen=True)
class FromPretrained(Architecture):
    """`config` holds the settings of a transformers config.json that shape the network."""

    default_features = FeatureSettings("waveform")
    takes_pretrained = True

    pretrained: str | None = None
    pretrained_language: str | None = None
    normalize_audio: bool = True
    config: dict[str, Any] = field(default_factory=dict, hash=False)
    base_model: str | None = None  # the published model behind `pretrained`, never as a path
    licence: str | None = None  # of that model

    @property
    def model_type(self) -> str:
        return str(self.config.get("model_type", "wav2vec2"))

    @property
    def width(self) -> int:
        return int(self.config.get("d_model") or self.config["hidden_size"])

    @property
    def has_adapters(self) -> bool:
        return bool(self.config.get("adapter_attn_dim") and self.config["do_stable_layer_norm"])

    @property
    def stride(self) -> int:
        return math.prod(step for _, step in self._windows)

    def output_frames(self, input_frames: Length) -> Length:
        frames = input_frames
        for size, step in self._windows:
            frames = (frames - size) // step + 1
        return frames * (frames > 0)

    @property
    def _windows(self) -> list[tuple[int, int]]:
        """The size and step of each stage that shortens the input."""
        if self.model_type == "whisper":
            return [(1, 320)]
        if self.model_type == "wav2vec2-bert":
            return [(400, 160), (2, 2)]
        return list(zip(self.config["conv_kernel"], self.config["conv_stride"], strict=True))


@dataclass(frozen=True)
class Encoder(FromPretrained):
    name = "encoder"
    network = "encoder_head:EncoderNetwork"
    adds_head = True

    encoder_layers: int = 0
    mixed_layers: list[int] = field(default_factory=list, hash=False)  # counted from 1
    freeze_encoder: bool = False
    n_hidden: int = 128  # of the head
    n_layers: int = 3
    context_checksum: int = 0  # of the training speech that Whisper's context depends on
    synthetic_context: bool = False  # in release 0.2.0 it was that speech itself

    @property
    def flags(self) -> str:
        how = "with" if self.freeze_encoder else "without"
        return f"--model encoder on {self.pretrained}, {how} --freeze_encoder"

    @property
    def context_samples(self) -> int:
        return (
            self.config["max_source_positions"] * self.stride if self.model_type == "whisper" else 0
        )

    @property
    def encoding_width(self) -> int:
        return len(self.mixed_layers) * self.width + 1

    def recipe(self) -> Recipe:
        rate = 0.006 * min(128 / self.n_hidden, 1) ** 0.5
        head = Recipe(
            optimizer="muon",
            learning_rate=rate,
            fine_tuning_learning_rate=rate / 4,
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
            return replace(
                head,
                speeds=(0.9, 1.0, 1.1),
                adversarial=0.15,
                weight_decay=0.4,
                # The last steps learn the sentences by heart, which leaves a scorer less to add.
                average_weights=True,
                averaging_span=(1 / 3, 1000),
                flat_start=0.07,
                normalize_features=True,
            )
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


@dataclass(frozen=True)
class Wav2Vec2(FromPretrained):
    name = "wav2vec2"
    network = "wav2vec2:Wav2Vec2Network"
    export_formats = ("onnx", "transformers")
    # The keys of transformers' Wav2Vec2Config that shape the network, with their defaults there.
    base_config: ClassVar[Mapping[str, Any]] = {
        "conv_dim": [512] * 7,
        "conv_kernel": [10, 3, 3, 3, 3, 2, 2],
        "conv_stride": [5, 2, 2, 2, 2, 2, 2],
        "conv_bias": False,
        "feat_extract_norm": "group",
        "feat_extract_activation": "gelu",
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-5,
        "do_stable_layer_norm": False,
        "adapter_attn_dim": None,
        "num_conv_pos_embeddings": 128,
        "num_conv_pos_embedding_groups": 16,
        "num_codevector_groups": 2,
        "num_codevectors_per_group": 320,
        "codevector_dim": 256,
        "proj_codevector_dim": 256,
        "num_negatives": 100,
        "contrastive_logits_temperature": 0.1,
        "diversity_loss_weight": 0.1,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "small": {
            "conv_dim": [64, 64, 128, 128],
            "conv_kernel": [80, 8, 4, 2],
            "conv_stride": [20, 4, 2, 2],
            "hidden_size": 128,
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "intermediate_size": 384,
            "do_stable_layer_norm": True,
            "num_conv_pos_embeddings": 31,
            "num_conv_pos_embedding_groups": 8,
            "num_codevectors_per_group": 64,
            "codevector_dim": 64,
            "proj_codevector_dim": 64,
        },
        "base": {},
    }

    preset: str | None = None

    def recipe(self) -> Recipe:
        rate = 0.002 * min(128 / int(self.config["hidden_size"]), 1)
        return Recipe(
            learning_rate=rate,
            fine_tuning_learning_rate=rate * min(128 / int(self.config["hidden_size"]), 1),
            beta2=0.98,
            warmup=0.1,
            lr_decay="linear",
            clip_gradient_norm=1.0,
            shuffle_batches=True,
            dropout_rate=0.1,
            freeze_feature_encoder=self.pretrained is not None,
            gradient_checkpointing=False,
            adapters_only=False if self.has_adapters and self.transcribes else None,
            masked_share=0.1,
            masked_channel_share=0.0 if self.transcribes else None,
            layer_drop=0.05 if self.config["num_hidden_layers"] >= 12 else 0.0,
        )


@dataclass(frozen=True)
class Wav2Vec2Pretraining(Wav2Vec2):
    """What `ds-pretrain` trains: the same encoder, with a quantiser in place of an output layer."""

    name = "wav2vec2-pretraining"
    network = "wav2vec2_pretraining:PretrainingNetwork"
    transcribes = False

    def recipe(self) -> Recipe:
        return replace(
            super().recipe(),
            epsilon=1e-6,
            weight_decay=0.01,
            dropout_rate=0.0,
            freeze_feature_encoder=False,
            masked_share=0.5,
        )


def _require_preset(preset: str, presets: Mapping[str, object], model: str) -> None:
    if preset not in presets:
        raise InputError(
            f"--preset must be {' or '.join(presets)} for --model {model}, not {preset!r}."
        )


_ALL: list[type[Architecture]] = [
    DeepSpeech,
    Conformer,
    Jasper,
    QuartzNet,
    Encoder,
    Wav2Vec2,
    Wav2Vec2Pretraining,
]
ARCHITECTURES = {traits.name: traits for traits in _ALL}
