"""The batches of a run's epochs, and where a resumed run goes on among them."""

import math
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import speed_spread
from deepspeech_pt.dataloading.mixing import Mix, plan_mixed_epoch
from deepspeech_pt.dataloading.sampler import Epoch, default_batch_seconds, plan_epoch
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.run import Run
from deepspeech_pt.training.state import RunState

_ROWS_FILE = "epoch-rows.npz"


class _Rows(NamedTuple):
    """What an epoch was planned on."""

    fingerprint: str
    samples: Ints
    digests: Ints
    sizes: tuple[int, ...]  # of the weighted sets

    @classmethod
    def read(cls, file: Path, fingerprint: str | None) -> "_Rows | None":
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(file) as saved:
            if saved["fingerprint"] == fingerprint:
                sizes = tuple(saved["sizes"].tolist())
                return cls(str(fingerprint), saved["samples"], saved["digests"], sizes)
        return None


class Epochs:
    """The saved budget holds while the flags and rows do, however many ranks there are now."""

    def __init__(self, run: Run, world: World, state: RunState, recipe: Recipe) -> None:
        index, self._mix = run.sets.train, run.sets.mix
        assert index
        self._state, self._file = state, run.folder.path / _ROWS_FILE
        sizes, weights = self._mix or ((), ())
        self._rows = _Rows(index.fingerprint, index.samples, index.digests, tuple(sizes))
        spreads = [abs(speed - 1) for speed in recipe.speeds or ()]
        self._spread = max(spreads, default=speed_spread(parse_augmentations(recipe.augment)))
        self._planned: dict[int, Epoch] = {}
        self._lock, self._is_saved = threading.Lock(), False  # the loader's thread plans ahead

        flags = [recipe.train_batch_size, recipe.batch_seconds, recipe.accumulate_steps]
        drawing = recipe.random_seed, recipe.shuffle_batches, list(weights)
        has_same_flags = flags == state.batch_flags
        is_drawn_alike = has_same_flags and drawing == (state.seed, state.shuffled, state.weights)
        has_same_rows = index.fingerprint == state.train_fingerprint
        state.batch_flags, (state.seed, state.shuffled, state.weights) = flags, drawing
        self._resumed_epoch, self._earlier = state.epoch, None
        if state.batch and not has_same_rows:
            earlier = world.from_main(lambda: _Rows.read(self._file, state.train_fingerprint))
            known = (
                np.isin(index.digests, earlier.digests) & (index.digests != 0) if earlier else None
            )
            if known is not None and known.all() and is_drawn_alike:
                self._earlier = earlier
                note(f"Epoch {state.epoch + 1} goes on, without any rows that have gone.")
                return
            if known is not None and known.mean() < 0.5:
                note(f"Most of the rows are new, so epoch {state.epoch + 1} starts again.")
                state.begin_epoch(state.epoch)
        state.train_fingerprint = index.fingerprint
        if not (has_same_flags and has_same_rows):
            self._set_budget(recipe, run.plan.description.features.sample_rate, world)
        if state.batch and not (is_drawn_alike and has_same_rows):
            count = len(self[state.epoch].batches)
            share = state.batch / (state.epoch_batches or max(count, state.batch))
            state.batch = math.floor(share * count)
            note(
                f"The rows or batches have changed, so the last {1 - share:.0%} of epoch "
                f"{state.epoch + 1} is drawn afresh."
            )

    def __getitem__(self, epoch: int) -> Epoch:
        with self._lock:
            if epoch not in self._planned:
                self._planned = {n: e for n, e in self._planned.items() if n >= self._state.epoch}
                self._planned[epoch] = self._plan(epoch)
            return self._planned[epoch]

    def save(self) -> None:
        """With a checkpoint, so that its epoch can go on as planned if some rows go."""
        if self._earlier and self._state.epoch == self._resumed_epoch:
            return
        if self._state.batch and not self._is_saved:
            with suppress(OSError), atomic_path(self._file) as partial:
                np.savez(partial, allow_pickle=False, **self._rows._asdict())
            self._is_saved = True

    def begin_next(self) -> None:
        self._state.begin_epoch(self._state.epoch + 1)
        self._state.train_fingerprint = self._rows.fingerprint

    def _plan(self, epoch: int) -> Epoch:
        earlier, state = self._earlier if epoch == self._resumed_epoch else None, self._state
        _, samples, _, sizes = earlier or self._rows
        drawing = state.budget, state.seed, epoch, state.shuffled, self._spread
        if self._mix:
            planned = plan_mixed_epoch(samples, Mix(sizes, self._mix.weights), *drawing)
        else:
            planned = Epoch(plan_epoch(samples, *drawing), samples)
        if not earlier:
            return planned
        digests = self._rows.digests
        wanted, order = (
            earlier.digests[planned.rows_of(np.arange(len(planned.samples)))],
            np.argsort(digests),
        )
        rows = order[np.minimum(np.searchsorted(digests, wanted, sorter=order), len(order) - 1)]
        is_there = digests[rows] == wanted
        return Epoch([batch[is_there[batch]] for batch in planned.batches], planned.samples, rows)

    def _set_budget(self, recipe: Recipe, rate: int, world: World) -> None:
        rows, seconds, steps = (
            recipe.train_batch_size,
            recipe.batch_seconds,
            recipe.accumulate_steps,
        )
        if not (rows or seconds):
            cards = world.size if world.device.type == "cuda" else 1
            seconds = default_batch_seconds(int(self._rows.samples.sum()) / rate, cards)
        self._state.batch_rows = rows * world.size * steps if rows else None
        self._state.batch_samples = round(seconds * rate) * steps if seconds else None
