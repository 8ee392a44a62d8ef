"""A Conformer that is trained from scratch, for whole clips or in chunks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from deepspeech_pt.audio.feature_settings import FeatureSettings, Length
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.config.traits import Architecture, Chunking, require_preset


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
        require_preset(self.preset, self.presets, self.name)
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
