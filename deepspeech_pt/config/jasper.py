"""Jasper, and QuartzNet, whose convolutions are separable."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from deepspeech_pt.audio.feature_settings import FeatureSettings, Length
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.config.traits import Architecture, require_preset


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
        require_preset(self.preset, self.presets, self.name)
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
