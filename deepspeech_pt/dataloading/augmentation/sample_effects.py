"""Effects on a waveform. None changes its input in place, and only `speed` changes its length."""

import io
from fractions import Fraction

import numpy as np
import soxr

from deepspeech_pt.audio.resampling import resample as convert_rate
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.dataloading.augmentation.context import Context
from deepspeech_pt.dataloading.augmentation.operations import FULL_SCALE_DBFS
from deepspeech_pt.dataloading.augmentation.overlay_source import OverlaySource

_COMB_PRIMES = 17, 19, 23, 29, 31
_SHORTEST_COMB = 16  # samples
_OPUS_RATES = 8000, 12000, 16000, 24000, 48000
_LARGEST_RATE_TERM = 500  # torchaudio's filter table grows with the product of a ratio's terms
_SPEED_STEPS = 100  # soxr is quickest with a ratio of small numbers


def overlay(
    samples: Floats, context: Context, source: OverlaySource, snr: float, layers: int
) -> Floats:
    noise = np.zeros_like(samples)
    for _ in range(layers):
        noise += source.stretch(len(samples), context.random)
    peak = _peak(samples)
    return _with_peak(samples + _with_peak(noise, peak * _gain(-snr)), peak)


def reverb(samples: Floats, context: Context, delay: float, decay: float) -> Floats:
    import torch
    from torchaudio.functional import fftconvolve

    # torchaudio's FFT is as long as the full result, and is slow unless that is a round number.
    fft_size = 1 << (2 * len(samples) - 2).bit_length()
    response = np.zeros(fft_size + 1 - len(samples), np.float32)
    response[0] = 1
    for prime in _COMB_PRIMES:
        spacing = max(context.steps_in(delay * prime / _COMB_PRIMES[0]), _SHORTEST_COMB)
        echoes = response[: len(samples) : spacing]
        echoes += _gain(-decay) ** np.arange(len(echoes))
    wet = fftconvolve(torch.tensor(samples), torch.from_numpy(response)).numpy()
    return _with_peak(wet[: len(samples)], _peak(samples))


def resample(samples: Floats, context: Context, rate: int) -> Floats:
    import torch
    from torchaudio import functional

    ratio = Fraction(rate, context.features.sample_rate)
    if ratio >= 1:
        return samples
    low, high = max(
        ratio.limit_denominator(_LARGEST_RATE_TERM), Fraction(1, _LARGEST_RATE_TERM)
    ).as_integer_ratio()
    signal = torch.tensor(samples)
    for rates in (high, low), (low, high):
        signal = functional.resample(signal, *rates, lowpass_filter_width=32, rolloff=0.95)
    return _with_length(signal.numpy(), len(samples))


def codec(samples: Floats, context: Context, bitrate: int) -> Floats:
    import av

    rate = context.features.sample_rate
    opus_rate = next((allowed for allowed in _OPUS_RATES if allowed >= rate), _OPUS_RATES[-1])
    frame = av.AudioFrame.from_ndarray(convert_rate(samples, rate, opus_rate)[None], "flt", "mono")
    frame.sample_rate, frame.pts = opus_rate, 0
    encoded = io.BytesIO()  # in Ogg, which records the codec's delay, so the timing is kept
    with av.open(encoded, "w", format="ogg") as container:
        stream = container.add_stream("libopus", opus_rate, layout="mono", format="flt")
        stream.bit_rate = bitrate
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


def _gain(decibels: float) -> float:
    return float(10 ** (decibels / 20))


def _peak(samples: Floats) -> float:
    return float(np.abs(samples).max())


def _with_peak(samples: Floats, peak: float) -> Floats:
    """Silence stays silent."""
    return samples / np.float32(_peak(samples) or 1) * np.float32(peak)


def _with_length(samples: Floats, length: int) -> Floats:
    return np.pad(samples[:length], (0, max(length - len(samples), 0)))
