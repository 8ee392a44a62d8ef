"""Voice activity detection (VAD). native/features/vad.h has the method; here are its bands."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import features as native
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.arrays import Floats

FRAMES_PER_SECOND = 50
FLOOR_FRAMES, SHORTEST_STEADY = native.FLOOR_FRAMES, native.SHORTEST_STEADY

_EDGES = (100, 280, 470, 690, 940, 1220, 1560, 1970, 2470, 3120, 4000, 5500, 8000)  # Hz

Mask = NDArray[np.bool_]


class Activity(NamedTuple):
    """Of each frame."""

    active: Mask  # not steady in some band. The network must hear it.
    speech: Mask  # the rest is a pause, which may be cut in
    loudness: Floats  # power over the floor


def frame_samples(rate: int) -> int:
    return 2 * _analysis(rate).settings.step_samples


def overhang_samples(rate: int) -> int:
    """How far a frame's windows reach past its end."""
    settings = _analysis(rate).settings
    return settings.window_samples - settings.step_samples


def band_powers(samples: Floats, rate: int) -> Floats:
    """[frames, bands], per hertz."""
    _, extractor, edges, scales = _analysis(rate)
    return extractor.band_powers(np.ascontiguousarray(samples), edges, scales)


class BandMeter:
    """`band_powers` of audio that arrives in pieces."""

    def __init__(self, rate: int) -> None:
        self._rate, self._held = rate, np.zeros(0, np.float32)

    def feed(self, samples: Floats) -> Floats:
        """The frames that these samples complete."""
        pending = np.concatenate([self._held, samples]) if len(self._held) else samples
        powers = band_powers(pending, self._rate)
        self._held = pending[len(powers) * frame_samples(self._rate) :].copy()
        return powers


def detect(powers: Floats, *, is_live: bool = False, floor_frames: int = FLOOR_FRAMES) -> Activity:
    """Live, all frames are judged by the background of the last ones."""
    return Activity(*native.detect_voice(powers, is_live, floor_frames))


class _Analysis(NamedTuple):
    settings: FeatureSettings
    extractor: native.Extractor
    edges: list[int]  # of the bands, in bins
    scales: list[float]


@lru_cache(maxsize=16)
def _analysis(rate: int) -> _Analysis:
    settings = FeatureSettings("mfcc", rate, win_len=32, win_step=500 / FRAMES_PER_SECOND)
    window, step = settings.window_samples, settings.step_samples
    extractor = native.Extractor(native.Kind.mfcc, rate, rate / 2, window, step, False)
    highest = extractor.spectrogram(np.zeros(window, np.float32)).shape[1] - 1
    edges = np.unique(np.minimum(np.multiply(_EDGES, 2 * highest / rate).round(), highest))
    scales = 1 / (np.diff(edges) * rate * window * 3 / 8)  # 3/8 is the Hann window's mean square
    return _Analysis(settings, extractor, edges.astype(int).tolist(), scales.tolist())
