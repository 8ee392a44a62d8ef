"""Brings a new or resumed run's state into line with the command that was just given."""

from dataclasses import replace

from deepspeech_pt.base.progress import note
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.sampler import default_batch_seconds
from deepspeech_pt.training.settings import BatchSettings
from deepspeech_pt.training.state import RunState


def set_epochs(state: RunState, epochs: int, is_finished: bool) -> None:
    if not state.leg or is_finished:
        state.begin_leg(epochs)
        if state.epoch:
            note(f"That run had finished, so this one trains {epochs} more epochs.")
    elif state.first_epoch + epochs != state.end_epoch:
        note(
            f"--epochs changes the interrupted run from {state.end_epoch - state.first_epoch} "
            f"epochs to {epochs}."
        )
        state.end_epoch = state.first_epoch + epochs


def set_learning_rate(state: RunState, recipe: Recipe, is_explicit: bool, reset: bool) -> Recipe:
    """A resumed run keeps its rate unless another is given."""
    is_new = is_explicit and recipe.learning_rate != state.learning_rate
    if state.learning_rate is None or is_new or reset:
        state.learning_rate, state.plateau_scale = recipe.learning_rate, 1.0
    return replace(recipe, learning_rate=state.learning_rate)


def set_batches(
    state: RunState,
    settings: BatchSettings,
    index: CorpusIndex,
    sample_rate: int,
    ranks: int,
    seed: int,
    shuffled: bool,
) -> None:
    """The saved budget holds while the flags and rows do, however many ranks there are now."""
    before = _plan_of(state)
    flags: list[float | None] = [
        settings.train_batch_size,
        settings.batch_seconds,
        settings.accumulate_steps,
    ]
    if flags != state.batch_flags or index.fingerprint != state.train_fingerprint:
        rows, seconds = settings.train_batch_size, settings.batch_seconds
        if not (rows or seconds):
            seconds = default_batch_seconds(int(index.samples.sum()) / sample_rate)
        steps = settings.accumulate_steps
        state.batch_rows = rows * ranks * steps if rows else None
        state.batch_samples = round(seconds * sample_rate) * steps if seconds else None
    state.batch_flags, state.train_fingerprint = flags, index.fingerprint
    state.seed, state.shuffled = seed, shuffled
    if state.batch and _plan_of(state) != before:
        note(f"The rows or batches have changed, so epoch {state.epoch + 1} starts again.")
        state.begin_epoch(state.epoch)


def set_dev_set(state: RunState, dev: CorpusIndex | None) -> None:
    """Losses on different dev sets cannot be compared."""
    fingerprint = dev.fingerprint if dev else None
    if fingerprint != state.dev_fingerprint:
        state.dev_fingerprint, state.best_loss = fingerprint, None
        state.epochs_without_improvement = 0


def _plan_of(state: RunState) -> tuple[object, ...]:
    return (
        state.train_fingerprint,
        state.batch_rows,
        state.batch_samples,
        state.seed,
        state.shuffled,
    )
