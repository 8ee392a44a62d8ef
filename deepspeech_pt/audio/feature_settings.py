"""What a model's input is, and how many frames a clip yields."""

from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from deepspeech_pt.base.arrays import Ints

Length = TypeVar("Length", int, Ints)

_WIDTHS = {"mfcc": 26, "log_mel": 64, "waveform": 1}


@dataclass(frozen=True)
class FeatureSettings:
    """For the kind "waveform" a frame is one sample, and the window and step are unused."""

    kind: Literal["mfcc", "log_mel", "waveform"] = "mfcc"
    sample_rate: int = 16000
    win_len: float = 32  # ms
    win_step: float = 20  # ms

    @property
    def width(self) -> int:
        return _WIDTHS[self.kind]

    @property
    def window_samples(self) -> int:
        return self._samples_in(self.win_len)

    @property
    def step_samples(self) -> int:
        return self._samples_in(self.win_step)

    def frames_in(self, samples: Length) -> Length:
        frames = np.maximum((samples - self.window_samples) // self.step_samples + 1, 0)
        return int(frames) if isinstance(samples, int) else frames

    def _samples_in(self, milliseconds: float) -> int:
        # Rounds down, as DeepSpeech's client does.
        return 1 if self.kind == "waveform" else int(self.sample_rate * milliseconds / 1000)
