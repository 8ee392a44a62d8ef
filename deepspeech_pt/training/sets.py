"""The checked sets of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.atomic import unguarded
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.unlabelled import in_segments, load_unlabelled
from deepspeech_pt.dataloading.mixing import Mix
from deepspeech_pt.evaluation.outputs import evenly_spaced
from deepspeech_pt.evaluation.results import Standing
from deepspeech_pt.evaluation.unheard import Learnt
from deepspeech_pt.training.plan import RunPlan

_FEWEST_DEV_ROWS, _TRAINING_ROWS_AS_DEV = 10, 100


class Split(NamedTuple):
    """How `auto` has divided --train_files. A row that overlaps both parts is in neither."""

    whole: CorpusIndex
    train: Ints
    dev: Ints


@dataclass(frozen=True)
class Sets:
    train: CorpusIndex | None = None
    dev: CorpusIndex | None = None
    metrics: Sequence[CorpusIndex] = ()
    tests: Sequence[CorpusIndex] = ()
    unlabelled: CorpusIndex | None = None  # whole recordings
    pseudo_labelled: int = 0  # how many of the last rows of `train` are

    mix: Mix | None = None  # of `train`, with --train_weights
    split: Split | None = None
    learnt: Learnt = field(default_factory=Learnt)  # once the model has trained on `train`
    standings: Mapping[str, Standing] = field(default_factory=dict)  # by the scored sets' names
    is_dev_remembered: bool = False

    @property
    def scored(self) -> list[CorpusIndex]:
        return [index for index in (*self.tests, self.dev, *self.metrics) if index]

    @property
    def fingerprints(self) -> dict[str, str]:
        return {index.name: index.fingerprint for index in (self.train, *self.scored) if index}


def load_sets(plan: RunPlan, scratch: Path, lists: Path | None = None) -> Sets:
    """As the manifests have them. Unusable rows are listed in the folder `lists`."""
    data, check, description = plan.data, plan.check, plan.description
    if seconds := plan.segment_seconds:
        named = {"train": data.train_files, "dev": data.dev_files}
        whole = (
            load_unlabelled(files, description, check, name, lists)
            for name, files in named.items()
            if files
        )
        first, *others = (
            in_segments(each, seconds, description.features.sample_rate, scratch) for each in whole
        )
        return Sets(first, next(iter(others), None))
    load = partial(load_set, description=description, settings=check, list_folder=lists)
    scored = partial(load, scored=True)
    train = dev = unlabelled = None
    metrics = []
    if files := data.train_files:
        train = load(files, name="train", limit=data.limit_train, reverse=data.reverse_train)
        metrics = [scored([f], name=name) for name, f in _numbered("metrics", data.metrics_files)]
    if data.dev_files and (train or plan.tunes or plan.export.export_dir):
        dev = scored(data.dev_files, name="dev", limit=data.limit_dev, reverse=data.reverse_dev)
    tests = [
        scored([file], name=name, limit=data.limit_test, reverse=data.reverse_test)
        for name, file in _numbered("test", data.test_files)
    ]
    if data.unlabelled_files:
        unlabelled = load_unlabelled(data.unlabelled_files, description, check, "unlabelled")
    return Sets(train, dev, metrics, tests, unlabelled)


def with_unheard_rows(plan: RunPlan, sets: Sets, learnt: Learnt) -> Sets:
    """The training rows join `learnt`, so a clip that is listed twice is trained on."""
    train, dev = sets.train, sets.dev
    if split := sets.split:
        train, dev = split.whole.only(split.train), split.whole.only(split.dev, "dev") or None
    learnt = learnt.with_rows(train) if train else learnt
    is_remembered = False
    if len(dev or ()) < _FEWEST_DEV_ROWS and not sets.dev:
        earlier = _earlier_dev(plan, learnt)
        if is_remembered := len(earlier or ()) > len(dev or ()):
            dev = earlier
            note("The run's earlier dev rows choose the model again.")
    if train and not dev and plan.tunes:
        dev = train.only(evenly_spaced(train, _TRAINING_ROWS_AS_DEV), "dev")
    standings = {}

    def unheard(index: CorpusIndex) -> CorpusIndex:
        rows, standings[index.name] = learnt.unheard(index)
        return rows

    return replace(
        sets,
        train=train,
        dev=dev and unheard(dev),
        metrics=list(map(unheard, sets.metrics)),
        tests=list(map(unheard, sets.tests)),
        mix=_mix_of(plan, train) if train else None,
        learnt=learnt,
        standings=standings,
        is_dev_remembered=is_remembered,
    )


def _mix_of(plan: RunPlan, train: CorpusIndex) -> Mix | None:
    if not plan.data.train_weights:
        return None
    mix, files = Mix(train.sizes, plan.data.train_weights), plan.data.train_files
    for file in (file for file, size in zip(files, mix.sizes, strict=True) if not size):
        raise InputError(
            f"No row of {file} is left to train on. Remove it, and its --train_weights."
        )
    for file, weight, passes in zip(files, mix.weights, mix.passes(train.samples), strict=True):
        share = weight / sum(mix.weights)
        note(f"{file}: {share:.1%} of the audio, or {passes:.3g} passes in an epoch.")
    return mix


def _earlier_dev(plan: RunPlan, learnt: Learnt) -> CorpusIndex | None:
    if not (files := [plan.folder / file for file in plan.earlier_dev_files]):
        return None
    try:
        check = replace(plan.check, max_unusable=1.0)
        with unguarded():  # the run may write its held-out rows anew
            dev = load_set(
                files, plan.description, check, name="dev", limit=plan.data.limit_dev, scored=True
            )
    except InputError as error:
        warn(f"The run's earlier dev set cannot be used: {error}")
        return None
    rows = np.flatnonzero(~learnt.audio.holds(dev))
    return dev.only(rows) if len(rows) else None


def _numbered(name: str, files: Sequence[Path]) -> list[tuple[str, Path]]:
    return [(f"{name}{n}" if len(files) > 1 else name, file) for n, file in enumerate(files, 1)]
