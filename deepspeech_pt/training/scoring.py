"""Runs a network over a dev or test set."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import progress
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.loader import Batch, Loader, Request
from deepspeech_pt.dataloading.sampler import Budget, share_of, split_to_fit
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.evaluation.results import Emission, RowResult
from deepspeech_pt.models.interface import AcousticModel
from deepspeech_pt.training.interrupts import Interrupts
from deepspeech_pt.training.team import Team
from deepspeech_pt.training.tensors import to_device

Scores = dict[str, float]  # always has "loss"

_SECONDS_IN_A_BATCH = 100


def scoring_budget(
    description: ModelDescription, rows: int | None, known_to_fit: Budget | None = None
) -> Budget:
    samples = _SECONDS_IN_A_BATCH * description.features.sample_rate
    return Budget(rows, min(samples, (known_to_fit and known_to_fit.samples) or samples))


@dataclass(frozen=True)
class Scoring:
    loader: Loader
    team: Team
    budget: Budget
    most_rows: int | None = None  # evenly spaced through the set

    def batches(self, index: CorpusIndex) -> Iterator[Batch]:
        """This rank's share of the rows, each exactly once."""
        count = min(self.most_rows or len(index), len(index))
        rows = share_of(
            np.arange(count) * len(index) // count, index.samples, self.team.rank, self.team.size
        )
        pieces = split_to_fit(rows, index.samples, self.budget)
        for delivery in self.loader.deliver(Request(index, [piece]) for piece in pieces):
            yield from delivery.batches

    def emissions(self, network: AcousticModel, index: CorpusIndex) -> Iterator[Emission]:
        network.eval()
        for batch in self.batches(index):
            inputs, lengths, labels, label_lengths = to_device(batch, self.team.device)
            with torch.no_grad():
                log_probs = network(inputs, lengths)
                losses = network.loss(log_probs, lengths, labels, label_lengths).tolist()
            frames = network.description.architecture.output_frames(batch.lengths)
            for row, padded, length, loss in zip(
                batch.rows.tolist(), log_probs.cpu().numpy(), frames, losses, strict=True
            ):
                yield row, padded[:length], loss

    def scores(self, network: AcousticModel, index: CorpusIndex, interrupts: Interrupts) -> Scores:
        """The loss and greedy error rates over all ranks; of only some rows, if interrupted."""
        self.team.copy_from_leader(network.buffers())
        totals = np.zeros(7)
        emissions = takewhile(
            lambda _: not interrupts.signal_number, self.emissions(network, index)
        )
        with progress(f"Scoring {index.name}", len(index) / self.team.size) as advance:
            for row, log_probs, loss in emissions:
                text = greedy_text(log_probs, network.description.alphabet)
                r = RowResult.compare(index.row(row), text, loss)
                words, chars = (r.word_distance, r.word_length), (r.char_distance, r.char_length)
                totals += [1, loss, not text.strip(), *words, *chars]
                advance()
        totals = np.sum(self.team.gather(totals), axis=0)
        rows, loss, empty, wrong_words, words, wrong_chars, chars = totals.tolist()
        if not rows and not self.team.maximum(interrupts.signal_number)[0]:
            raise InputError(
                f"No row of {index.name} can be read any more. Is its disk still there?"
            )
        return {
            "loss": loss / max(rows, 1),
            "wer": wrong_words / max(words, 1),
            "cer": wrong_chars / max(chars, 1),
            "empty": empty / max(rows, 1),
        }
