"""DeepSpeech's own network: dense layers around one LSTM."""

from dataclasses import dataclass, replace
from typing import ClassVar

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.config.traits import Architecture, Chunking

# Muon's work on a step grows with the cube of the width, and soon outweighs the step's own.
_WIDEST_FOR_MUON = 1024
WIDEST_TO_SPLICE = 512  # a wider network is for more speech than it could learn by heart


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
        if self.n_hidden > _WIDEST_FOR_MUON:
            return self.adamw_recipe()
        return replace(
            self.adamw_recipe(),
            optimizer="muon",
            learning_rate=0.004 * min(256 / self.n_hidden, 1),
            warmup=0.03,
            flat_start=0.12,
            dropout_rate=0.05,
            augment=("tempo[factor=1~0.12,domain=features]",),
            whiten_context=True,
            voice_variation=1.0,
            splice=float(self.n_hidden <= WIDEST_TO_SPLICE),
        )

    def adamw_recipe(self) -> Recipe:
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
            whiten_context=False,
            voice_variation=0.0,
            splice=0.0,
        )
