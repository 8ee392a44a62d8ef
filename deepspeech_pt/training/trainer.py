"""The training loop. Every rank runs it in step with the others."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch.distributed as dist

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.errors import InputError, Interrupted, NoRoomError
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.corpus.index import CorpusIndex, LostRowError
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import speed_spread
from deepspeech_pt.dataloading.batches import BatchDataset, Indices, Loaded
from deepspeech_pt.dataloading.loader import LostRows, prefetched
from deepspeech_pt.dataloading.sampler import Budget, plan_epoch, share_of, split_to_fit
from deepspeech_pt.evaluation.outputs import evenly_spaced, too_long_for_memory
from deepspeech_pt.models.devices import seed_device
from deepspeech_pt.models.network import Network
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.metrics import LossMeter, MetricsLogger, scores_in_words
from deepspeech_pt.training.run import Run
from deepspeech_pt.training.schedule import Deadline, lr_factor
from deepspeech_pt.training.state import RunState
from deepspeech_pt.training.step import TrainingStep
from deepspeech_pt.training.validation import Scores, Validator, track_dev_loss


@dataclass
class Trainer:
    run: Run
    world: World
    state: RunState
    step: TrainingStep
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

    def train(self, loader_processes: int) -> None:
        state, main = self.state, self.world.is_main
        summaries = self.run.plan.output.summary_dir if main else None
        steps = self._indices(state.epoch, state.batch)
        with (
            closing(MetricsLogger(self.run.folder.path, summaries, state.step)) as logger,
            closing(prefetched(self.dataset, steps, loader_processes)) as batches,
        ):
            while not state.is_trained:
                began = self._now()
                self._train_epoch(batches, logger)
                self._end_epoch(logger, began)

    def save(self) -> None:
        self._meter.settle()
        self._clock()
        optimizer, self.state.loss_scaler = self._optimizer, self._optimizer.scaler.state_dict()
        self.world.on_main(
            lambda: self.run.folder.save_latest(optimizer.result, self.state, optimizer.arrays())
        )
        self._saved_at = self._now()

    def score_before_training(self, network: Network) -> None:
        """Make loaded weights the best until an epoch beats them."""
        assert self.run.sets.dev
        scores, state = self._scores(network, self.run.sets.dev), self.state
        if number := self.world.maximum(self.run.control.stop_signal)[0]:
            raise Interrupted("stopped before the first step.", int(number))
        note(f"Before training: dev {scores_in_words(scores)}")
        if state.best_loss is None or scores["loss"] < state.best_loss:
            state.best_loss = scores["loss"]
        state.empty_share = scores.get("empty")
        self._save_if_best(network, scores)

    def _batches_of(self, epoch: int) -> list[Ints]:
        state, recipe = self.state, self._recipe
        spreads = [abs(speed - 1) for speed in recipe.speeds or ()]
        spread = max(spreads, default=speed_spread(parse_augmentations(recipe.augment)))
        return plan_epoch(
            self._index.samples, state.budget, state.seed, epoch, state.shuffled, spread
        )

    def _indices(self, first_epoch: int, first_batch: int) -> Iterator[Indices]:
        samples, world = self._index.samples, self.world
        for epoch in range(first_epoch, self.state.end_epoch):
            batches = self._batches_of(epoch)
            for position in range(first_batch if epoch == first_epoch else 0, len(batches)):
                mine = share_of(batches[position], samples, world.rank, world.size)
                done = self.state.progress_at(epoch, position / len(batches))
                yield Indices(split_to_fit(mine, samples, self.micro_batch), epoch, done)

    def _train_epoch(self, loader: Iterator[Loaded], logger: MetricsLogger) -> None:
        state, world, batches = self.state, self.world, self._batches_of(self.state.epoch)
        with progress(self._title, len(batches), state.batch) as advance:
            for position, rows in enumerate(batches[state.batch :]):
                if state.time_share >= 1:
                    return
                # Loader processes may take longer to start than a collective waits.
                loaded = next(loader) if position else world.each(partial(next, loader))
                done = state.progress_at(state.epoch, (state.batch + 0.5) / len(batches))
                has_rows = self._agree(loaded)
                state.batch, state.step = state.batch + 1, state.step + 1
                if has_rows:
                    self._take_step(loaded, len(rows), done)
                mean_loss = state.loss_sum / max(state.loss_rows, 1)
                advance(status=f"loss {mean_loss:.2f}")
                if state.step % 100 == 0:
                    logger.plot(
                        {"running_loss": mean_loss, "step_rate": self._lr(done)}, state.step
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

    def _take_step(self, loaded: Loaded, rows: int, done: float) -> None:
        number = self.state.step - 1
        seeds = np.random.SeedSequence([self.state.seed, number, self.world.rank])
        seed_device(self.world.device, int(seeds.generate_state(1)[0]))
        self.step.set_progress(done)
        try:
            outcome = self.step.take(loaded.micro_batches, rows, self._lr(done), number)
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

    def _end_epoch(self, logger: MetricsLogger, began: float) -> None:
        state, title, trained_at = self.state, self._title, self._now()
        train_loss, scores = self._meter.end_epoch(), self._validate()
        self._agree()  # a stop leaves the scores partial, so it comes first
        self._clock()
        record = {
            "epoch": state.epoch + 1,
            "step": state.step,
            "seconds": round(state.seconds, 1),
            "learning_rate": self._lr(
                state.progress_at(state.epoch, 1 - 0.5 / max(state.batch, 1))
            ),
            "train_loss": train_loss,
        }
        for name, values in scores.items():
            record |= {f"{name}_{key}": value for key, value in values.items()}
        state.history.append(record)
        state.empty_share = next(iter(scores.values())).get("empty") if scores else None
        state.begin_epoch(state.epoch + 1)
        state.stopped_early = state.time_share >= 1
        left = min(
            (self._now() - began) * (state.end_epoch - state.epoch), max(self.run.seconds_left, 0)
        )
        self.world.on_main(lambda: logger.record_epoch(state, title, left))
        if "dev" in scores:
            track_dev_loss(state, scores["dev"]["loss"], self._recipe)
            self._save_if_best(self._optimizer.result, scores["dev"])
        if scores or state.is_trained:
            self.save()
            if self.deadline:
                self.deadline.count_validation(self._now() - trained_at)

    def _validate(self) -> dict[str, Scores]:
        """A set that has lost rows gets no score, since a part of it must decide nothing."""
        state, sets, deadline, scores = self.state, self.run.sets, self.deadline, {}
        is_last = state.time_share >= 1 or state.epoch + 1 >= state.end_epoch
        may_skip = deadline and not (is_last or self._recipe.watches_dev)
        if deadline and may_skip and not self.world.from_main(lambda: deadline.allows_validation):
            return {}
        first = ("dev", sets.dev) if sets.dev else ("train_sample", self._index)
        for name, index in [first, *((index.name, index) for index in sets.metrics)]:
            try:
                scores[name] = self._scores(self._optimizer.result, index)
            except LostRowError as error:
                if is_last and name == "dev":
                    self.save()
                    raise InputError(
                        f"The dev set has lost {error} Bring it back or go on without it: "
                        "either way, run the same command again."
                    ) from error
                if name != "train_sample":
                    warn(f"{name} gets no score for this epoch, having lost {error}")
        return scores

    def _scores(self, network: Network, index: CorpusIndex) -> Scores:
        world, most = self.world, self.validator.rows_without_dev_set
        for buffer in network.buffers() if world.size > 1 else ():
            dist.broadcast(buffer, 0)
        rows = evenly_spaced(index, most if index is self._index else len(index))
        mine = share_of(rows, index.samples, world.rank, world.size)
        totals = world.each(lambda: self.validator.totals(network, index, mine))
        return self.validator.scores(np.sum(world.gather(totals), axis=0))

    def _save_if_best(self, network: Network, dev: Scores) -> None:
        state, by = self.state, self._recipe.best_by
        if "cer" in dev and (state.best_cer is None or dev["cer"] < state.best_cer):
            state.best_cer = dev["cer"]
        if dev[by] == state.best(by):
            self.world.on_main(lambda: self.run.folder.save_if_best(network, state, by))

    @property
    def _title(self) -> str:
        total = "" if self.deadline else f" of {self.state.end_epoch}"
        return f"Epoch {self.state.epoch + 1}{total}"

    def _lr(self, done: float) -> float:
        return self._recipe.learning_rate * self.state.plateau_scale * lr_factor(self._recipe, done)

    def _clock(self) -> None:
        before, self._clocked_at = self._clocked_at, self._now()
        self.state.seconds += self._clocked_at - before
