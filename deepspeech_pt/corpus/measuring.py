"""Decodes a clip to its end, to learn its length and whether it is whole."""

import hashlib
from typing import NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import open_clip
from deepspeech_pt.audio.resampling import resampled_length
from deepspeech_pt.corpus.row import Problem


class Measurement(NamedTuple):
    """The same for every model, so that it can be remembered with the file."""

    samples: int = 0  # at the clip's own rate; of a too_long clip, as many as were decoded
    rate: int = 0
    channels: int = 0
    format: str = ""
    digest: int = 0  # of the samples, so equal for lossless copies; 0 for pure silence
    problem: Problem | None = None
    detail: str = ""
    may_pass: bool = False  # the fault lies with the disk or the machine, not with the file

    @property
    def seconds(self) -> float:
        return self.samples / self.rate if self.rate else 0.0

    def samples_at(self, rate: int) -> int:
        return resampled_length(self.samples, self.rate, rate) if self.rate else 0


def measure(clip: Clip, max_seconds: float) -> Measurement:
    samples, digest, is_silent = 0, hashlib.sha1(usedforsecurity=False), True
    try:
        with open_clip(clip) as sound:
            for block in sound.blocks:
                samples += len(block)
                if samples > max_seconds * sound.rate:
                    return Measurement(samples, sound.rate, problem="too_long")
                digest.update(np.ascontiguousarray(block).data)
                is_silent = is_silent and not block.any()
    except AudioError as error:
        may_pass = isinstance(error.__cause__, OSError)
        return Measurement(problem=error.problem, detail=error.detail, may_pass=may_pass)
    number = 0 if is_silent else int.from_bytes(digest.digest()[:8], signed=True)
    return Measurement(samples, sound.rate, sound.channels, sound.format, number)
