"""Trains in rounds, to learn from untranscribed audio too.

Between rounds a model labels that audio, and the next round adds its surest labels to the
transcribed rows.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import blocks
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, verbosity
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex, subset, write_index
from deepspeech_pt.corpus.manifests import expand_patterns, is_manifest
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.writing import manifest_writer
from deepspeech_pt.dataloading.loader import Loader
from deepspeech_pt.inference.pauses import split_at_pauses
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.training.checkpointing import RunFolder
from deepspeech_pt.training.data import Sets
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.finishing import Finisher, deadline_for
from deepspeech_pt.training.initialization import Start, carried_on
from deepspeech_pt.training.labelling import (
    Label,
    Labeller,
    SelfLabeller,
    open_teacher,
    write_surest,
)
from deepspeech_pt.training.settings import LONGEST_RECORDING, TrainSettings
from deepspeech_pt.training.state import epochs_of
from deepspeech_pt.training.trainer import fit

OpenLoader = Callable[[Sets], AbstractContextManager[Loader]]  # every rank calls it alike

_PAUSES = PauseSettings()
_SECONDS_IN_A_SHARD = 600  # between looks at the clock
_MOST_FOR_LABELLING = 0.6  # of the time left
_FEWEST_SECONDS_FOR_A_ROUND = 20
_LEAST_TRANSCRIBED = 0.2  # of an epoch's audio. Transcribed rows are repeated to reach it


class _Round(NamedTuple):
    kept: float  # the share of the model's labels that is trained on, the surest first
    time: float  # for training, relative to the other rounds'


_SELF_TAUGHT = {
    0: _Round(0, 0.7),
    1: _Round(0.9, 1.2),
    2: _Round(0.95, 1.3),
    3: _Round(1, 1.4),
    4: _Round(1, 1.6),
}
_TAUGHT = {1: _Round(0.9, 1)}


@dataclass
class Rounds:
    """Every rank calls this in step with the others. The main one labels."""

    settings: TrainSettings
    sets: Sets
    folder: RunFolder
    scratch: Path
    world: World
    finisher: Finisher | None  # the main rank's
    open_loader: OpenLoader
    started: float

    def train(self, start: Start, recipe: Recipe) -> None:
        """The rounds that are left, as far as the time allows."""
        state, world = start.state, self.world
        is_finished = world.on_main(lambda: self.folder.is_finished(state))
        plan = self._plan
        first = 1 if is_finished else min(state.round, max(plan))
        for number in range(max(first, min(plan)), max(plan) + 1):
            sets, is_resumed = self.sets, number == state.round and not is_finished
            has_model = bool(number and state.stage and not is_resumed)
            if number and not (has_model and self._is_late()):
                sets = self._with_labels(start.description, number, is_resumed)
            if has_model:
                if self._is_late():
                    note(f"--max_minutes leaves no time for round {number}.")
                    return
                state.begin_stage(epochs_of(self.settings.recipe))
                state.learning_rate = None  # each round has its recipe's
                start = world.on_main(partial(carried_on, start, self.folder.path))
                start = replace(start, state=state)
            state.round, is_finished = number, False
            part = self._part_of_time_left(number)
            with self.open_loader(sets) as loader:
                deadline = deadline_for(self.settings, self.started, self.finisher, loader, part)
                fit(
                    self.settings,
                    start,
                    self._suited_to(sets, recipe),
                    sets,
                    loader,
                    world,
                    deadline,
                )

    def _suited_to(self, sets: Sets, recipe: Recipe) -> Recipe:
        """Hours of labels are too many for a head to learn by heart, so it needs less restraint.

        Its first rate and decay would also wipe out what its earlier rounds have learnt.
        """
        if recipe.speeds is None or not sets.model_labelled:
            return recipe
        usual: dict[str, Any] = {"weight_decay": 0.05, "adversarial": 0.1, "average_weights": False}
        if not self.settings.data.teacher:
            usual["learning_rate"] = recipe.learning_rate / 3
        flags = self.settings.recipe
        return replace(recipe, **{k: v for k, v in usual.items() if getattr(flags, k) is None})

    @property
    def _plan(self) -> dict[int, _Round]:
        return _TAUGHT if self.settings.data.teacher else _SELF_TAUGHT

    @property
    def _seconds_left(self) -> float:
        return self.started + 60 * (self.settings.recipe.max_minutes or np.inf) - time.monotonic()

    def _part_of_time_left(self, number: int) -> float:
        times = [each.time for later, each in self._plan.items() if later >= number]
        return times[0] / sum(times)

    def _is_late(self) -> bool:
        return self.world.on_main(lambda: self._seconds_left < _FEWEST_SECONDS_FOR_A_ROUND)

    def _with_labels(self, description: ModelDescription, number: int, is_resumed: bool) -> Sets:
        transcribed, clips, world = self.sets.train, self.sets.unlabelled, self.world
        assert transcribed and clips
        is_packed = any(row.clip.member for row in _rows(clips))
        file = self.folder.path / f"model-labelled-{number}.{'tar' if is_packed else 'csv'}"
        if not (is_resumed and world.on_main(file.exists)):
            # The first labelling may have to encode the clips, which all later rounds gain by.
            part, this = self._part_of_time_left(number) if number > 1 else 1, self._plan[number]
            labels = self._label(clips, description, _MOST_FOR_LABELLING * part)
            world.on_main(lambda: write_surest(labels, this.kept, clips, file))
        if self.finisher and number == max(self._plan):  # a labeller would repeat its own errors
            self.finisher.add_scorer_text(file)
        check = replace(self.settings.check, max_unusable=1.0)
        labelled = world.main_first(
            lambda: load_set([file], description, check, name="model-labelled")
        )
        ratio = labelled.samples.sum() / transcribed.samples.sum()
        repeats = max(round(ratio * _LEAST_TRANSCRIBED / (1 - _LEAST_TRANSCRIBED)), 1)
        parts = [(index, range(len(index))) for index in [*repeats * [transcribed], labelled]]
        train = subset(parts, transcribed.name, self.scratch)
        return replace(self.sets, train=train, model_labelled=len(labelled))

    def _label(self, clips: CorpusIndex, description: ModelDescription, part: float) -> list[Label]:
        """Within that part of the time left. Empty, but on the main rank."""
        settings, world = self.settings, self.world
        stop = time.monotonic() + part * self._seconds_left
        with self.open_loader(replace(self.sets, train=None)) as loader:
            labeller = world.main_first(lambda: self._labeller(loader) if world.is_main else None)
        # One shuffled order, so that labelling which is cut short still hears every source.
        order = np.random.default_rng(settings.recipe.random_seed).permutation(len(clips))
        shards = clips.samples.sum() // (_SECONDS_IN_A_SHARD * description.features.sample_rate) + 1
        with progress("Labelling", len(clips)) as advance:
            for done, numbers in enumerate(np.array_split(order, min(shards, len(order)))):
                if done and world.on_main(lambda: time.monotonic() > stop):
                    note("--max_minutes leaves no time to label the other clips.")
                    break
                shard = subset([(clips, numbers.tolist())], clips.name, self.scratch)
                # As a scored set, what a frozen encoder makes of it is kept for training.
                sets = Sets(None, None, [] if settings.data.teacher else [shard], [])
                with verbosity(logging.WARNING), self.open_loader(sets) as loader:
                    if labeller:
                        labeller.hear(shard, numbers, loader)
                advance(len(numbers))
        with self.open_loader(replace(self.sets, train=None)) as loader:
            return world.main_first(lambda: labeller.labels(loader) if labeller else [])

    def _labeller(self, loader: Loader) -> Labeller:
        data, device = self.settings.data, self.world.device
        if data.teacher:
            return open_teacher(data.teacher, data.feature_cache, device)
        assert self.finisher
        flags = self.settings.decoder
        return SelfLabeller(self.folder.path, flags, self.finisher, loader, device, self.scratch)


def unlabelled_clips(
    settings: TrainSettings, description: ModelDescription, sets: Sets, scratch: Path
) -> CorpusIndex:
    """Long recordings are cut at their pauses. Audio that one of the sets has is left out."""
    paths = expand_patterns(settings.data.unlabelled_files)
    recordings = [path for path in paths if path.is_file() and not is_manifest(path)]
    if recordings:
        with manifest_writer(listing := scratch / "recordings.csv") as add:
            for path in recordings:
                add(Row(path, 1, Clip(str(path.absolute())), ""))
        paths = [listing, *(path for path in paths if path not in recordings)]
    check = replace(settings.check, max_clip_seconds=LONGEST_RECORDING)
    index = load_set(paths, description, check, name="unlabelled", labelled=False)
    taken, overlaps = _Taken(filter(None, (sets.train, sets.dev, *sets.metrics, *sets.tests))), 0
    (folder := scratch / "unlabelled").mkdir()
    with write_index(folder) as writer:
        for whole, length in zip(_rows(index), index.samples.tolist(), strict=True):
            for row, samples in _between_pauses(whole, length, description.features.sample_rate):
                if taken.overlaps(row.clip):
                    overlaps += 1
                elif description.output_frames(samples):
                    writer.add(row._replace(transcript=""), samples)
    if overlaps:
        note(f"unlabelled: left out {overlaps:,} clips that the transcribed sets have.")
    if not writer.samples:
        raise InputError(
            "--unlabelled_files has no speech beyond that of the other sets. Add some."
        )
    return CorpusIndex(folder, index.name, index.left_out, writer.fingerprint)


class _Taken:
    """The stretches of each file that transcribed rows cover."""

    def __init__(self, indexes: Iterable[CorpusIndex]) -> None:
        self._spans: dict[object, list[tuple[float, float]]] = {}
        for row in chain.from_iterable(map(_rows, indexes)):
            self._spans.setdefault(_source(row.clip), []).append(_span(row.clip))

    def overlaps(self, clip: Clip) -> bool:
        start, end = _span(clip)
        return any(a < end and start < b for a, b in self._spans.get(_source(clip), ()))


def _source(clip: Clip) -> object:
    return clip.path.resolve(), clip.member


def _span(clip: Clip) -> tuple[float, float]:
    return clip.offset, clip.offset + (clip.duration or np.inf)


def _rows(index: CorpusIndex) -> Iterator[Row]:
    return map(index.row, range(len(index)))


def _between_pauses(row: Row, samples: int, rate: int) -> Iterator[tuple[Row, int]]:
    if samples <= _PAUSES.longest_whole * rate:
        yield row, samples
        return
    for segment in split_at_pauses(blocks(row.clip, rate), rate, _PAUSES):
        offset, length = row.clip.offset + segment.start / rate, len(segment.samples)
        yield row._replace(clip=row.clip._replace(offset=offset, duration=length / rate)), length
