"""Voice activity detection (VAD), band by band, with no model.

Each band has its own noise floor, so a tone or a hum hides nothing at other frequencies. Only sound
that is steady in every band counts as having no speech, however loud it is. Loudness says where
the pauses are.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.base.arrays import Floats

FRAMES_PER_SECOND = 50

_EDGES = (100, 280, 470, 690, 940, 1220, 1560, 1970, 2470, 3120, 4000, 5500, 8000)  # Hz
_VOICE = slice(1, 10)  # the bands that loudness is measured in: above hum, and on any telephone
_LOWEST_FLOOR = 3e-13  # power per hertz; the rounding noise of 16-bit audio is 1e-14
_DEEPEST_FLOOR = 1e-5  # of the highest band's: under that lie its leakage and a codec's errors

# In dB. A band is active so far above its floor: by the greater of a margin, and a multiple of its
# background's flicker from frame to frame, which is larger for narrow noise than for wide.
_MARGIN, _PER_FLICKER = 3.0, 2.2
# The notes of a chord beat, and so swell further than that. They do it without a voice's flicker.
_BEAT_MARGIN, _BEAT_FLICKER = 10.0, 0.7
# The lowest level of a short sound lies less far below its mean, so margins shrink with its length.
_SHORT_EXPONENT = 0.2

# Evidence is a band's mean power over its threshold, so 1 is activity.
_CEILING = 1.6  # one frame counts for no more, so that a click is not activity
_HINT = 0.9  # enough, near other activity
_LOUD, _CLEAR = 10 ** (5 / 10), 10 ** (25 / 10)  # above the floor, on the bands' average

# In frames.
FLOOR_FRAMES = 250  # what lasts so long without a dip is background
SHORTEST_STEADY = 40  # a shorter recording may be one tightly cut word, with no background
_SMOOTHING, _LOUDNESS_SMOOTHING, _FLICKER_SMOOTHING = 11, 3, 49
_NEAR = 50
_HANGOVER = 5

Mask = NDArray[np.bool_]


class Activity(NamedTuple):
    """Of each frame."""

    active: Mask  # not steady in some band. The network must hear it.
    speech: Mask  # the rest is a pause, which may be cut in
    loudness: Floats  # power over the floor


def frame_samples(rate: int) -> int:
    return 2 * _analysis(rate).extractor.settings.step_samples


def overhang_samples(rate: int) -> int:
    """How far a frame's windows reach past its end."""
    settings = _analysis(rate).extractor.settings
    return settings.window_samples - settings.step_samples


def band_powers(samples: Floats, rate: int) -> Floats:
    """[frames, bands], per hertz. A frame averages two spectra, or close tones would beat in it."""
    extractor, bins, scales = _analysis(rate)
    spectra = extractor.spectrogram(np.ascontiguousarray(samples))
    bands = np.add.reduceat(spectra[: len(spectra) // 2 * 2, : bins[-1]], bins[:-1], axis=1)
    powers: Floats = np.maximum((bands[::2] + bands[1::2]) * scales, _LOWEST_FLOOR)
    return powers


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
    if len(powers) < (3 if is_live else SHORTEST_STEADY):
        is_sound = (powers.max(axis=1) > 10 * _LOWEST_FLOOR) & (not is_live)
        return Activity(is_sound, is_sound, np.ones(len(powers), np.float32))
    background = partial(_last_background if is_live else _background, width=floor_frames)
    floor = background(powers, _SMOOTHING)
    ratios = powers / np.maximum(floor, _DEEPEST_FLOOR * floor.max(axis=1, keepdims=True))
    loudness = ratios[:, _VOICE].mean(axis=1)
    scale = min(len(powers) / FLOOR_FRAMES, 1) ** _SHORT_EXPONENT
    # Unbroken speech shows no background's flicker, so what is loud in all bands counts as well.
    excess = np.column_stack(
        [ratios / _thresholds(powers, background, scale), loudness / _LOUD**scale]
    )
    evidence = _smoothed(np.minimum(excess, _CEILING), _SMOOTHING).max(axis=1)
    active = (evidence > _HINT) & _widened(evidence > 1, _NEAR)
    loudness = _smoothed(loudness, _LOUDNESS_SMOOTHING)
    is_loud = (loudness > _LOUD) & _widened(active, _SMOOTHING // 2)
    # Beside clear speech, a faint sound is a breath or an echo. Elsewhere it may be all that shows
    # of speech in noise, whose weaker sounds lie hidden around and between.
    is_faint = active & ~_widened(active & (loudness > _CLEAR), _NEAR)
    speech = is_loud | _widened(is_faint, _HANGOVER)
    return Activity(active | _bridged(is_faint, _NEAR), speech, loudness)


def _thresholds(
    powers: Floats, background: Callable[[Floats, int], Floats], scale: float
) -> Floats:
    """For each frame and band, as multiples of the floor."""
    flicker = np.abs(np.diff(10 * np.log10(powers), 2, axis=0))
    flicker = np.concatenate([flicker[:1], flicker, flicker[-1:]])
    margins = scale * np.maximum(_MARGIN, _PER_FLICKER * background(flicker, _FLICKER_SMOOTHING))
    is_smooth = _smoothed(flicker, _SMOOTHING) < _BEAT_FLICKER
    return np.where(is_smooth, np.float32(10 ** (_BEAT_MARGIN / 10)), 10 ** (margins / 10))


class _Analysis(NamedTuple):
    extractor: FeatureExtractor
    bins: NDArray[np.intp]  # the bands' edges
    scales: Floats


@lru_cache(maxsize=16)
def _analysis(rate: int) -> _Analysis:
    settings = FeatureSettings("mfcc", rate, win_len=32, win_step=500 / FRAMES_PER_SECOND)
    extractor, window = FeatureExtractor(settings), settings.window_samples
    highest = extractor.spectrogram(np.zeros(window, np.float32)).shape[1] - 1
    bins = np.unique(np.minimum(np.multiply(_EDGES, 2 * highest / rate).round(), highest))
    scales = 1 / (np.diff(bins) * rate * window * 3 / 8)  # 3/8 is the Hann window's mean square
    return _Analysis(extractor, bins.astype(np.intp), scales.astype(np.float32))


def _background(values: Floats, smoothing: int, width: int) -> Floats:
    """The highest level that holds through some `width` frames around each one.

    This morphological opening follows a fan that is switched on or off, and no syllable.
    """
    width = min(width, len(values))
    lowest = _sliding(np.minimum, _smoothed(values, smoothing), width)
    margin = np.zeros((width - 1, values.shape[1]), np.float32)
    return _sliding(np.maximum, np.concatenate([margin, lowest, margin]), width)


def _last_background(values: Floats, smoothing: int, width: int) -> Floats:
    smoothing = min(smoothing, len(values))
    sums = _sliding_sum(values[-width - smoothing :], smoothing)
    lowest: Floats = sums.min(axis=0, keepdims=True) / smoothing
    return lowest


def _smoothed(values: Floats, width: int) -> Floats:
    """A centred running mean, which keeps its first and last whole value to the ends."""
    width = min(width, len(values))
    means: Floats = _sliding_sum(values, width) / np.float32(width)
    return means.take(np.arange(len(values)) - width // 2, axis=0, mode="clip")


def _sliding_sum(values: Floats, width: int) -> Floats:
    """By doubling, as a cumulative sum would lose quiet frames after loud ones."""
    if width == 1:
        return values
    halves = _sliding_sum(values, half := width // 2)
    sums = halves[:-half] + halves[half:]
    return sums[:-1] + values[width - 1 :] if width % 2 else sums


def _sliding(extreme: np.ufunc, values: Floats, width: int) -> Floats:
    covered = 1
    while step := min(covered, width - covered):
        values, covered = extreme(values[:-step], values[step:]), covered + step
    return values


def _widened(mask: Mask, reach: int) -> Mask:
    padded = np.zeros(len(mask) + 2 * reach + 1, np.int32)
    padded[reach + 1 : -reach] = mask
    totals = padded.cumsum()
    return totals[2 * reach + 1 :] > totals[: len(mask)]


def _bridged(mask: Mask, longest: int) -> Mask:
    """With its gaps of up to that length filled."""
    bridged, frames = mask.copy(), mask.nonzero()[0]
    for gap in (frames[1:] - frames[:-1] > 1).nonzero()[0].tolist():
        if frames[gap + 1] - frames[gap] <= longest + 1:
            bridged[frames[gap] : frames[gap + 1]] = True
    return bridged
