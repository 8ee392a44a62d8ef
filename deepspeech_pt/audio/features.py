"""A model's input from samples: whole, in stages, or streamed. All three give the same bits."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from deepspeech_pt._native import features as native
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.audio.samples import as_floats
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError


def mfcc(
    samples: ArrayLike, sample_rate: int = 16000, win_len: float = 32, win_step: float = 20
) -> Floats:
    """DeepSpeech's features, [frames, 26], with the window and step in milliseconds.

    `samples` is one channel: floats on a scale of -1 to 1, or int16. Only whole windows count.
    """
    extractor = FeatureExtractor(FeatureSettings("mfcc", sample_rate, win_len, win_step))
    if (floats := as_floats(samples)).ndim != 1 and not (floats.ndim == 2 and 1 in floats.shape):
        raise InputError(
            f"The samples have the shape {floats.shape}. Give one channel of one clip, as [n]."
        )
    return extractor(np.ascontiguousarray(floats.reshape(-1)))


@dataclass(frozen=True)
class FeatureExtractor:
    """Takes float32 samples [n] at the settings' rate. Threads may share one."""

    settings: FeatureSettings
    portable: bool = False  # use no optional instruction set

    def __call__(self, samples: Floats) -> Floats:
        """A new array [frames, width]."""
        if self.settings.kind == "waveform":
            return np.array(samples, dtype=np.float32)[:, None]
        return self._native.features(samples)

    def spectrogram(self, samples: Floats) -> Floats:
        """Power [frames, bins]. The kind "waveform" has no such stage."""
        return self._native.spectrogram(samples)

    def from_spectrogram(self, power: Floats) -> Floats:
        return self._native.from_spectrogram(power)

    def stream(self) -> "FeatureStream":
        return FeatureStream(self)

    @property
    def instruction_set(self) -> str:
        return self._native.instruction_set

    @property
    def _native(self) -> native.Extractor:
        return _native_extractor(self.settings, self.portable)


class FeatureStream:
    """Holds back only the samples that later windows need."""

    def __init__(self, extractor: FeatureExtractor) -> None:
        self._extractor = extractor
        self._held: Floats = np.empty(0, np.float32)
        self._to_skip = 0  # a step longer than the window leaves gaps

    def feed(self, samples: Floats) -> Floats:
        """The frames [frames, width] that these samples complete."""
        pending = np.concatenate([self._held, samples], dtype=np.float32)
        frames = self._extractor(pending[self._to_skip :])
        next_window = self._to_skip + len(frames) * self._extractor.settings.step_samples
        self._held = pending[next_window:].copy()
        self._to_skip = max(next_window - len(pending), 0)
        return frames


@lru_cache(maxsize=16)
def _native_extractor(settings: FeatureSettings, portable: bool) -> native.Extractor:
    if settings.kind == "waveform":
        raise ValueError("a waveform model's input has no spectrogram")
    return native.Extractor(
        native.Kind[settings.kind],
        settings.sample_rate,
        settings.upper_frequency or settings.sample_rate / 2,
        settings.window_samples,
        settings.step_samples,
        portable,
    )
