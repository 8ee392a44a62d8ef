"""Turns row numbers into padded batches. These are NumPy's, so they need no shared memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from torch.utils.data import Dataset

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import EncoderOutput, Floats, Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.check import frames_needed
from deepspeech_pt.corpus.index import CorpusIndex, LostRowError
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.dataloading.cache import FeatureCache

Example = tuple[int, Floats | EncoderOutput, list[int]]  # a row's number, inputs and labels


class Indices(NamedTuple):
    """One rank's rows of a step."""

    micro_batches: Sequence[Ints]
    epoch: int | None = None  # None: no augmentation
    progress: float = 0.0  # through the run, from 0 to 1
    draws: Sequence[Ints] | None = None  # as in `Epoch`, where they differ from the rows


@dataclass(frozen=True)
class Batch:
    rows: Ints  # [batch]
    inputs: Floats  # [batch, frames, width]
    lengths: Ints  # [batch], in input frames
    labels: Ints  # every row's labels, joined
    label_lengths: Ints  # [batch]

    def part(self, first: int, end: int) -> Self:
        """Those clips, padded as they were."""
        labels = self.labels[self.label_lengths[:first].sum() : self.label_lengths[:end].sum()]
        rows, inputs, lengths = (
            self.rows[first:end],
            self.inputs[first:end],
            self.lengths[first:end],
        )
        return type(self)(rows, inputs, lengths, labels, self.label_lengths[first:end])


class EncodedBatch(Batch):
    """`inputs` are a frozen encoder's cached outputs. `lengths` still count samples."""


class Loaded(NamedTuple):
    micro_batches: list[Batch]
    lost: dict[int, str]  # rows that went bad after the check, and why


class BatchDataset(Dataset[Loaded]):
    def __init__(
        self,
        index: CorpusIndex,
        description: ModelDescription,
        augmenter: Augmenter | None = None,
        cache: FeatureCache | None = None,
    ) -> None:
        self.index, self.description = index, description
        self._augmenter, self._cache = augmenter, cache
        self._extract = FeatureExtractor(description.features)

    def __getitem__(self, indices: Indices) -> Loaded:
        loaded = Loaded([], {})
        for rows, draws in zip(
            indices.micro_batches, indices.draws or indices.micro_batches, strict=True
        ):
            by_type: dict[type, list[Example]] = {}
            for number, draw in zip(rows.tolist(), draws.tolist(), strict=True):
                try:
                    example = self._example(number, draw, indices)
                    by_type.setdefault(type(example[1]), []).append(example)
                except LostRowError as error:
                    loaded.lost[number] = str(error)
            loaded.micro_batches.extend(map(padded_batch, by_type.values()))
        return loaded

    def _example(self, number: int, draw: int, indices: Indices) -> Example:
        row = self.index.unchanged_row(number)
        labels = self.description.alphabet.encode(row.transcript or "")
        needed = max(frames_needed(labels), 1)
        try:
            return number, self._inputs(row, number, draw, needed, indices), labels
        except InputError as error:
            raise LostRowError.of(row, error) from error

    def _inputs(
        self, row: Row, number: int, draw: int, needed: int, indices: Indices
    ) -> Floats | EncoderOutput:
        """`needed` is the fewest output frames for the row's labels."""
        architecture, augmenter = self.description.architecture, self._augmenter
        if augmenter is None or indices.epoch is None:
            features = self._plain_features(row)
        else:
            turn = (
                (indices.epoch, draw),
                indices.progress,
                architecture.fewest_input_frames(needed),
            )
            if augmenter.changes_audio:
                features = augmenter.from_samples(self._samples(row), *turn)
            else:
                features = augmenter.from_features(self._plain_features(row), *turn)
        if architecture.output_frames(len(features)) < needed:
            raise InputError(f"{row.clip} has become too short for its transcript.")
        if not np.isfinite(features).all():
            raise InputError(f"{row.clip} gives features that are not finite.")
        return features

    def _plain_features(self, row: Row) -> Floats:
        def compute() -> Floats:
            return self._extract(self._samples(row))

        return self._cache.get(row.clip, compute) if self._cache else compute()

    def _samples(self, row: Row) -> Floats:
        return load(row.clip, self.description.features.sample_rate)


def padded_batch(examples: Sequence[Example]) -> Batch:
    """Of examples of one type."""
    rows, clips, labels = zip(*examples, strict=True)
    is_encoded = isinstance(clips[0], EncoderOutput)
    frames, lengths = zip(*(clips if is_encoded else ((c, len(c)) for c in clips)), strict=True)
    inputs = np.zeros((len(frames), max(map(len, frames)), frames[0].shape[1]), frames[0].dtype)
    for padded, clip in zip(inputs, frames, strict=True):
        padded[: len(clip)] = clip
    return (EncodedBatch if is_encoded else Batch)(
        np.array(rows, np.int64),
        inputs,
        np.array(lengths, np.int64),
        np.array([label for row in labels for label in row], np.int64),
        np.array([len(row) for row in labels], np.int64),
    )


def placeholder_batch(description: ModelDescription, rows: int, samples: int) -> Batch:
    """Noise with one label a row, for trying a size or for a rank that has no rows."""
    frames = description.features.frames_in(samples)
    shape = (rows, frames, description.features.width)
    inputs = np.random.default_rng(0).standard_normal(shape, np.float32)
    ones = np.ones(rows, np.int64)
    return Batch(-ones, inputs, frames * ones, 0 * ones, ones)
