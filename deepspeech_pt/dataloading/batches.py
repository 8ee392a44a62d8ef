"""Turns row numbers into padded arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats, Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.checking import frames_needed
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.dataloading.cache import FeatureCache


@dataclass(frozen=True)
class Request:
    """The rows of one step, in the pieces that pass through the network together."""

    index: CorpusIndex
    pieces: Sequence[Ints]
    epoch: int | None = None  # None: no augmentation
    progress: float = 0.0  # through the run, from 0 to 1


@dataclass(frozen=True)
class Batch:
    rows: Ints  # [batch]
    inputs: Floats  # [batch, frames, width]
    lengths: Ints  # [batch], in input frames
    labels: Ints  # every row's labels, joined
    label_lengths: Ints  # [batch]


@dataclass(frozen=True)
class Delivery:
    batches: Sequence[Batch]
    failures: Sequence[tuple[Row, str]]  # rows that went bad after the check, and why


class BatchMaker:
    def __init__(
        self,
        description: ModelDescription,
        augmenter: Augmenter | None = None,
        cache: FeatureCache | None = None,
    ) -> None:
        self._description, self._augmenter, self._cache = description, augmenter, cache
        self._extract = FeatureExtractor(description.features)

    def __call__(self, request: Request) -> Delivery:
        batches, failures = [], []
        for piece in request.pieces:
            examples = {}
            for number in piece.tolist():
                row = request.index.row(number)
                try:
                    examples[number] = self._example(row, number, request)
                except InputError as error:
                    failures.append((row, str(error)))
            if examples:
                batches.append(_pad(examples))
        return Delivery(batches, failures)

    def _example(self, row: Row, number: int, request: Request) -> tuple[Floats, list[int]]:
        labels = self._description.alphabet.encode(row.transcript or "")
        needed = max(frames_needed(labels), 1)
        architecture = self._description.architecture
        if self._augmenter is None or request.epoch is None:
            features = self._plain_features(row)
        elif self._augmenter.changes_audio:
            features = self._augmenter.from_samples(
                self._samples(row),
                (request.epoch, number),
                request.progress,
                architecture.fewest_input_frames(needed),
            )
        else:
            features = self._augmenter.from_features(
                self._plain_features(row), (request.epoch, number), request.progress
            )
        if architecture.output_frames(len(features)) < needed:
            raise InputError(f"{row.clip} has become too short for its transcript.")
        if not np.isfinite(features).all():
            raise InputError(f"{row.clip} gives features that are not finite.")
        return features, labels

    def _plain_features(self, row: Row) -> Floats:
        def compute() -> Floats:
            return self._extract(self._samples(row))

        return self._cache.get(row.clip, compute) if self._cache else compute()

    def _samples(self, row: Row) -> Floats:
        return load(row.clip, self._description.features.sample_rate)


def _pad(examples: dict[int, tuple[Floats, list[int]]]) -> Batch:
    features, labels = zip(*examples.values(), strict=True)
    lengths = np.array([len(clip) for clip in features], np.int64)
    inputs = np.zeros((len(features), lengths.max(), features[0].shape[1]), np.float32)
    for padded, clip in zip(inputs, features, strict=True):
        padded[: len(clip)] = clip
    return Batch(
        np.array(list(examples), np.int64),
        inputs,
        lengths,
        np.array([label for row in labels for label in row], np.int64),
        np.array([len(row) for row in labels], np.int64),
    )
