"""Runs the operations stage by stage, on the way from samples to features."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.dataloading.augmentation import effects
from deepspeech_pt.dataloading.augmentation.effects import Context, OverlaySource
from deepspeech_pt.dataloading.augmentation.operations import OPERATIONS, Augmentation, Stage
from deepspeech_pt.dataloading.sampler import shortening

Key = tuple[int, int]  # epoch, row
Effect = Callable[..., Floats]  # of an array, a Context and the drawn values

_PLANNED_FOR = ("speed", "sample"), ("tempo", "features")  # by the sampler, so they add no padding


class Draw(NamedTuple):
    """An operation that chance has picked for one clip."""

    augmentation: Augmentation
    effect: Effect
    values: Mapping[str, float]
    random: np.random.Generator


class Augmenter:
    """Every random number follows from the seed, the key and the operation's position.

    `progress` runs from 0 to 1 over the run. No operation leaves fewer than `min_frames` frames.
    """

    def __init__(
        self, description: ModelDescription, augmentations: Sequence[Augmentation], seed: int
    ) -> None:
        self.description = description
        self.stages = frozenset(augmentation.stage for augmentation in augmentations)
        self._seed = seed
        self._extract = FeatureExtractor(description.features)
        self._steps = [(each, _prepare(each, description)) for each in augmentations]
        self._planned = _planned_for(augmentations)

    @property
    def changes_audio(self) -> bool:
        """If not, `from_features` on cached features gives what `from_samples` would."""
        return bool(self.stages - {"features"})

    def from_samples(self, samples: Floats, key: Key, progress: float, min_frames: int) -> Floats:
        samples = self.waveform(samples, key, progress, min_frames)
        if "spectrogram" in self.stages:
            power = self.spectrogram(samples, key, progress, min_frames)
            features = self._extract.from_spectrogram(power)
        else:
            features = self._extract(samples)
        return self.from_features(features, key, progress, min_frames)

    def from_features(
        self, features: Floats, key: Key, progress: float, min_frames: int = 1
    ) -> Floats:
        return self._run("features", features, key, progress, min_frames)

    def waveform(self, samples: Floats, key: Key, progress: float, min_frames: int) -> Floats:
        """The samples after the stages "sample" and "signal"."""
        samples = self._run("sample", samples, key, progress, min_frames)
        return self._run("signal", samples, key, progress, min_frames)

    def spectrogram(self, samples: Floats, key: Key, progress: float, min_frames: int) -> Floats:
        """The power spectrogram of what `waveform` gave, after the stage "spectrogram"."""
        power = self._extract.spectrogram(samples)
        power = self._run("spectrogram", power, key, progress, min_frames)
        return np.maximum(power, np.float32(0))  # noise can push a power below zero

    def draws(self, stage: Stage, key: Key, progress: float) -> Iterator[Draw]:
        for position, (augmentation, effect) in enumerate(self._steps):
            if augmentation.stage != stage:
                continue
            random = np.random.default_rng([position, *key, self._seed])
            if random.random() < augmentation.chance:
                offsets = {name: random.uniform(-1, 1) for name in augmentation.ranges}
                if augmentation is self._planned:
                    offsets["factor"] = shortening(self._seed, *key)
                values = {
                    name: value_range.value(progress, offsets[name])
                    for name, value_range in augmentation.ranges.items()
                }
                yield Draw(augmentation, effect, values, random)

    def _run(
        self, stage: Stage, array: Floats, key: Key, progress: float, min_frames: int
    ) -> Floats:
        if not len(array):
            return array
        for draw in self.draws(stage, key, progress):
            context = Context(draw.random, self.description.features, stage, max(min_frames, 1))
            array = draw.effect(array, context, **draw.values)
        return array


def speed_spread(augmentations: Sequence[Augmentation]) -> float:
    """For the sampler: by how much, at most, a clip is played faster or slower."""
    planned = _planned_for(augmentations)
    return planned.chance * planned.ranges["factor"].radius if planned else 0.0


def _planned_for(augmentations: Sequence[Augmentation]) -> Augmentation | None:
    return next((each for each in augmentations if (each.name, each.stage) in _PLANNED_FOR), None)


def _prepare(augmentation: Augmentation, description: ModelDescription) -> Effect:
    """Finds now whatever would stop the operation later."""
    flag, operation = f"--augment {augmentation.text}", OPERATIONS[augmentation.name]
    stage = augmentation.stage
    if description.features.kind == "waveform" and stage in ("spectrogram", "features"):
        remedy = "Give it domain=signal." if operation.takes_domain else "Remove it."
        raise InputError(f"{flag}: this model reads waveforms, so it has no {stage}. {remedy}")
    effect: Effect = getattr(effects, augmentation.name)
    if augmentation.source is None:
        return effect
    try:
        return partial(effect, source=OverlaySource(augmentation.source, description))
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error
