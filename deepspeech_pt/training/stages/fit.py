"""Trains the folder's latest checkpoint to the end of a round."""

import math
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import torch

from deepspeech_pt.base.machine import core_count
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import (
    Checkpoint,
    newest_state,
    read_newest,
)
from deepspeech_pt.config.encoder import LORA_RANK
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.dataloading.batches import BatchDataset, Indices
from deepspeech_pt.dataloading.cache import FeatureCache
from deepspeech_pt.dataloading.sampler import Budget, plan_epoch, share_of, split_to_fit
from deepspeech_pt.evaluation.outputs import evenly_spaced
from deepspeech_pt.models.devices import half_type
from deepspeech_pt.models.lora import with_lora
from deepspeech_pt.models.network import Network, restore_network
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.epochs import Epochs
from deepspeech_pt.training.memory import fit_to_memory
from deepspeech_pt.training.optimizer import Optimizer
from deepspeech_pt.training.plan import LORA_ROUND, Round
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.schedule import Deadline
from deepspeech_pt.training.state import RunState
from deepspeech_pt.training.step import TrainingStep
from deepspeech_pt.training.trainer import Trainer
from deepspeech_pt.training.validation import GreedyValidator, Validator

_MOST_DEFAULT_PROCESSES = 8
_LARGEST_DEFAULT_CACHE = 10**9  # bytes
_CLIPS_MEASURED = 500
_ROWS_PLANNED = 50_000  # the longest, and as many from all over, to find the largest batch
_LEAST_DEVIATION = 1e-2  # keeps a constant feature from being blown up
_LEAST_SHARE = 1e-4


@stage
def fit(run: Run, this: Round, world: World, validator: Validator | None = None) -> None:
    plan, train, recipe = run.plan, run.sets.train, this.recipe
    assert train
    run.folder.learnt = run.sets.learnt
    checkpoint = world.from_main(run.folder.latest)
    state = RunState.from_json(checkpoint.state)
    is_first = not state.leg
    if plan.forgets_plateaus and state.leg != this.leg:
        state.plateau_scale = 1.0
    state.follow(this.leg, recipe, this.part_of_time)
    state.round, state.labels_from = this.number, plan.labels_from
    state.load_mode = plan.checkpoints.load_train
    epochs = Epochs(run, world, state, recipe)
    own, a_minute = (
        len(train) - run.sets.pseudo_labelled,
        60 * plan.description.features.sample_rate,
    )
    state.model_labelled_minutes = int(train.samples[own:].sum()) / a_minute
    state.transcribed_minutes = 60 * plan.corpora.get("train", {}).get("hours", 0)
    state.set_dev_set(run.sets.dev)
    if state.is_trained and not is_first:
        note("No epochs are left to train.")
        return
    if state.first_epoch:  # the weights have their timing already
        recipe = replace(recipe, flat_start=0.0)

    needs_lora = this.number == LORA_ROUND or plan.description.architecture.has_lora
    if needs_lora and not checkpoint.model.description.architecture.has_lora:
        note("Adding LoRA to the encoder's upper layers. It stays only if the dev rows gain.")
        model = with_lora(checkpoint.model, LORA_RANK, recipe.random_seed)
        checkpoint = replace(checkpoint, model=model, trainer_arrays={})
    processes = plan.data.loader_processes
    if processes is None:
        spare_cores = max(core_count() // world.size_here - 1, 0)
        processes = 0 if run.device.type == "cpu" else min(spare_cores, _MOST_DEFAULT_PROCESSES)
    cache = run.encoder_cache(checkpoint.model)
    dataset = run.encoded_training_set(cache, recipe) if cache else _dataset(run, processes)
    optimizer = world.each(partial(_optimizer, run, checkpoint, recipe, dataset, is_first))
    del checkpoint
    step = TrainingStep(optimizer, world.size)
    _announce(state, optimizer, world)
    micro_batch = world.each(lambda: _micro_batch_budget(run, state, step, world))
    validator = validator or GreedyValidator(
        cache or run.feature_cache(), plan.batches.dev_batch_size
    )
    deadline = Deadline(run, this.part_of_time, state.time_share) if recipe.max_minutes else None
    trainer = Trainer(run, world, state, step, epochs, dataset, micro_batch, validator, deadline)
    with run.control.deferring():
        if run.sets.dev and state.best_loss is None and (state.fine_tuning or state.epoch):
            _score_what_was_loaded(trainer)
        if state.is_trained:
            trainer.save()
        trainer.train(processes)


def _dataset(run: Run, processes: int) -> BatchDataset:
    description, index, cache = run.plan.description, run.sets.train, run.feature_cache()
    assert index
    augmenter = run.plan.augmenter()
    if cache and augmenter.changes_audio:
        note(
            "Augmentation changes the training audio in each epoch, so --feature_cache serves "
            "only the other sets. With --augment none it serves all."
        )
    # On a CPU, decoding compressed audio again takes up to half as long as the step.
    size = 4 * description.features.frames_in(index.samples).sum() * description.features.width
    if augmenter.stages == {"features"} and size <= _LARGEST_DEFAULT_CACHE and not processes:
        cache = cache or FeatureCache(run.scratch / "features", description.features)
    return BatchDataset(index, description, augmenter, cache)


def _optimizer(
    run: Run, checkpoint: Checkpoint, recipe: Recipe, dataset: BatchDataset, is_first: bool
) -> Optimizer:
    """The text rules are the plan's, since a flag may have changed them."""
    stored, start = checkpoint.model, run.plan.start
    description = replace(stored.description, text_rules=run.plan.description.text_rules)
    network = restore_network(replace(stored, description=description))
    # Before a run's first step. A frozen encoder's outputs only exist now.
    is_own = not start.fine_tuning and not network.pretrained_keys()
    has_new_head = description.architecture.has_frozen_encoder and not (
        start.origin or start.dropped_layers
    )
    if is_first and (is_own or has_new_head) and recipe.normalize_features:
        _measure_inputs(network, dataset)
    if is_first and (start.dropped_layers or is_own) and recipe.tuned_initialization:
        _start_from_label_shares(network, dataset)
    network.prepare_to_train(recipe)
    half = half_type(run.device, recipe.automatic_mixed_precision, network.trains_in_bfloat16)
    optimizer = Optimizer(network.to(run.device), recipe, half)
    optimizer.restore(checkpoint.trainer_arrays)
    if half and checkpoint.state.get("loss_scaler"):
        optimizer.scaler.load_state_dict(checkpoint.state["loss_scaler"])
    return optimizer


def _measured_rows(dataset: BatchDataset) -> np.ndarray:
    count = len(dataset.index)
    return np.linspace(0, count - 1, min(count, _CLIPS_MEASURED)).astype(np.int64)


def _measure_inputs(network: Network, dataset: BatchDataset) -> None:
    frames, sums = 0, np.zeros((2, 1))
    for row in _measured_rows(dataset)[:, None]:
        for batch in dataset[Indices([row])].micro_batches:
            clip = batch.inputs[0].astype(np.float64)
            frames, sums = frames + len(clip), sums + np.stack([clip.sum(0), (clip**2).sum(0)])
    mean, mean_square = sums / max(frames, 1)
    deviation = np.sqrt(np.maximum(mean_square - mean**2, _LEAST_DEVIATION**2))
    network.set_input_statistics(torch.tensor(mean).float(), torch.tensor(deviation).float())


def _start_from_label_shares(network: Network, dataset: BatchDataset) -> None:
    """Otherwise the first steps learn these shares, by saturating the hidden layers."""
    description, index, rows = network.description, dataset.index, _measured_rows(dataset)
    counts = np.zeros(len(description.alphabet) + 1)
    for row in rows.tolist():
        np.add.at(counts, description.alphabet.encode(index.row(row).transcript or ""), 1)
    counts[-1] = description.output_frames(index.samples[rows]).sum() - counts.sum()
    shares = np.maximum(counts / counts.sum(), _LEAST_SHARE)
    network.layers()[-1].get_parameter("bias").data.copy_(torch.tensor(np.log(shares)))


def _micro_batch_budget(run: Run, state: RunState, step: TrainingStep, world: World) -> Budget:
    recipe, index, ranks = step.optimizer.recipe, run.sets.train, world.size
    assert index
    samples, budget = index.samples, Budget(recipe.train_batch_size)
    if state.batch_samples and recipe.accumulate_steps > 1:
        budget = replace(
            budget, samples=math.ceil(state.batch_samples / recipe.accumulate_steps / ranks)
        )
    if run.plan.batches.skip_batch_test:
        return budget
    count = min(len(index), _ROWS_PLANNED)
    some = np.union1d(evenly_spaced(index, count), np.argpartition(samples, -count)[-count:])
    batches = (some[rows] for rows in plan_epoch(samples[some], state.budget, 0, 0, shuffle=False))
    batch = max(batches, key=lambda rows: len(rows) * int(samples[rows[-1]]))
    largest = split_to_fit(share_of(batch, samples, 0, ranks), samples, budget)[0]
    fitting = fit_to_memory(step, index, largest, world.size_here)
    return replace(budget, samples=fitting or budget.samples)


def _score_what_was_loaded(trainer: Trainer) -> None:
    """On a new dev set, an earlier best model competes again too."""
    path, world = trainer.run.folder.path, trainer.world
    best = world.from_main(lambda: newest_state(path, "best"))
    if best and best.get("step") != trainer.state.step:
        earlier = restore_network(world.from_main(lambda: read_newest(path, ("best",)).model))
        earlier.prepare_to_train(trainer.step.optimizer.recipe)  # so that it is saved alike
        trainer.score_before_training(earlier.to(world.device))
    trainer.score_before_training(trainer.step.optimizer.result)


def _announce(state: RunState, optimizer: Optimizer, world: World) -> None:
    description, recipe = optimizer.network.description, optimizer.recipe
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
    settings = list(asdict(recipe).items())
    parts = [
        f"{name}={' '.join(map(str, value)) if isinstance(value, tuple) else value}"
        for name, value in settings[settings.index(("optimizer", recipe.optimizer)) :]
        if value and value != -1 and not name.endswith(("learning_rate", "averaging_span"))
    ]
    note(f"Recipe: {', '.join(parts)}")
