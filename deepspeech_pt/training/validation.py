"""Scores a network on a set, and what the dev loss decides: the best, plateaus and stopping."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from statistics import fmean, pstdev
from typing import TypeVar

import numpy as np
import torch

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.loader import Batch, Loader, Request
from deepspeech_pt.dataloading.sampler import Budget, share_of, split_to_fit
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.evaluation.results import Emission, RowResult, ctc_loss
from deepspeech_pt.models.network import Network
from deepspeech_pt.training.checkpointing import Interrupts
from deepspeech_pt.training.data import to_device
from deepspeech_pt.training.devices import in_parts, naming_long_clips
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.settings import StoppingSettings
from deepspeech_pt.training.state import RunState

_OLD_STEPS, _OLD_THRESHOLD = 4, 0.5  # DeepSpeech 0.6's defaults

T = TypeVar("T")
Scores = dict[str, float]  # always has "loss"
Validator = Callable[[Network], Scores]

_SECONDS_IN_A_BATCH = 100


def evaluation_budget(
    description: ModelDescription, rows: int | None, known_to_fit: Budget | None = None
) -> Budget:
    samples = _SECONDS_IN_A_BATCH * description.features.sample_rate
    return Budget(rows, min(samples, (known_to_fit and known_to_fit.samples) or samples))


@dataclass(frozen=True)
class Evaluator:
    loader: Loader
    world: World
    budget: Budget
    most_rows: int | None = None  # evenly spaced through the set

    def batches(self, index: CorpusIndex) -> Iterator[Batch]:
        """This rank's share of the rows, each exactly once."""
        count = min(self.most_rows or len(index), len(index))
        rows = share_of(
            np.arange(count, dtype=np.int64) * len(index) // count,
            index.samples,
            self.world.rank,
            self.world.size,
        )
        pieces = split_to_fit(rows, index.samples, self.budget)
        for delivery in self.loader.deliver(Request(index, [piece]) for piece in pieces):
            yield from delivery.batches

    def emissions(self, network: Network, index: CorpusIndex) -> Iterator[Emission]:
        network.eval()
        for found in self.in_parts(index, partial(self._emissions, network)):
            yield from found

    def in_parts(self, index: CorpusIndex, work: Callable[[Batch], T]) -> Iterator[T]:
        """What `work` gives for each batch or, where memory runs out, for each part of one."""

        def work_on(batch: Batch, rows: Sequence[int]) -> T:
            first = batch.rows.tolist().index(rows[0])
            return work(batch.part(first, first + len(rows)))

        with naming_long_clips(index, self.world.device):
            for batch in self.batches(index):
                yield from in_parts(partial(work_on, batch), batch.rows.tolist())

    @torch.no_grad()
    def _emissions(self, network: Network, batch: Batch) -> list[Emission]:
        inputs, lengths, *_ = to_device(batch, self.world.device)
        log_probs, rows = network(inputs, lengths), batch.rows.tolist()
        frames = network.description.architecture.output_frames(batch.lengths)
        found = [clip[:count] for clip, count in zip(log_probs.cpu().numpy(), frames, strict=True)]
        texts = np.split(batch.labels, batch.label_lengths.cumsum()[:-1])
        return list(zip(rows, found, map(ctc_loss, found, texts), strict=True))

    def scores(self, network: Network, index: CorpusIndex, interrupts: Interrupts) -> Scores:
        """The loss and greedy error rates over all ranks; of only some rows, if interrupted."""
        self.world.broadcast(network.buffers())
        totals = np.zeros(7)
        emissions = takewhile(
            lambda _: not interrupts.signal_number, self.emissions(network, index)
        )
        with progress(f"Scoring {index.name}", len(index) / self.world.size) as advance:
            for row, log_probs, loss in emissions:
                text = greedy_text(log_probs, network.description.alphabet)
                r = RowResult.compare(index.row(row), text, loss)
                words, chars = (r.word_distance, r.word_length), (r.char_distance, r.char_length)
                totals += [1, loss, not text.strip(), *words, *chars]
                advance()
        totals = np.sum(self.world.gather(totals), axis=0)
        rows, loss, empty, wrong_words, words, wrong_chars, chars = totals.tolist()
        if not rows and not self.world.maximum(interrupts.signal_number)[0]:
            raise InputError(
                f"No row of {index.name} can be read any more. Is its disk still there?"
            )
        return {
            "loss": loss / max(rows, 1),
            "wer": wrong_words / max(words, 1),
            "cer": wrong_chars / max(chars, 1),
            "empty": empty / max(rows, 1),
        }


def track_dev_loss(state: RunState, dev_loss: float, settings: StoppingSettings) -> None:
    """Update the state, whose history already ends with this epoch."""
    best = float("inf") if state.best_loss is None else state.best_loss
    improved = dev_loss < best - settings.es_min_delta
    state.epochs_without_improvement = 0 if improved else state.epochs_without_improvement + 1
    if dev_loss < best:
        state.best_loss = dev_loss

    stalled = state.epochs_without_improvement
    if reason := _reason_to_stop(state, settings):
        state.stopped_early = True
        note(f"Stopping early: {reason}.")
    elif settings.reduce_lr_on_plateau and stalled and stalled % settings.plateau_epochs == 0:
        state.plateau_scale *= settings.plateau_reduction
        note(f"A plateau: the learning rate is now {state.plateau_scale:g} of its schedule.")


def _reason_to_stop(state: RunState, settings: StoppingSettings) -> str | None:
    if settings.uses_old_rule:
        steps = settings.es_steps or _OLD_STEPS
        this_stage = [record for record in state.history if record["epoch"] > state.first_epoch]
        losses = [record["dev_loss"] for record in this_stage if "dev_loss" in record]
        if len(losses) >= steps and _rose_or_flat(losses[-steps:], settings):
            return f"the dev loss rose or was flat over {steps} epochs (--es_steps)"
    elif settings.early_stop and state.epochs_without_improvement >= settings.es_epochs:
        return f"the dev loss has not improved for {settings.es_epochs} epochs (--es_epochs)"
    return None


def _rose_or_flat(losses: list[float], settings: StoppingSettings) -> bool:
    *earlier, last = losses
    change, deviation = (
        _OLD_THRESHOLD if given is None else given
        for given in (settings.es_mean_th, settings.es_std_th)
    )
    is_flat = abs(last - fmean(earlier)) < change and pstdev(earlier) < deviation
    return last > max(earlier) or is_flat
