"""The checked sets of a run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.index import CorpusIndex, subset
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.unlabelled import in_segments, load_unlabelled
from deepspeech_pt.training.plan import RunPlan

_DEV_SHARE, _FEWEST_DEV_ROWS, _MOST_DEV_ROWS = 0.05, 20, 500
_FEWEST_ROWS = 10


@dataclass(frozen=True)
class Sets:
    train: CorpusIndex | None = None
    dev: CorpusIndex | None = None
    metrics: Sequence[CorpusIndex] = ()
    tests: Sequence[CorpusIndex] = ()
    unlabelled: CorpusIndex | None = None  # whole recordings
    pseudo_labelled: int = 0  # how many of the last rows of `train` are

    @property
    def scored(self) -> list[CorpusIndex]:
        return [index for index in (*self.tests, self.dev, *self.metrics) if index]

    @property
    def fingerprints(self) -> dict[str, str]:
        return {index.name: index.fingerprint for index in (self.train, *self.scored) if index}


def load_sets(plan: RunPlan, scratch: Path, lists: Path | None = None) -> Sets:
    """Unusable rows are listed in the folder `lists`."""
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
    train = dev = unlabelled = None
    metrics = []
    if files := data.train_files:
        train = load(files, name="train", limit=data.limit_train, reverse=data.reverse_train)
        metrics = [load([f], name=name) for name, f in _numbered("metrics", data.metrics_files)]
    if data.dev_files and (train or data.scorer_text):
        dev = load(data.dev_files, name="dev", limit=data.limit_dev, reverse=data.reverse_dev)
    tests = [
        load([file], name=name, limit=data.limit_test, reverse=data.reverse_test)
        for name, file in _numbered("test", data.test_files)
    ]
    if data.unlabelled_files:
        unlabelled = load_unlabelled(data.unlabelled_files, description, check, "unlabelled")
    if plan.is_auto and train and not dev:
        train, dev = _with_dev_held_out(train, scratch)
    return Sets(train, dev, metrics, tests, unlabelled)


def _with_dev_held_out(index: CorpusIndex, scratch: Path) -> tuple[CorpusIndex, CorpusIndex]:
    """By each clip's name, so that the order of the rows and their folder make no difference."""
    if len(index) < _FEWEST_ROWS:
        raise InputError(
            f"--model auto cannot hold a dev set out of {len(index)} rows. Add rows, or give "
            "--dev_files."
        )
    count = max(round(_DEV_SHARE * len(index)), min(_FEWEST_DEV_ROWS, len(index) // 5))
    names = (ascii(row.clip._replace(file=row.clip.path.name)).encode() for row in index.rows())
    order = np.argsort([hashlib.sha256(name).hexdigest() for name in names], kind="stable")
    dev, train = map(np.sort, np.split(order, [min(count, _MOST_DEV_ROWS)]))
    note(f"Holding out {len(dev):,} rows, as there are no --dev_files.")
    return subset([(index, train)], index.name, scratch), subset([(index, dev)], "dev", scratch)


def _numbered(name: str, files: Sequence[Path]) -> list[tuple[str, Path]]:
    return [(f"{name}{n}" if len(files) > 1 else name, file) for n, file in enumerate(files, 1)]
