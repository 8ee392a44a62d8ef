"""The training loop. Every rank runs it in step with the others."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch.distributed as dist

from deepspeech_pt.base.errors import InputError, Interrupted, NoRoomError
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.corpus.index import CorpusIndex, LostRowError
from deepspeech_pt.dataloading.batches import BatchDataset, Indices, Loaded
from deepspeech_pt.dataloading.loader import LostRows, prefetched
from deepspeech_pt.dataloading.sampler import Budget, share_of, split_to_fit
from deepspeech_pt.evaluation.outputs import evenly_spaced, too_long_for_memory
from deepspeech_pt.models.devices import seed_device
from deepspeech_pt.models.network import Network
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.epochs import Epochs
from deepspeech_pt.training.metrics import LossMeter, MetricsLogger, scores_in_words
from deepspeech_pt.training.pace import Pace
from deepspeech_pt.training.run import Run
from deepspeech_pt.training.schedule import Deadline, lr_factor
from deepspeech_pt.training.state import RunState
from deepspeech_pt.training.step import TrainingStep
from deepspeech_pt.training.validation import Scores, Validator, track_dev_loss, track_within_epoch

_STEPS_BETWEEN_PLOTS = 20
# For the scores within an epoch, which so cost at most a few percent of its time.
_MOST_SCORES_IN_AN_EPOCH, _FEWEST_STEPS_BETWEEN_SCORES, _FEWEST_ROWS_FOR_A_DEV_ROW = 10, 500, 10


@dataclass
class Trainer:
    run: Run
    world: World
    state: RunState
    step: TrainingStep
    epochs: Epochs
    dataset: BatchDataset
    micro_batch: Budget
    validator: Validator
    deadline: Deadline | None  # only the main rank's clock counts

    def __post_init__(self) -> None:
        self._optimizer, self._recipe = self.step.optimizer, self.step.optimizer.recipe
        self._index, self._now = self.dataset.index, self.run.clock.seconds
        self._saved_at = self._clocked_at = self._now()
        self._meter = LossMeter(
            self.state, self._index, self.world, self._optimizer.scaler.is_enabled()
        )
        self._lost = LostRows(self._index, self.run.plan.check.max_unusable)
        self._pace = Pace(self._now, self.run.plan.description.features.sample_rate, self.world)

    def train(self, loader_processes: int) -> None:
        state, main = self.state, self.world.is_main
        summaries = self.run.plan.output.summary_dir if main else None
        steps = self._indices(state.epoch, state.batch, state.step)
        with (
            closing(MetricsLogger(self.run.folder.path, summaries, state.step)) as logger,
            closing(prefetched(self.dataset, steps, loader_processes)) as batches,
        ):
            while not state.is_trained:
                self._train_epoch(batches, logger)
                self._end_epoch(logger)

    def save(self) -> None:
        self._meter.settle()
        self._clock()
        optimizer, self.state.loss_scaler = self._optimizer, self._optimizer.scaler.state_dict()
        self.world.on_main(self.epochs.save)
        self.world.on_main(
            lambda: self.run.folder.save_latest(optimizer.result, self.state, optimizer.arrays())
        )
        self._saved_at = self._now()

    def score_before_training(self, network: Network) -> None:
        """Make loaded weights the best until an epoch beats them."""
        assert self.run.sets.dev
        scores, state = self._scores(network, self.run.sets.dev, "dev")["dev"], self.state
        if number := self.world.maximum(self.run.control.stop_signal)[0]:
            raise Interrupted("stopped before the first step.", int(number))
        note(f"Before training: dev {scores_in_words(scores)}")
        if state.best_loss is None or scores["loss"] < state.best_loss:
            state.best_loss = scores["loss"]
        state.empty_share = scores.get("empty")
        self._save_if_best(network, scores)

    def _indices(self, first_epoch: int, first_batch: int, step: int) -> Iterator[Indices]:
        world = self.world
        for number in range(first_epoch, self.state.end_epoch):
            epoch = self.epochs[number]
            for position in range(first_batch if number == first_epoch else 0, len(epoch.batches)):
                mine = share_of(epoch.batches[position], epoch.samples, world.rank, world.size)
                draws = split_to_fit(mine, epoch.samples, self.micro_batch)
                done = self.state.progress_at(number, position / len(epoch.batches), step)
                yield Indices(list(map(epoch.rows_of, draws)), number, done, draws)
                step += 1

    def _train_epoch(self, loader: Iterator[Loaded], logger: MetricsLogger) -> None:
        state, world, epoch = self.state, self.world, self.epochs[self.state.epoch]
        state.epoch_batches = len(epoch.batches)
        with progress(self._title, state.epoch_batches, state.batch) as advance:
            for position, draws in enumerate(epoch.batches[state.batch :]):
                if state.time_share >= 1 or state.is_out_of_steps:
                    return
                if self._is_scoring_due():
                    self._score_within_epoch(logger)
                with self._pace.waiting():
                    # Loader processes may take longer to start than a collective waits.
                    loaded = next(loader) if position else world.each(partial(next, loader))
                has_rows = self._agree(loaded)
                state.batch, state.step = state.batch + 1, state.step + 1
                if has_rows:
                    self._take_step(loaded, len(draws))
                self._pace.add_step(int(epoch.samples[draws].sum()))
                advance(status=f"loss {state.loss_sum / max(state.loss_rows, 1):.2f}")
                if state.step % _STEPS_BETWEEN_PLOTS == 0:
                    logger.plot_step(
                        state, self._lr, self._meter.recent(), self._pace.reading("plot")
                    )
                if deadline := self.deadline:
                    if deadline.is_estimate_due(state.time_share):
                        with suppress(LostRowError):  # the stage that needs the row will say so
                            world.on_main(
                                partial(deadline.reserve_for_finishing, self._optimizer.result)
                            )
                    (state.time_share,) = world.maximum(
                        world.is_main and deadline.advance(state.time_share)
                    )

    def _take_step(self, loaded: Loaded, rows: int) -> None:
        number = self.state.step - 1
        seeds = np.random.SeedSequence([self.state.seed, number, self.world.rank])
        seed_device(self.world.device, int(seeds.generate_state(1)[0]))
        self.step.set_progress(self._done)
        try:
            outcome = self.step.take(loaded.micro_batches, rows, self._lr, number)
        except NoRoomError as error:
            raise (
                too_long_for_memory(self._index, row)
                if isinstance(row := error.args[0], int)
                else error
            ) from None
        self._meter.add(
            outcome, [row for batch in loaded.micro_batches for row in batch.rows.tolist()]
        )

    def _agree(self, loaded: Loaded | None = None) -> bool:
        """Saves if that is due, and stops if any rank must. Returns whether any has rows."""
        seconds = self.run.plan.checkpoints.checkpoint_secs
        is_due = 0 < seconds <= self._now() - self._saved_at
        loss = self._lost.reason_to_stop(loaded.lost) if loaded else None
        mine = (
            self.run.control.stop_signal,
            bool(loss),
            is_due,
            bool(loaded and loaded.micro_batches),
        )
        signal_number, has_lost, save, has_rows = self.world.maximum(*mine)
        if signal_number or has_lost or save:
            self.save()
        saved = f"saved at step {self.state.step}. Run the same command to resume."
        if signal_number:
            raise Interrupted(saved, int(signal_number))
        if has_lost:
            raise InputError(f"{next(filter(None, self.world.gather(loss)))} The run is {saved}")
        return bool(has_rows)

    def _is_scoring_due(self) -> bool:
        """By steps alone, so that an interrupted run is scored where an undisturbed one is."""
        state, steps, dev = self.state, self._recipe.eval_steps, self.run.sets.dev
        if not state.batch or (state.history and state.history[-1]["step"] == state.step):
            return False
        if steps is not None:
            return bool(steps) and state.step % steps == 0
        times = min(state.epoch_batches // _FEWEST_STEPS_BETWEEN_SCORES, _MOST_SCORES_IN_AN_EPOCH)
        if dev and times:
            times = min(times, len(self._index) // (_FEWEST_ROWS_FOR_A_DEV_ROW * len(dev)))
        return times > 1 and state.batch % math.ceil(state.epoch_batches / times) == 0

    def _score_within_epoch(self, logger: MetricsLogger) -> None:
        state, began = self.state, self._now()
        if not (scores := self._validate(is_last=False, may_skip=self._recipe.eval_steps is None)):
            return
        self._record(self._epochs_done, self._meter.mean(), scores)
        self.world.on_main(
            partial(logger.record, state, f"Step {state.step:,}", self._seconds_left)
        )
        if "dev" in scores:
            track_within_epoch(state, scores["dev"]["loss"], self._recipe)
            self._save_if_best(self._optimizer.result, scores["dev"])
        self._after_scoring(began)

    def _end_epoch(self, logger: MetricsLogger) -> None:
        state, title, began = self.state, self._title, self._now()
        is_cut_short = state.time_share >= 1 or state.is_out_of_steps
        is_last = is_cut_short or state.epoch + 1 >= state.end_epoch
        train_loss = self._meter.end_epoch()
        scores = self._validate(is_last, may_skip=not (is_last or self._recipe.watches_dev))
        self._record(state.epoch + 1, train_loss, scores)
        self.epochs.begin_next()
        state.stopped_early = state.time_share >= 1
        self.world.on_main(partial(logger.record, state, title, self._seconds_left))
        if "dev" in scores:
            track_dev_loss(state, scores["dev"]["loss"], self._recipe)
            self._save_if_best(self._optimizer.result, scores["dev"])
        if scores or state.is_trained:
            self._after_scoring(began)

    def _record(self, epochs: float, train_loss: float, scores: dict[str, Scores]) -> None:
        state = self.state
        self._agree()  # a stop leaves the scores partial, so it comes first
        self._clock()
        record = {
            "epoch": epochs,
            "step": state.step,
            "seconds": round(state.seconds, 1),
            "learning_rate": self._lr,
            "train_loss": train_loss,
        }
        for name, values in scores.items():
            record |= {f"{name}_{key}": value for key, value in values.items()}
        state.history.append(record | self._meter.recent() | self._pace.reading("record"))
        state.empty_share = next(iter(scores.values())).get("empty") if scores else None

    def _after_scoring(self, began: float) -> None:
        self.save()
        if self.deadline:
            self.deadline.count_validation(self._now() - began)

    def _validate(self, is_last: bool, may_skip: bool) -> dict[str, Scores]:
        """A set that has lost rows gets no score, since a part of it must decide nothing."""
        sets, deadline, scores = self.run.sets, self.deadline, dict[str, Scores]()
        if deadline and may_skip and not self.world.from_main(lambda: deadline.allows_validation):
            return {}
        first = ("dev", sets.dev) if sets.dev else ("train_sample", self._index)
        for name, index in [first, *((index.name, index) for index in sets.metrics)]:
            try:
                scores |= self._scores(self._optimizer.result, index, name)
            except LostRowError as error:
                if is_last and name == "dev":
                    self.save()
                    raise InputError(
                        f"The dev set has lost {error} Bring it back or go on without it: "
                        "either way, run the same command again."
                    ) from error
                if name != "train_sample":
                    warn(f"{name} gets no score this time, having lost {error}")
        return scores

    def _scores(self, network: Network, index: CorpusIndex, name: str) -> dict[str, Scores]:
        """Of all the rows, and then of each of several dev sets."""
        world, most = self.world, self.validator.rows_without_dev_set
        for buffer in network.buffers() if world.size > 1 else ():
            dist.broadcast(buffer, 0)
        rows = evenly_spaced(index, most if index is self._index else len(index))
        mine = share_of(rows, index.samples, world.rank, world.size)
        sizes = index.sizes if name == "dev" else [len(index)]
        sets = np.searchsorted(np.cumsum(sizes), mine, side="right")
        present = np.flatnonzero(sizes).tolist()
        own = world.each(
            lambda: [self.validator.totals(network, index, mine[sets == n]) for n in present]
        )
        totals = np.sum(world.gather(own), axis=0)
        parts = {f"{name}{n + 1}": total for n, total in zip(present, totals, strict=True)}
        named = {name: totals.sum(0), **(parts if len(sizes) > 1 else {})}
        return {key: self.validator.scores(total) for key, total in named.items()}

    def _save_if_best(self, network: Network, dev: Scores) -> None:
        state, by = self.state, self._recipe.best_by
        if "cer" in dev and (state.best_cer is None or dev["cer"] < state.best_cer):
            state.best_cer = dev["cer"]
        if dev[by] == state.best(by):
            self.world.on_main(lambda: self.run.folder.save_if_best(network, state, by))

    @property
    def _title(self) -> str:
        total = "" if self.deadline or self.state.end_step else f" of {self.state.end_epoch}"
        return f"Epoch {self.state.epoch + 1}{total}"

    @property
    def _epochs_done(self) -> float:
        return min(
            round(self.state.epoch + self.state.batch / self.state.epoch_batches, 4),
            self.state.epoch + 0.9999,
        )

    @property
    def _done(self) -> float:
        """The share of the leg at the middle of the last step."""
        state = self.state
        share = max(state.batch - 0.5, 0) / state.epoch_batches
        return state.progress_at(state.epoch, share, state.step - 0.5)

    @property
    def _lr(self) -> float:
        factor = lr_factor(self._recipe, self._done)
        return self._recipe.learning_rate * self.state.plateau_scale * factor

    @property
    def _seconds_left(self) -> float:
        state = self.state
        steps = (state.end_epoch - state.epoch) * state.epoch_batches - state.batch
        steps = min(steps, state.end_step - state.step) if state.end_step else steps
        return min(steps * self._pace.seconds_a_step, max(self.run.seconds_left, 0))

    def _clock(self) -> None:
        before, self._clocked_at = self._clocked_at, self._now()
        self.state.seconds += self._clocked_at - before
