"""The one resampler, for whole clips and for streams."""

import numpy as np
import soxr

from deepspeech_pt.base.arrays import Floats


def resampled_length(samples: int, from_rate: int, to_rate: int) -> int:
    return (2 * samples * to_rate + from_rate) // (2 * from_rate)


def resample(samples: Floats, from_rate: int, to_rate: int) -> Floats:
    """Mono audio at another rate: exactly what a `Resampler` gives, however it is fed."""
    if from_rate == to_rate:
        return samples
    resampler = Resampler(from_rate, to_rate)
    return np.concatenate([resampler.feed(samples), resampler.finish()])


class Resampler:
    def __init__(self, from_rate: int, to_rate: int) -> None:
        self._rates = from_rate, to_rate
        self._stream = soxr.ResampleStream(from_rate, to_rate, 1) if from_rate != to_rate else None
        self._fed = self._given = 0

    def feed(self, samples: Floats) -> Floats:
        """The output that is ready, which lags the input by the filter's length."""
        samples = np.ascontiguousarray(samples, np.float32)
        ready: Floats = self._stream.resample_chunk(samples) if self._stream else samples
        self._fed += len(samples)
        self._given += len(ready)
        return ready

    def finish(self) -> Floats:
        """The rest, so that the whole has `resampled_length` samples."""
        rest = np.zeros(resampled_length(self._fed, *self._rates) - self._given, np.float32)
        if self._stream and len(rest):
            flushed = self._stream.resample_chunk(rest[:0], last=True)[: len(rest)]
            rest[: len(flushed)] = flushed
        self._given += len(rest)
        return rest
