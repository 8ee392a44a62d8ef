"""A model's log-probabilities for the rows of a set: for dev scores, tests, tuning and teachers."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Protocol

import numpy as np

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import EncoderOutput, Floats, Ints
from deepspeech_pt.base.errors import InputError, NoRoomError
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.corpus.index import CorpusIndex, LostRowError
from deepspeech_pt.inference.acoustic import AcousticModel

_MOST_READERS = 8


class InputCache(Protocol):
    def get(self, clip: Clip, compute: Callable[[], Floats]) -> Floats | EncoderOutput: ...


def outputs_of(
    model: AcousticModel,
    index: CorpusIndex,
    rows: Ints | None = None,
    cache: InputCache | None = None,
    most_clips: int | None = None,
) -> Iterator[tuple[int, Floats]]:
    """Each row's number and output, longest first. A row that has gone raises `LostRowError`."""
    numbers = np.arange(len(index)) if rows is None else rows
    lengths = index.samples[numbers]

    def read(number: int) -> Floats | EncoderOutput:
        def features() -> Floats:
            try:
                return model.features(load(row.clip, model.description.features.sample_rate))
            except InputError as error:
                raise LostRowError.of(row, error) from error

        row = index.unchanged_row(number)
        return cache.get(row.clip, features) if cache else features()

    groups = (numbers[group].tolist() for group in model.groups(lengths, most_clips))
    for number in numbers[model.description.output_frames(lengths) <= 0].tolist():
        yield number, model.no_frames()
    with ThreadPoolExecutor(min(core_count(), _MOST_READERS), "reader") as readers:
        begun = ((group, readers.map(read, group)) for group in chain(groups, [list[int]()]))
        for (group, inputs), _read_meanwhile in pairwise(begun):
            try:
                yield from _run(model, dict(zip(group, inputs, strict=True)))
            except NoRoomError as error:
                raise too_long_for_memory(index, group[0]) from error


def evenly_spaced(index: CorpusIndex, most: int) -> Ints:
    count = min(most, len(index))
    return np.arange(count, dtype=np.int64) * len(index) // count


def rows_within(index: CorpusIndex, samples: float) -> Ints:
    """Evenly spaced, and about that long in all."""
    share = samples / max(int(index.samples.sum()), 1)
    return evenly_spaced(index, math.ceil(share * len(index)))


def too_long_for_memory(index: CorpusIndex, number: int) -> InputError:
    row = index.row(number)
    return InputError(
        f"{row.clip} ({row.place}) does not fit in the device's free memory, even alone. Close "
        "other programs, split it, or leave it out with --max_clip_seconds. Then rerun to resume."
    )


def _run(
    model: AcousticModel, inputs: dict[int, Floats | EncoderOutput]
) -> Iterator[tuple[int, Floats]]:
    encoded = {n: each for n, each in inputs.items() if isinstance(each, EncoderOutput)}
    features = {n: each for n, each in inputs.items() if not isinstance(each, EncoderOutput)}
    if encoded:
        yield from zip(encoded, model.run_encoded(list(encoded.values())), strict=True)
    if features:
        yield from zip(features, model.run(list(features.values())), strict=True)
