"""What each operation does to an array whose first axis is time. None changes it in place."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import NDArray

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.audio.reading import load
from deepspeech_pt.audio.reading import resample as convert_rate
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.dataloading.augmentation.operations import FULL_SCALE_DBFS, Stage

_CHECK = CheckSettings(max_clip_seconds=86400, max_unusable=1)  # bad rows get a warning
_SECONDS_READ_WHOLE = 10
_COMB_PRIMES = 17, 19, 23, 29, 31
_SHORTEST_COMB = 16  # samples
_OPUS_RATES = 8000, 12000, 16000, 24000, 48000
_SPEED_STEPS = 100  # soxr is quickest with a ratio of small numbers


@dataclass(frozen=True)
class Context:
    """What an effect knows besides its input and its drawn values."""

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


class OverlaySource:
    """Checked when made. It keeps no position, so every loader process gives the same result."""

    def __init__(self, path: Path, description: ModelDescription) -> None:
        self._rate = description.features.sample_rate
        self._index = load_set([path], description, _CHECK, name="overlay", labelled=False)

    def stretch(self, length: int, random: np.random.Generator) -> Floats:
        """Consecutive clips, cycling, from a random point in a random one."""
        lengths = self._index.samples
        number = int(random.integers(len(lengths)))
        start = int(random.integers(lengths[number]))
        stretch = np.zeros(length, np.float32)
        filled = 0
        while filled < length:
            wanted = min(length - filled, int(lengths[number]) - start)
            piece = self._read(number, start, wanted)
            stretch[filled : filled + len(piece)] = piece
            filled += wanted
            number, start = (number + 1) % len(lengths), 0
        return stretch

    def _read(self, number: int, start: int, length: int) -> Floats:
        """Decodes only the part that is needed: a recording of noise can last an hour."""
        clip = self._index.row(number).clip
        if self._index.samples[number] < _SECONDS_READ_WHOLE * self._rate:
            return load(clip, self._rate)[start : start + length]
        # A second's lead settles the resampler, and keeps a rounded offset inside the file.
        lead = min(start, self._rate)
        part = clip._replace(
            offset=clip.offset + (start - lead) / self._rate, duration=(lead + length) / self._rate
        )
        return load(part, self._rate)[lead : lead + length]


def overlay(
    samples: Floats, context: Context, source: OverlaySource, snr: float, layers: int
) -> Floats:
    noise = np.zeros_like(samples)
    for _ in range(layers):
        noise += source.stretch(len(samples), context.random)
    peak = _peak(samples)
    return _with_peak(samples + _with_peak(noise, peak * _gain(-snr)), peak)


def reverb(samples: Floats, context: Context, delay: float, decay: float) -> Floats:
    response = np.zeros(len(samples))
    response[0] = 1
    for prime in _COMB_PRIMES:
        spacing = max(context.steps_in(delay * prime / _COMB_PRIMES[0]), _SHORTEST_COMB)
        echoes = response[::spacing]
        echoes += _gain(-decay) ** np.arange(len(echoes))
    size = 1 << (2 * len(samples) - 1).bit_length()  # a round one is much quicker
    wet = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))
    return _with_peak(wet[: len(samples)].astype(np.float32), _peak(samples))


def resample(samples: Floats, context: Context, rate: int) -> Floats:
    own = context.features.sample_rate
    if rate >= own:
        return samples
    return _with_length(soxr.resample(soxr.resample(samples, own, rate), rate, own), len(samples))


def codec(samples: Floats, context: Context, bitrate: int) -> Floats:
    import av

    rate = context.features.sample_rate
    opus_rate = next((allowed for allowed in _OPUS_RATES if allowed >= rate), _OPUS_RATES[-1])
    frame = av.AudioFrame.from_ndarray(convert_rate(samples, rate, opus_rate)[None], "flt", "mono")
    frame.sample_rate, frame.pts = opus_rate, 0
    encoded = io.BytesIO()  # in Ogg, which records the codec's delay, so the timing is kept
    with av.open(encoded, "w", format="ogg") as container:
        stream = container.add_stream("libopus", opus_rate, layout="mono", format="flt")
        stream.codec_context.bit_rate = bitrate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    encoded.seek(0)
    with av.open(encoded, "r", format="ogg") as container:
        pieces = [piece.to_ndarray()[0] for piece in container.decode(audio=0)]
    decoded = np.concatenate(pieces, dtype=np.float32)
    return _with_length(convert_rate(decoded, _OPUS_RATES[-1], rate), len(samples))


def volume(samples: Floats, context: Context, dbfs: float) -> Floats:
    return _with_peak(samples, _gain(dbfs - FULL_SCALE_DBFS)).clip(-1, 1)


def speed(samples: Floats, context: Context, factor: float) -> Floats:
    fastest = max(_SPEED_STEPS * len(samples) // context.min_samples, _SPEED_STEPS)
    steps = min(round(_SPEED_STEPS * factor), fastest)
    # Cubic interpolation. A sharp filter costs more to design than a short clip does to train on.
    played: Floats = soxr.resample(samples, steps, _SPEED_STEPS, "QQ")
    return played


def pitch(power: Floats, context: Context, pitch: float) -> Floats:
    bins = power.shape[1]
    stretched = _resize(power.T, max(int(bins * pitch), 1))[:bins].T
    return np.pad(stretched, ((0, 0), (0, bins - stretched.shape[1])))


def tempo(array: Floats, context: Context, factor: float, max_time: float) -> Floats:
    steps = int(len(array) / factor)
    if max_time > 0:
        steps = min(steps, context.steps_in(max_time))
    if context.stage == "signal":
        return _resize(array[:, None], max(steps, context.min_samples))[:, 0]
    return _resize(array, max(steps, context.min_frames))


def warp(power: Floats, context: Context, nt: int, nf: int, wt: float, wf: float) -> Floats:
    frames, bins = power.shape

    def shifts(deviation: float) -> Floats:
        interior = deviation * context.random.standard_normal((nt, nf), np.float32)
        grid = np.pad(interior, 1)
        across = _interpolate(grid.T, np.linspace(0, nf + 1, bins)).T
        return _interpolate(across, np.linspace(0, nt + 1, frames))

    times = np.arange(frames)[:, None] + shifts(wt * frames / (nt + 1) / 2)
    frequencies = np.arange(bins) + shifts(wf * bins / (nf + 1) / 2)
    before, after, late = _neighbours(times, frames)
    below, above, high = _neighbours(frequencies, bins)
    return _blend(
        _blend(power[before, below], power[before, above], high),
        _blend(power[after, below], power[after, above], high),
        late,
    )


def frequency_mask(power: Floats, context: Context, n: int, size: int) -> Floats:
    masked = power.copy()
    _zero_spans(masked.T, context, n, size)
    return masked


def time_mask(array: Floats, context: Context, n: int, size: float) -> Floats:
    masked = array.copy()
    _zero_spans(masked, context, n, context.steps_in(size))
    return masked


def dropout(array: Floats, context: Context, rate: float) -> Floats:
    return array * (context.random.random(array.shape, np.float32) >= rate)


def add(array: Floats, context: Context, stddev: float) -> Floats:
    return array + _noise(array, context, stddev)


def multiply(array: Floats, context: Context, stddev: float) -> Floats:
    return array * (np.float32(1) + _noise(array, context, stddev))


def _gain(decibels: float) -> float:
    return float(10 ** (decibels / 20))


def _peak(samples: Floats) -> float:
    return float(np.abs(samples).max())


def _with_peak(samples: Floats, peak: float) -> Floats:
    """Silence stays silent."""
    return samples / np.float32(_peak(samples) or 1) * np.float32(peak)


def _with_length(samples: Floats, length: int) -> Floats:
    return np.pad(samples[:length], (0, max(length - len(samples), 0)))


def _noise(like: Floats, context: Context, stddev: float) -> Floats:
    return np.float32(stddev) * context.random.standard_normal(like.shape, np.float32)


def _zero_spans(array: Floats, context: Context, count: int, size: int) -> None:
    size = min(max(size, 1), len(array) - 1)
    for start in context.random.integers(len(array) - size + 1, size=count):
        array[start : start + size] = 0


def _resize(array: Floats, rows: int) -> Floats:
    return _interpolate(array, np.arange(rows) * len(array) / rows)


def _interpolate(array: Floats, rows: NDArray[np.floating]) -> Floats:
    before, after, share = _neighbours(rows, len(array))
    return _blend(array[before], array[after], share[:, None])


def _neighbours(
    positions: NDArray[np.floating], size: int
) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """The indices on either side of each position, and the second one's share."""
    inside = np.clip(positions, 0, size - 1)
    before = inside.astype(np.intp)
    return before, np.minimum(before + 1, size - 1), (inside - before).astype(np.float32)


def _blend(first: Floats, second: Floats, share: Floats) -> Floats:
    # In this form rounding cannot make a power negative.
    blended: Floats = first * (1 - share) + second * share
    return blended
