"""Puts the network, the data and the optimizer together, and runs the training loop."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import numpy as np

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.errors import InputError, Interrupted
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.checkpoints.checkpoint import list_checkpoints, read_newest
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import speed_spread
from deepspeech_pt.dataloading.loader import Batch, Delivery, Loader, Request
from deepspeech_pt.dataloading.sampler import Budget, plan_epoch, share_of, split_to_fit
from deepspeech_pt.models.network import Network, restore_network
from deepspeech_pt.training.checkpointing import Interrupts, RunFolder
from deepspeech_pt.training.data import Sets, to_arrays
from deepspeech_pt.training.devices import half_type, naming_long_clips, seed_device
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.initialization import (
    Start,
    carried_adam_state,
    freeze_first_layers,
    initial_network,
    measure_inputs,
    start_from_label_shares,
)
from deepspeech_pt.training.memory import fit_to_memory, require_room_for_weights
from deepspeech_pt.training.metrics import LossMeter, MetricsLogger, scores_in_words
from deepspeech_pt.training.optimizer import Optimizer
from deepspeech_pt.training.schedule import Deadline, rate_factor
from deepspeech_pt.training.settings import BatchSettings, StoppingSettings, TrainSettings
from deepspeech_pt.training.state import (
    RunState,
    set_batches,
    set_dev_set,
    set_epochs,
    set_learning_rate,
)
from deepspeech_pt.training.validation import (
    Evaluator,
    Scores,
    Validator,
    evaluation_budget,
    track_dev_loss,
)

_ROWS_WATCHED_WITHOUT_DEV_SET = 8
_HOURS_FOR_THE_DEFAULT = 10  # with less, it plainly does not suit
_PARTS = 10**12  # ranks agree on whole numbers


def fit(
    settings: TrainSettings,
    start: Start,
    recipe: Recipe,
    sets: Sets,
    loader: Loader,
    world: World,
    deadline: Deadline | None,
    validators: Callable[[Sets, Evaluator, Interrupts], dict[str, Validator]] | None = None,
) -> None:
    """Train until `start.state`, which this updates, has reached the end of its stage."""
    assert sets.train
    state, folder = start.state, RunFolder.of(settings.checkpoints)
    recipe = _apply_command(settings, start, recipe, sets, world)
    if state.is_trained and not start.is_new_run:
        note("No epochs are left to train.")
        return
    optimizer = _make_optimizer(settings, start, recipe, sets.train, loader, world)
    _announce(state, recipe, optimizer, world)
    if not (start.source or settings.model.model or settings.model.n_hidden):
        _suggest_auto(start.description, sets.train)
    pieces = _piece_budget(settings.batches, state, optimizer, sets.train, world)
    evaluator = Evaluator(
        loader, world, evaluation_budget(start.description, settings.batches.dev_batch_size, pieces)
    )

    with ExitStack() as stack:
        interrupts = stack.enter_context(Interrupts())
        logger = None
        if world.is_main:
            logger = MetricsLogger(folder.path, settings.output.summary_dir, state.step)
            stack.enter_context(logger)
        trainer = Trainer(
            state=state,
            recipe=recipe,
            optimizer=optimizer,
            world=world,
            loader=loader,
            train_set=sets.train,
            validators=(validators or _validators)(sets, evaluator, interrupts),
            piece_budget=pieces,
            stopping=settings.stopping,
            folder=folder,
            checkpoint_secs=settings.checkpoints.checkpoint_secs,
            logger=logger,
            interrupts=interrupts,
            deadline=deadline,
        )
        if start.is_new_run:
            world.on_main(folder.set_aside)
        if keys := optimizer.result.frozen_keys():
            weights = optimizer.result.state_dict()
            frozen = {key: weights[key] for key in keys}
            trainer.folder = world.on_main(lambda: folder.with_frozen(to_arrays(frozen)))
        if start.is_new_run:
            trainer.save()
        if sets.dev and state.best_loss is None and (state.fine_tuning or state.epoch):
            _score_what_was_loaded(trainer)
        trainer.run()


@dataclass
class Trainer:
    """Every rank runs this in step with the others."""

    state: RunState
    recipe: Recipe
    optimizer: Optimizer
    world: World
    loader: Loader
    train_set: CorpusIndex
    validators: Mapping[str, Validator]  # the one named "dev" makes the decisions
    piece_budget: Budget  # for one pass through the network on this rank
    stopping: StoppingSettings
    folder: RunFolder
    checkpoint_secs: float
    logger: MetricsLogger | None  # the main rank's
    interrupts: Interrupts
    deadline: Deadline | None  # only the main rank's clock counts
    _saved_at: float = field(default_factory=time.monotonic)
    _clocked_at: float = field(default_factory=time.monotonic)

    def run(self) -> None:
        meter = LossMeter(
            self.state, self.train_set, self.world, self.optimizer.scaler.is_enabled()
        )
        if (deadline := self.deadline) and self.state.time_share < 1:
            self.world.on_main(lambda: deadline.begin(self.state.time_share))
        while not self.state.is_trained:
            began = time.monotonic()
            if self.state.time_share < 1:
                with naming_long_clips(self.train_set, self.world.device):
                    self._train_epoch(meter)
            self._end_epoch(meter.end_epoch(), began)

    def save(self) -> None:
        def write() -> None:
            weights = to_arrays(self.optimizer.result.changing_state())
            description = self.optimizer.result.description
            self.folder.save_latest(description, weights, self.state, self.optimizer.arrays())

        self._clock()
        self.state.loss_scaler = self.optimizer.scaler.state_dict()
        self.world.on_main(write)
        self._saved_at = time.monotonic()

    def score_before_training(self, network: Network) -> None:
        """Make loaded weights the best until an epoch beats them."""
        scores = self.validators["dev"](network)
        if signal_number := self.world.maximum(self.interrupts.signal_number)[0]:
            raise Interrupted("stopped before the first step.", signal_number)
        note(f"Before training: dev {scores_in_words(scores)}")
        if self.state.best_loss is None or scores["loss"] < self.state.best_loss:
            self.state.best_loss = scores["loss"]
        self.state.empty_share = scores.get("empty")
        self._save_if_best(network, scores)

    def _train_epoch(self, meter: LossMeter) -> None:
        state, plan = self.state, self._plan()
        deliveries = self.loader.deliver(self._requests(plan, state.batch))
        with progress(self._epoch_title(), len(plan), state.batch) as advance:
            for batch in plan[state.batch :]:
                pieces = self._receive(deliveries)
                self._save_if_due(meter)
                seeds = np.random.SeedSequence([state.seed, state.step, self.world.rank])
                seed_device(self.world.device, int(seeds.generate_state(1)[0]))
                share_done = state.progress_at(state.batch + 0.5, len(plan))
                rate = self._rate(share_done)
                self.optimizer.set_progress(share_done)
                outcome = self.optimizer.update(pieces, len(batch), rate, state.step)
                state.batch += 1
                state.step += 1
                meter.add(outcome, [row for piece in pieces for row in piece.rows.tolist()])
                mean_loss = state.loss_sum / max(state.loss_rows, 1)
                advance(status=f"loss {mean_loss:.2f}")
                if self.logger and state.step % 100 == 0:
                    self.logger.plot({"running_loss": mean_loss, "step_rate": rate}, state.step)
                if self._is_time_up():
                    break

    def _plan(self) -> list[Ints]:
        state, recipe = self.state, self.recipe
        budget, samples = Budget(state.batch_rows, state.batch_samples), self.train_set.samples
        spreads = [abs(speed - 1) for speed in recipe.speeds or ()]
        spread = max(spreads, default=speed_spread(parse_augmentations(recipe.augment)))
        return plan_epoch(samples, budget, state.seed, state.epoch, recipe.shuffle_batches, spread)

    def _is_time_up(self) -> bool:
        if self.deadline:
            state, share = self.state, 0.0
            if self.world.is_main:
                share = self.deadline.advance(state.time_share, self.optimizer.result)
            state.time_share = self.world.maximum(int(share * _PARTS))[0] / _PARTS
        return self.state.time_share >= 1

    def _epoch_title(self) -> str:
        return f"Epoch {self.state.epoch + 1}" + (
            "" if self.deadline else f" of {self.state.end_epoch}"
        )

    def _requests(self, plan: Sequence[Ints], first: int) -> Iterator[Request]:
        samples = self.train_set.samples
        for position in range(first, len(plan)):
            mine = share_of(plan[position], samples, self.world.rank, self.world.size)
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

    def _save_if_due(self, meter: LossMeter | None = None) -> None:
        is_due = 0 < self.checkpoint_secs <= time.monotonic() - self._saved_at
        signal_number, save = self.world.maximum(self.interrupts.signal_number, is_due)
        if signal_number or save:
            if meter:
                meter.settle()
            self.save()
        if signal_number:
            message = f"saved at step {self.state.step}. Run the same command to resume."
            raise Interrupted(message, signal_number)

    def _end_epoch(self, train_loss: float, began: float) -> None:
        state, title, trained_at = self.state, self._epoch_title(), time.monotonic()
        validators = self.validators if self._is_validation_due() else {}
        scores = {name: validate(self.optimizer.result) for name, validate in validators.items()}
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
        state.empty_share = next(iter(scores.values())).get("empty") if scores else None
        state.begin_epoch(state.epoch + 1)
        state.stopped_early = state.time_share >= 1
        left = (time.monotonic() - began) * (state.end_epoch - state.epoch)
        left = min(left, self.deadline.seconds_left) if self.deadline else left
        logger = self.logger
        self.world.on_main(lambda: logger.record_epoch(state, title, left) if logger else None)
        if "dev" in scores:
            track_dev_loss(state, scores["dev"]["loss"], self.stopping)
            self._save_if_best(self.optimizer.result, scores["dev"])
        if scores:
            self.save()
            if self.deadline:
                self.deadline.count_validation(time.monotonic() - trained_at)

    def _is_validation_due(self) -> bool:
        state, deadline = self.state, self.deadline
        is_last = state.time_share >= 1 or state.epoch + 1 >= state.end_epoch
        if is_last or not deadline or self.stopping.watches_dev:
            return True
        return self.world.on_main(lambda: deadline.allows_validation)

    def _save_if_best(self, network: Network, dev: Scores) -> None:
        state, by = self.state, self.recipe.best_by

        def write() -> None:
            weights = to_arrays(network.changing_state())
            self.folder.save_if_best(network.description, weights, state, by)

        if "cer" in dev and (state.best_cer is None or dev["cer"] < state.best_cer):
            state.best_cer = dev["cer"]
        if dev[by] == state.best(by):
            self.world.on_main(write)

    def _clock(self) -> None:
        now = time.monotonic()
        self.state.seconds += now - self._clocked_at
        self._clocked_at = now


def _apply_command(
    settings: TrainSettings, start: Start, recipe: Recipe, sets: Sets, world: World
) -> Recipe:
    assert sets.train
    state, flags = start.state, settings.recipe
    is_finished = world.on_main(lambda: RunFolder.of(settings.checkpoints).is_finished(state))
    set_epochs(state, flags, is_finished)
    if state.first_epoch:  # the weights have their timing already
        recipe = replace(recipe, flat_start=0.0)
    rate = start.description.features.sample_rate
    set_batches(
        state,
        settings.batches,
        sets.train,
        rate,
        world.size,
        flags.random_seed,
        recipe.shuffle_batches,
    )
    set_dev_set(state, sets.dev)
    reset = bool(settings.legacy.force_initialize_learning_rate) and is_finished
    return set_learning_rate(state, recipe, flags.learning_rate is not None, reset)


def _make_optimizer(
    settings: TrainSettings,
    start: Start,
    recipe: Recipe,
    train_set: CorpusIndex,
    loader: Loader,
    world: World,
) -> Optimizer:
    require_room_for_weights(start.description, recipe, world.device)
    network = initial_network(start, recipe)
    has_new_head = start.is_new_run and not start.state.fine_tuning
    reads_encodings = has_new_head and start.description.architecture.encodes_once
    if recipe.normalize_features and (reads_encodings or not start.source):
        measure_inputs(network, train_set, loader)
    has_new_output = not start.source or (start.is_new_run and start.state.dropped_layers)
    if has_new_output and recipe.tuned_initialization:
        start_from_label_shares(network, train_set)
    freeze_first_layers(network, settings.checkpoints.freeze_layers)
    asked = settings.hardware.automatic_mixed_precision
    half = half_type(world.device, asked, by_default=network.trains_in_bfloat16)
    optimizer = Optimizer(network, recipe, world, half)
    optimizer.restore(start.trainer_arrays)
    if adam := carried_adam_state(start, network):
        optimizer.adopt(adam)
    if half and start.state.loss_scaler:
        optimizer.scaler.load_state_dict(start.state.loss_scaler)
    return optimizer


def _piece_budget(
    settings: BatchSettings, state: RunState, optimizer: Optimizer, index: CorpusIndex, world: World
) -> Budget:
    samples, accumulated = index.samples, settings.accumulate_steps
    budget = Budget(settings.train_batch_size)
    if state.batch_samples and accumulated > 1:
        budget = replace(budget, samples=math.ceil(state.batch_samples / accumulated / world.size))
    if settings.skip_batch_test:
        return budget
    plan = plan_epoch(samples, Budget(state.batch_rows, state.batch_samples), 0, 0, shuffle=False)
    batch = max(plan, key=lambda rows: len(rows) * int(samples[rows[-1]]))
    largest = split_to_fit(share_of(batch, samples, 0, world.size), samples, budget)[0]
    limit = world.main_first(lambda: fit_to_memory(optimizer, index, largest, world.device))
    return replace(budget, samples=limit or budget.samples)


def _validators(sets: Sets, evaluator: Evaluator, interrupts: Interrupts) -> dict[str, Validator]:
    def validator(index: CorpusIndex, evaluator: Evaluator = evaluator) -> Validator:
        return partial(evaluator.scores, index=index, interrupts=interrupts)

    assert sets.train
    few = replace(evaluator, most_rows=_ROWS_WATCHED_WITHOUT_DEV_SET)
    first = (
        {"dev": validator(sets.dev)} if sets.dev else {"train_sample": validator(sets.train, few)}
    )
    return first | {index.name: validator(index) for index in sets.metrics}


def _score_what_was_loaded(trainer: Trainer) -> None:
    """On a new dev set, an earlier best model competes again too."""
    path, world = trainer.folder.path, trainer.world
    if world.on_main(lambda: list_checkpoints(path, "best")):
        earlier_best = world.on_main(lambda: read_newest(path, ("best",)).model)
        trainer.score_before_training(restore_network(earlier_best).to(world.device))
    trainer.score_before_training(trainer.optimizer.result)


def _suggest_auto(description: ModelDescription, train_set: CorpusIndex) -> None:
    hours = train_set.samples.sum() / description.features.sample_rate / 3600
    if description.architecture.transcribes and hours < _HOURS_FOR_THE_DEFAULT:
        warn(
            "The default network suits hundreds of hours. With this much speech, --model auto "
            "trains many times faster and makes fewer errors."
        )


def _announce(state: RunState, recipe: Recipe, optimizer: Optimizer, world: World) -> None:
    description = optimizer.network.description
    weights = sum(parameter.numel() for parameter in optimizer.network.parameters())
    limits = [f"{state.batch_rows} clips"] if state.batch_rows else []
    if state.batch_samples:
        limits.append(f"{state.batch_samples / description.features.sample_rate:.0f} s of audio")
    ranks = f" in {world.size} processes" if world.size > 1 else ""
    precision = f" with {str(optimizer.half).removeprefix('torch.')}" if optimizer.half else ""
    note(
        f"Training {description.architecture.name} ({weights:,} weights) on {world.device.type}"
        f"{precision}{ranks}, up to {' or '.join(limits)} a step. "
        f"Learning rate: {recipe.learning_rate * state.plateau_scale:.3g}."
    )
    parts = [
        f"{name}={' '.join(map(str, value)) if isinstance(value, tuple) else value}"
        for name, value in asdict(recipe).items()
        if value and value != -1 and not name.endswith(("learning_rate", "averaging_span"))
    ]
    note(f"Recipe: {', '.join(parts)}")
