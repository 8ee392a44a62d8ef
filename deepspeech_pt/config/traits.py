"""What other code may ask of any architecture."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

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
    default_features: ClassVar[FeatureSettings]
    # "module:function" that builds its ONNX graph without torch. Otherwise torch exports it.
    graph_builder: ClassVar[str | None] = None

    @property
    def network(self) -> str:
        """The "module:class" of its Network in deepspeech_pt.models."""
        raise NotImplementedError

    @property
    def export_formats(self) -> tuple[str, ...]:
        return ("onnx",)

    @property
    def chunking(self) -> Chunking | None:
        """None for a network that needs whole clips."""
        return None

    @property
    def model(self) -> str:
        """The value of --model that stands for it."""
        return self.name

    @property
    def flags(self) -> str:
        """Those that decide which settings it has, for a message."""
        return f"--model {self.model}"

    @property
    def has_frozen_encoder(self) -> bool:
        """Training then runs that part once for each clip, and caches its output."""
        return False

    @property
    def has_lora(self) -> bool:
        """Low-rank changes to the upper layers of its encoder."""
        return False

    @property
    def context_samples(self) -> int:
        """The length of the window that a context fills around each clip, or 0 with none."""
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

    def adamw_recipe(self) -> Recipe | None:
        """For fine-tuning and for those who set Adam's flags, if it is not the usual recipe."""
        return None

    def recipe(self) -> Recipe:
        raise NotImplementedError


def require_preset(preset: str, presets: Mapping[str, object], model: str) -> None:
    if preset not in presets:
        raise InputError(
            f"--preset must be {' or '.join(presets)} for --model {model}, not {preset!r}."
        )
