"""Each architecture's sizes and traits, readable without torch."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import ClassVar

from deepspeech_pt.audio.feature_settings import FeatureSettings, Length
from deepspeech_pt.description.recipe import Recipe


@dataclass(frozen=True)
class Architecture:
    """A subclass's fields are its sizes: JSON values that a checkpoint stores.

    A field named like a flag of `ModelFlags` is set by that flag.
    """

    name: ClassVar[str]
    network: ClassVar[str]  # "module:class" of its AcousticModel in deepspeech_pt.models
    default_features: ClassVar[FeatureSettings]
    streams: ClassVar[bool] = False
    context: ClassVar[int] = 0  # input frames that a streaming step needs on either side
    has_legacy_formats: ClassVar[bool] = False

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
    streams = True
    context = 9
    has_legacy_formats = True

    n_hidden: int = 2048
    layer_norm: bool = False
    relu_clip: float = 20.0

    def recipe(self) -> Recipe:
        rate = 0.002 * min(256 / self.n_hidden, 2) ** 0.75
        return Recipe(
            learning_rate=rate,
            fine_tuning_learning_rate=rate / 2,
            beta2=0.98,
            warmup=0.1,
            lr_decay="linear",
            clip_gradient_norm=1.0,
            normalize_features=True,
            tuned_initialization=True,
            shuffle_batches=True,
        )


ARCHITECTURES: dict[str, type[Architecture]] = {traits.name: traits for traits in [DeepSpeech]}
