"""Scores a network on a set, and what the dev loss decides: plateaus and stopping early."""

import math
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from statistics import fmean, pstdev
from typing import Protocol

import numpy as np

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.control import current_control
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.evaluation.outputs import InputCache, outputs_of
from deepspeech_pt.evaluation.results import RowResult, row_loss
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.runtime import TorchRuntime
from deepspeech_pt.models.network import Network
from deepspeech_pt.training.state import RunState

_OLD_STEPS, _OLD_THRESHOLD = 4, 0.5  # DeepSpeech 0.6's defaults

Scores = dict[str, float]  # always has "loss"


class Validator(Protocol):
    """Each rank adds up its own rows. The scores are of all the ranks' totals."""

    @property
    def rows_without_dev_set(self) -> int: ...

    def totals(self, network: Network, index: CorpusIndex, rows: Ints) -> np.ndarray: ...

    def scores(self, totals: np.ndarray) -> Scores: ...


@dataclass(frozen=True)
class GreedyValidator:
    """The CTC loss, and the error rates of greedy decoding."""

    cache: InputCache | None = None
    most_clips: int | None = None
    rows_without_dev_set = 8

    def totals(self, network: Network, index: CorpusIndex, rows: Ints) -> np.ndarray:
        totals, alphabet = np.zeros(8), network.description.alphabet
        outputs = outputs_of(live_model(network), index, rows, self.cache, self.most_clips)
        with progress(f"Scoring {index.name}", len(rows)) as advance:
            for number, log_probs in takewhile(
                lambda _: not current_control().stop_signal, outputs
            ):
                row, text = index.row(number), greedy_text(log_probs, alphabet)
                r = RowResult.compare(row, text, row_loss(row, log_probs, alphabet))
                words, chars = (r.word_distance, r.word_length), (r.char_distance, r.char_length)
                losses = (r.loss, 1) if math.isfinite(r.loss) else (0, 0)  # too fast for the model
                totals += [1, *losses, not text.strip(), *words, *chars]
                advance()
        return totals

    def scores(self, totals: np.ndarray) -> Scores:
        rows, loss, with_loss, empty, wrong_words, words, wrong_chars, chars = totals.tolist()
        return {
            "loss": loss / max(with_loss, 1),
            "wer": wrong_words / max(words, 1),
            "cer": wrong_chars / max(chars, 1),
            "empty": empty / max(rows, 1),
        }


def live_model(network: Network) -> AcousticModel:
    return AcousticModel(StoredModel(network.description, {}, Path()), TorchRuntime(network))


def track_dev_loss(state: RunState, dev_loss: float, recipe: Recipe) -> None:
    """Update the state, whose history already ends with this epoch."""
    best = float("inf") if state.best_loss is None else state.best_loss
    improved = dev_loss < best - recipe.es_min_delta
    state.epochs_without_improvement = 0 if improved else state.epochs_without_improvement + 1
    if dev_loss < best:
        state.best_loss = dev_loss

    stalled = state.epochs_without_improvement
    if reason := _reason_to_stop(state, recipe):
        state.stopped_early = True
        note(f"Stopping early: {reason}.")
    elif recipe.reduce_lr_on_plateau and stalled and stalled % recipe.plateau_epochs == 0:
        state.plateau_scale *= recipe.plateau_reduction
        note(f"A plateau: the learning rate is now {state.plateau_scale:g} of its schedule.")


def track_within_epoch(state: RunState, dev_loss: float, recipe: Recipe) -> None:
    best = float("inf") if state.best_loss is None else state.best_loss
    if dev_loss < best - recipe.es_min_delta:
        state.epochs_without_improvement = -1  # so 0, once this epoch has ended
    state.best_loss = min(best, dev_loss)


def _reason_to_stop(state: RunState, recipe: Recipe) -> str | None:
    if recipe.stops_by_old_rule:
        steps = recipe.es_steps or _OLD_STEPS
        this_leg = [record for record in state.history if record["epoch"] > state.first_epoch]
        losses = [
            record["dev_loss"]
            for record in this_leg
            if "dev_loss" in record and not record["epoch"] % 1
        ]
        if len(losses) >= steps and _rose_or_flat(losses[-steps:], recipe):
            return f"the dev loss rose or was flat over {steps} epochs (--es_steps)"
    elif recipe.early_stop and state.epochs_without_improvement >= recipe.es_epochs:
        return f"the dev loss has not improved for {recipe.es_epochs} epochs (--es_epochs)"
    return None


def _rose_or_flat(losses: list[float], recipe: Recipe) -> bool:
    *earlier, last = losses
    change, deviation = (
        _OLD_THRESHOLD if given is None else given
        for given in (recipe.es_mean_th, recipe.es_std_th)
    )
    is_flat = abs(last - fmean(earlier)) < change and pstdev(earlier) < deviation
    return last > max(earlier) or is_flat
