"""Puts the network, the data and the loop together, and trains."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial

import torch

from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.checkpoint import list_checkpoints, read_newest
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.loader import Loader
from deepspeech_pt.dataloading.sampler import Budget, plan_epoch, share_of, split_to_fit
from deepspeech_pt.models.interface import restore_network
from deepspeech_pt.training import legs
from deepspeech_pt.training.folder import RunFolder
from deepspeech_pt.training.interrupts import Interrupts
from deepspeech_pt.training.journal import Journal
from deepspeech_pt.training.learner import Learner
from deepspeech_pt.training.loop import Judge, Loop
from deepspeech_pt.training.memory import fit_to_memory
from deepspeech_pt.training.scoring import Scoring, scoring_budget
from deepspeech_pt.training.sets import Sets
from deepspeech_pt.training.settings import BatchSettings, TrainSettings
from deepspeech_pt.training.start import Start
from deepspeech_pt.training.state import RunState
from deepspeech_pt.training.statistics import measure_inputs, start_from_label_shares
from deepspeech_pt.training.team import Team
from deepspeech_pt.training.weights import carried_adam_state, freeze_first_layers, initial_network

_ROWS_WATCHED_WITHOUT_DEV_SET = 8


def fit(
    settings: TrainSettings,
    start: Start,
    recipe: Recipe,
    sets: Sets,
    loader: Loader,
    team: Team,
    judges: Callable[[Sets, Scoring, Interrupts], dict[str, Judge]] | None = None,
) -> None:
    """Train until `start.state`, which this updates, has reached the end of its leg."""
    assert sets.train
    state, folder = start.state, RunFolder.of(settings.checkpoints)
    recipe = _apply_command(settings, start, recipe, sets, team)
    if state.is_trained and not start.is_new_run:
        note("No epochs are left to train.")
        return
    learner = _make_learner(settings, start, recipe, sets.train, loader, team)
    _announce(state, recipe, learner, team)
    if not (start.source or settings.model.n_hidden):
        _suggest_smaller_network(start.description, sets.train)
    pieces = _piece_budget(settings.batches, state, learner, sets.train, team)
    scoring = Scoring(
        loader, team, scoring_budget(start.description, settings.batches.dev_batch_size, pieces)
    )

    with ExitStack() as stack:
        interrupts = stack.enter_context(Interrupts())
        journal = None
        if team.leads:
            journal = Journal(folder.path, settings.output.summary_dir, state.step)
            stack.enter_context(journal)
        loop = Loop(
            state=state,
            recipe=recipe,
            learner=learner,
            team=team,
            loader=loader,
            train_set=sets.train,
            judges=(judges or _judges)(sets, scoring, interrupts),
            piece_budget=pieces,
            stopping=settings.stopping,
            folder=folder,
            checkpoint_secs=settings.checkpoints.checkpoint_secs,
            journal=journal,
            interrupts=interrupts,
        )
        if start.is_new_run:
            team.on_leader(folder.set_aside)
            loop.save()
        if sets.dev and state.best_loss is None and (state.fine_tuning or state.epoch):
            _score_what_was_loaded(loop)
        loop.run()


def _apply_command(
    settings: TrainSettings, start: Start, recipe: Recipe, sets: Sets, team: Team
) -> Recipe:
    assert sets.train
    state, flags = start.state, settings.recipe
    is_finished = team.on_leader(lambda: RunFolder.of(settings.checkpoints).is_finished(state))
    legs.set_epochs(state, flags.epochs, is_finished)
    rate = start.description.features.sample_rate
    legs.set_batches(
        state,
        settings.batches,
        sets.train,
        rate,
        team.size,
        flags.random_seed,
        recipe.shuffle_batches,
    )
    legs.set_dev_set(state, sets.dev)
    reset = bool(settings.legacy.force_initialize_learning_rate) and is_finished
    return legs.set_learning_rate(state, recipe, flags.learning_rate is not None, reset)


def _make_learner(
    settings: TrainSettings,
    start: Start,
    recipe: Recipe,
    train_set: CorpusIndex,
    loader: Loader,
    team: Team,
) -> Learner:
    network = initial_network(start, recipe)
    if not start.source and recipe.normalize_features:
        measure_inputs(network, train_set, loader)
    has_new_output = not start.source or (start.is_new_run and start.state.dropped_layers)
    if has_new_output and recipe.tuned_initialization:
        start_from_label_shares(network, train_set)
    freeze_first_layers(network, settings.checkpoints.freeze_layers)
    half = _half_type(team.device) if settings.hardware.automatic_mixed_precision else None
    learner = Learner(network, recipe, team, half)
    learner.restore(start.trainer_arrays)
    if adam := carried_adam_state(start, network):
        learner.adopt(adam)
    if half and start.state.loss_scaler:
        learner.scaler.load_state_dict(start.state.loss_scaler)
    return learner


def _half_type(device: torch.device) -> torch.dtype | None:
    if device.type != "cuda":
        note("--automatic_mixed_precision needs a CUDA GPU, so this run is in float32.")
        return None
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bf16 else torch.float16


def _piece_budget(
    settings: BatchSettings, state: RunState, learner: Learner, index: CorpusIndex, team: Team
) -> Budget:
    samples, accumulated = index.samples, settings.accumulate_steps
    budget = Budget(settings.train_batch_size)
    if state.batch_samples and accumulated > 1:
        budget = replace(budget, samples=math.ceil(state.batch_samples / accumulated / team.size))
    if settings.skip_batch_test:
        return budget
    plan = plan_epoch(samples, Budget(state.batch_rows, state.batch_samples), 0, 0, shuffle=False)
    batch = max(plan, key=lambda rows: len(rows) * int(samples[rows[-1]]))
    largest = split_to_fit(share_of(batch, samples, 0, team.size), samples, budget)[0]
    limit = team.leader_first(lambda: fit_to_memory(learner, index, largest, team.device))
    return replace(budget, samples=limit or budget.samples)


def _judges(sets: Sets, scoring: Scoring, interrupts: Interrupts) -> dict[str, Judge]:
    def judge(index: CorpusIndex, scoring: Scoring = scoring) -> Judge:
        return partial(scoring.scores, index=index, interrupts=interrupts)

    assert sets.train
    few = replace(scoring, most_rows=_ROWS_WATCHED_WITHOUT_DEV_SET)
    first = {"dev": judge(sets.dev)} if sets.dev else {"train_sample": judge(sets.train, few)}
    return first | {index.name: judge(index) for index in sets.metrics}


def _score_what_was_loaded(loop: Loop) -> None:
    """On a new dev set, an earlier best model competes again too."""
    path, team = loop.folder.path, loop.team
    if team.on_leader(lambda: list_checkpoints(path, "best")):
        earlier_best = team.on_leader(lambda: read_newest(path, ("best",)).model)
        loop.score_before_training(restore_network(earlier_best).to(team.device))
    loop.score_before_training(loop.learner.result)


def _suggest_smaller_network(description: ModelDescription, train_set: CorpusIndex) -> None:
    hours = train_set.samples.sum() / description.features.sample_rate / 3600
    units = 256 if hours < 1 else 512
    if hours < 10 and (default := getattr(description.architecture, "n_hidden", 0)) > 2 * units:
        warn(
            f"The default of {default} units suits hundreds of hours. With this much speech, "
            f"--n_hidden {units} is a better start, and trains many times faster."
        )


def _announce(state: RunState, recipe: Recipe, learner: Learner, team: Team) -> None:
    description = learner.network.description
    weights = sum(parameter.numel() for parameter in learner.network.parameters())
    limits = [f"{state.batch_rows} clips"] if state.batch_rows else []
    if state.batch_samples:
        limits.append(f"{state.batch_samples / description.features.sample_rate:.0f} s of audio")
    ranks = f" in {team.size} processes" if team.size > 1 else ""
    note(
        f"Training {description.architecture.name} ({weights:,} weights) on {team.device.type}"
        f"{ranks}, up to {' or '.join(limits)} a step. "
        f"Learning rate: {recipe.learning_rate * state.plateau_scale:.3g}."
    )
    parts = [
        f"{name}={' '.join(value) if isinstance(value, tuple) else value}"
        for name, value in asdict(recipe).items()
        if value and value != -1 and not name.endswith("learning_rate")
    ]
    note(f"Recipe: {', '.join(parts)}")
