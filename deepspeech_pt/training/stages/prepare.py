"""Counts the scorer's text, cuts untranscribed audio, and stores the plan and first checkpoint."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import (
    Arrays,
    Checkpoint,
    list_checkpoints,
    read_description,
    read_newest,
)
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.config.encoder import Rounding
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.corpus.held_out import record_held_out
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.writing import manifest_writer
from deepspeech_pt.evaluation.progress_log import ProgressLog
from deepspeech_pt.models.network import Network, build_network, load_weights
from deepspeech_pt.models.pretrained import pretrained_model
from deepspeech_pt.models.relabelling import keys_of_last_layers, shared_classes, with_alphabet
from deepspeech_pt.models.whisper_context import (
    ADAPTATION_WINDOWS,
    holds_training_speech,
    with_synthetic_context,
)
from deepspeech_pt.training.baseline import Baseline
from deepspeech_pt.training.incumbent import Incumbent
from deepspeech_pt.training.memory import require_room_for_weights
from deepspeech_pt.training.optimizer import adopted_moments, to_arrays
from deepspeech_pt.training.plan import SPLIT_FILE, RunPlan
from deepspeech_pt.training.record import flag_file
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.scorer_text import ScorerText
from deepspeech_pt.training.state import RunState
from deepspeech_pt.training.untranscribed import untranscribed_speech

_CONTEXT_SECONDS_OF_A_ROW, _CONTEXT_PAUSE = 5, 0.25


class Prepared(NamedTuple):
    scorer_text: ScorerText | None = None
    untranscribed: CorpusIndex | None = None
    incumbent: Incumbent | None = None
    baseline: Baseline | None = None


@stage
def prepare(run: Run) -> Prepared:
    plan, start, folder, sets = run.plan, run.plan.start, run.folder, run.sets
    text = ScorerText(run) if plan.tunes_scorer else None
    clips = untranscribed_speech(sets, plan.description, run.scratch) if sets.unlabelled else None
    prepared = Prepared(text, clips, Incumbent.scored(run))
    if not plan.rounds:
        return prepared._replace(baseline=Baseline.scored(run))
    require_room_for_weights(plan.description, plan.recipe, run.device)
    folder.learnt = sets.learnt
    if start.is_new_run:
        _begin(run)
    else:
        _go_on(run)
    if sets.split:
        record_held_out(
            sets.split.whole, sets.split.train, plan.earlier_split, folder.path / SPLIT_FILE
        )
    if sets.dev and not (sets.is_dev_remembered or plan.data.dev_files):
        with manifest_writer(folder.path / plan.dev_files_to_keep[0]) as add:
            for row in sets.dev.rows():
                add(row)
    if plan.command:
        folder.record_flags(flag_file(plan.command, plan.recipe_flags))
    write_atomically(folder.plan_file, plan.to_json())
    return prepared._replace(baseline=Baseline.scored(run))


def _begin(run: Run) -> None:
    plan, start, folder = run.plan, run.plan.start, run.folder
    assert run.sets.train
    rounding = run.rounding_of(plan.description.architecture)
    network, moments = _initial_network(plan, run.sets.train, rounding)
    network.prepare_to_train(plan.recipe)
    log = ProgressLog.read(start.ancestor.parent) if start.ancestor else ProgressLog()
    folder.set_aside()
    if log.milestones:
        replace(log, model=None).write(folder.path)
    state = RunState(
        start.origin, plan.checkpoints.load_train, start.dropped_layers, start.fine_tuning
    )
    folder.save_latest(network, state, moments)


def _go_on(run: Run) -> None:
    """Gives the checkpoints any new letters, and goes back to the best one if that is asked."""
    plan, folder = run.plan, run.folder

    def in_new_alphabet(checkpoint: Checkpoint) -> tuple[Network, RunState, Arrays]:
        stored = checkpoint.model  # the best one may be from before LoRA
        network = build_network(
            replace(plan.description, architecture=stored.description.architecture)
        )
        old = stored.description.alphabet
        load_weights(network, replace(stored, weights=with_alphabet(stored.weights, network, old)))
        network.prepare_to_train(plan.recipe)
        return (
            network,
            RunState.from_json(checkpoint.state),
            with_alphabet(checkpoint.trainer_arrays, network, old),
        )

    def lacks_letters(checkpoints: list[Path]) -> bool:
        return any(
            read_description(each).alphabet != plan.description.alphabet for each in checkpoints[:1]
        )

    if lacks_letters(list_checkpoints(folder.path, "best")):
        folder.save_best(*in_new_alphabet(read_newest(folder.path, ("best",)))[:2])
    if plan.start.weights == "best" and (state := folder.state()):
        network = in_new_alphabet(read_newest(folder.path, ("best",)))[0]
        folder.save_latest(network, replace(state, load_mode="best"), {})
    elif lacks_letters([folder.latest_path]):
        folder.save_latest(*in_new_alphabet(folder.latest()))


def _initial_network(
    plan: RunPlan, train: CorpusIndex, rounding: Rounding | None
) -> tuple[Network, Arrays]:
    """With a DeepSpeech checkpoint's moments, for the weights that were taken from it unchanged."""
    start, description, source = plan.start, plan.description, None
    if start.source and (mode := plan.checkpoints.load_train) != "init":
        source = load_model(
            start.source, start.read_as, mode, any_alphabet=start.dropped_layers > 0
        )
    elif start.weights == "pretrained":
        source = pretrained_model(description)
    is_new_whisper = start.weights == "pretrained" and description.architecture.context_samples
    if source and (is_new_whisper or holds_training_speech(source.description)):
        source = replace(
            source, description=replace(source.description, architecture=description.architecture)
        )
        source = with_synthetic_context(source, _speech_windows(description, train), rounding)
        description = replace(description, architecture=source.description.architecture)
    torch.default_generator.manual_seed(plan.recipe.random_seed)
    network = build_network(description)
    network.initialise(plan.recipe)
    if source and not start.fine_tuning:  # a pretrained encoder, under a new head
        network.load_pretrained(source.weights)
    elif source:
        changed = _carry_over(source, network, start.dropped_layers)
        if source.adam:
            return network, adopted_moments(source.adam, changed, plan.recipe.clip_gradient_norm)
    return network, {}


def _speech_windows(description: ModelDescription, index: CorpusIndex) -> list[Floats]:
    """From rows all through the set, none twice. Empty if it has too little speech for that."""
    rate, window = description.features.sample_rate, description.architecture.context_samples
    wanted, pause = ADAPTATION_WINDOWS * window, np.zeros(round(_CONTEXT_PAUSE * rate), np.float32)
    longest = max(_CONTEXT_SECONDS_OF_A_ROW * rate, 2 * wanted // len(index))
    if np.minimum(index.samples, longest).sum() < wanted:
        return []
    parts: list[Floats] = []
    for row in np.random.default_rng(0).permutation(len(index)).tolist():
        with suppress(InputError):  # the loader names a row that has gone bad since the check
            parts += [load(index.row(row).clip, rate)[:longest], pause]
        if sum(map(len, parts)) >= wanted:
            return np.split(np.concatenate(parts)[:wanted], ADAPTATION_WINDOWS)
    return []


def _carry_over(source: StoredModel, network: Network, dropped_layers: int) -> set[str]:
    """Returns the keys of the weights that are not the source's."""
    old, new, layers = (
        source.description.alphabet,
        network.description.alphabet,
        len(network.layers()),
    )
    if dropped_layers >= layers:
        raise InputError(
            f"--drop_source_layers must be below {layers}, the number of this model's layers."
        )
    changed = keys_of_last_layers(network, max(dropped_layers, old != new))
    if dropped_layers:
        note(f"Starting the last {dropped_layers} of {layers} layers afresh.")
        weights = {**source.weights, **to_arrays({k: network.state_dict()[k] for k in changed})}
    else:
        weights = with_alphabet(source.weights, network, old)
        if old != new:
            kept = len(shared_classes(old, new)) - 1
            note(f"A new alphabet: {kept} of its {len(new)} labels keep their output weights.")
    load_weights(network, replace(source, weights=weights))
    return changed
