"""DeepSpeech's own network: dense layers around one LSTM."""

from dataclasses import dataclass
from typing import ClassVar

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.config.traits import Architecture, Chunking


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
