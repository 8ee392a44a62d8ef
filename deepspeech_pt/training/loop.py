"""The training loop."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.loader import Batch, Delivery, Loader, Request
from deepspeech_pt.dataloading.sampler import Budget, plan_epoch, share_of, split_to_fit
from deepspeech_pt.models.interface import AcousticModel
from deepspeech_pt.training.devices import seed_device
from deepspeech_pt.training.folder import RunFolder
from deepspeech_pt.training.interrupts import Interrupted, Interrupts
from deepspeech_pt.training.journal import Journal, scores_in_words
from deepspeech_pt.training.learner import Learner
from deepspeech_pt.training.schedule import rate_factor
from deepspeech_pt.training.scoring import Scores
from deepspeech_pt.training.settings import StoppingSettings
from deepspeech_pt.training.state import RunState
from deepspeech_pt.training.stopping import judge_epoch
from deepspeech_pt.training.tally import Tally
from deepspeech_pt.training.team import Team
from deepspeech_pt.training.tensors import to_arrays

Judge = Callable[[AcousticModel], Scores]


@dataclass
class Loop:
    """Every rank runs this in step with the others."""

    state: RunState
    recipe: Recipe
    learner: Learner
    team: Team
    loader: Loader
    train_set: CorpusIndex
    judges: Mapping[str, Judge]  # the one named "dev" makes the decisions
    piece_budget: Budget  # for one pass through the network on this rank
    stopping: StoppingSettings
    folder: RunFolder
    checkpoint_secs: float
    journal: Journal | None  # the leader's
    interrupts: Interrupts
    _saved_at: float = field(default_factory=time.monotonic)
    _clocked_at: float = field(default_factory=time.monotonic)

    def run(self) -> None:
        tally = Tally(self.state, self.train_set, self.team, self.learner.scaler.is_enabled())
        while not self.state.is_trained:
            self._train_epoch(tally)
            self._end_epoch(tally.end_epoch())
            self.save()

    def save(self) -> None:
        def write() -> None:
            weights = to_arrays(self.learner.result.state_dict())
            description = self.learner.result.description
            self.folder.save_latest(description, weights, self.state, self.learner.arrays())

        self._clock()
        self.state.loss_scaler = self.learner.scaler.state_dict()
        self.team.on_leader(write)
        self._saved_at = time.monotonic()

    def score_before_training(self, network: AcousticModel) -> None:
        """Make loaded weights the best until an epoch beats them."""
        scores = self.judges["dev"](network)
        if signal_number := self.team.maximum(self.interrupts.signal_number)[0]:
            raise Interrupted("stopped before the first step.", signal_number)
        note(f"Before training: dev {scores_in_words(scores)}")
        if self.state.best_loss is None or scores["loss"] < self.state.best_loss:
            self.state.best_loss = scores["loss"]
        self.state.empty_share = scores.get("empty")
        self._save_if_best(network, scores["loss"])

    def _train_epoch(self, tally: Tally) -> None:
        state = self.state
        budget = Budget(state.batch_rows, state.batch_samples)
        samples = self.train_set.samples
        plan = plan_epoch(samples, budget, state.seed, state.epoch, self.recipe.shuffle_batches)
        deliveries = self.loader.deliver(self._requests(plan, state.batch))
        title = f"Epoch {state.epoch + 1} of {state.end_epoch}"
        with progress(title, len(plan), state.batch) as advance:
            for batch in plan[state.batch :]:
                pieces = self._receive(deliveries)
                self._save_if_due(tally)
                seeds = np.random.SeedSequence([state.seed, state.step, self.team.rank])
                seed_device(self.team.device, int(seeds.generate_state(1)[0]))
                share_done = state.progress_at(state.batch + 0.5, len(plan))
                rate = self._rate(share_done)
                self.learner.network.set_progress(share_done)
                outcome = self.learner.update(pieces, len(batch), rate, state.step)
                state.batch += 1
                state.step += 1
                tally.add(outcome, [row for piece in pieces for row in piece.rows.tolist()])
                mean_loss = state.loss_sum / max(state.loss_rows, 1)
                advance(status=f"loss {mean_loss:.2f}")
                if self.journal and state.step % 100 == 0:
                    self.journal.plot({"running_loss": mean_loss, "step_rate": rate}, state.step)

    def _requests(self, plan: Sequence[Ints], first: int) -> Iterator[Request]:
        samples = self.train_set.samples
        for position in range(first, len(plan)):
            mine = share_of(plan[position], samples, self.team.rank, self.team.size)
            yield Request(
                self.train_set,
                split_to_fit(mine, samples, self.piece_budget),
                self.state.epoch,
                self.state.progress_at(position, len(plan)),
            )

    def _receive(self, deliveries: Iterator[Delivery]) -> Sequence[Batch]:
        try:
            return next(deliveries).batches
        except InputError:
            if self.interrupts.signal_number:  # the signal reached a loader process too
                return []
            raise

    def _rate(self, progress: float) -> float:
        peak = self.recipe.learning_rate * self.state.plateau_scale
        return peak * rate_factor(self.recipe, progress)

    def _save_if_due(self, tally: Tally | None = None) -> None:
        is_due = 0 < self.checkpoint_secs <= time.monotonic() - self._saved_at
        signal_number, save = self.team.maximum(self.interrupts.signal_number, is_due)
        if signal_number or save:
            if tally:
                tally.settle()
            self.save()
        if signal_number:
            message = f"saved at step {self.state.step}. Run the same command to resume."
            raise Interrupted(message, signal_number)

    def _end_epoch(self, train_loss: float) -> None:
        state = self.state
        scores = {name: judge(self.learner.result) for name, judge in self.judges.items()}
        self._save_if_due()  # an interruption leaves the scores partial, so it comes first
        self._clock()
        record = {
            "epoch": state.epoch + 1,
            "step": state.step,
            "seconds": round(state.seconds, 1),
            "learning_rate": self._rate(state.progress_at(state.batch - 0.5, state.batch)),
            "train_loss": train_loss,
        }
        for name, values in scores.items():
            record |= {f"{name}_{key}": value for key, value in values.items()}
        state.history.append(record)
        state.empty_share = next(iter(scores.values())).get("empty")
        state.begin_epoch(state.epoch + 1)
        self.team.on_leader(lambda: self.journal.record_epoch(state) if self.journal else None)
        if "dev" in scores:
            judge_epoch(state, scores["dev"]["loss"], self.stopping)
            self._save_if_best(self.learner.result, scores["dev"]["loss"])

    def _save_if_best(self, network: AcousticModel, dev_loss: float) -> None:
        def write() -> None:
            weights = to_arrays(network.state_dict())
            self.folder.save_if_best(network.description, weights, self.state, dev_loss)

        if dev_loss == self.state.best_loss:
            self.team.on_leader(write)

    def _clock(self) -> None:
        now = time.monotonic()
        self.state.seconds += now - self._clocked_at
        self._clocked_at = now
