"""The recordings that `overlay` mixes in."""

from pathlib import Path

import numpy as np

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings

_SECONDS_READ_WHOLE = 10
_CHECK = CheckSettings(max_clip_seconds=86400, max_unusable=1)  # bad rows get a warning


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
