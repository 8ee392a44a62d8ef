"""What an effect knows besides its input and its drawn values."""

from dataclasses import dataclass

import numpy as np

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.dataloading.augmentation.operations import Stage


@dataclass(frozen=True)
class Context:
    random: np.random.Generator
    features: FeatureSettings
    stage: Stage
    min_frames: int  # the fewest that the transcript needs

    @property
    def min_samples(self) -> int:
        return self.features.window_samples + (self.min_frames - 1) * self.features.step_samples

    def steps_in(self, milliseconds: float) -> int:
        """Whole samples or frames, whichever this stage has along its time axis."""
        samples = int(milliseconds * self.features.sample_rate / 1000)
        is_framed = self.stage in ("spectrogram", "features")
        return samples // self.features.step_samples if is_framed else samples
