"""Counts the scorer's text, cuts untranscribed audio, and stores the plan and first checkpoint."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from deepspeech_pt.audio.reading import blocks, load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import Arrays, read_newest
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.corpus.index import CorpusIndex, IndexEntry, index_of
from deepspeech_pt.corpus.unlabelled import outside_of, stretch_of
from deepspeech_pt.inference.pauses import split_at_pauses
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.models.network import Network, build_network, restore_network
from deepspeech_pt.models.pretrained import pretrained_model
from deepspeech_pt.models.whisper_context import (
    ADAPTATION_WINDOWS,
    holds_training_speech,
    with_synthetic_context,
)
from deepspeech_pt.training.memory import require_room_for_weights
from deepspeech_pt.training.optimizer import adopted_moments
from deepspeech_pt.training.plan import RunPlan
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.scorer_text import ScorerText
from deepspeech_pt.training.state import RunState

_CONTEXT_SECONDS_OF_A_ROW, _CONTEXT_PAUSE = 5, 0.25


class Prepared(NamedTuple):
    scorer_text: ScorerText | None
    untranscribed: CorpusIndex | None


@stage
def prepare(run: Run) -> Prepared:
    plan, start, folder = run.plan, run.plan.start, run.folder
    text = ScorerText(run) if plan.tunes_scorer else None
    clips = _untranscribed_speech(run, run.sets.unlabelled) if run.sets.unlabelled else None
    if not plan.rounds:
        return Prepared(text, clips)
    require_room_for_weights(plan.description, plan.recipe, run.device)
    if start.weights != "latest":
        state = RunState(start.origin, "auto", start.dropped_layers, start.fine_tuning)
        moments: Arrays = {}
        if start.weights == "best":
            best, state = read_newest(folder.path, ("best",)).model, folder.state() or state
            network = restore_network(replace(best, description=plan.description))
        else:
            assert run.sets.train
            network, moments = _initial_network(plan, run.sets.train)
        network.prepare_to_train(plan.recipe)
        if start.is_new_run:
            folder.set_aside()
        folder.save_latest(network, replace(state, load_mode=plan.checkpoints.load_train), moments)
    write_atomically(folder.plan_file, plan.to_json())
    return Prepared(text, clips)


def _untranscribed_speech(run: Run, recordings: CorpusIndex) -> CorpusIndex:
    """Long recordings are cut at their pauses. Audio that one of the sets has is left out."""
    description, pauses = run.plan.description, PauseSettings()
    rate = description.features.sample_rate

    def stretches(entry: IndexEntry) -> Iterator[IndexEntry]:
        if entry.samples <= pauses.longest_whole * rate:
            yield entry
            return
        for segment in split_at_pauses(blocks(entry.row.clip, rate), rate, pauses):
            if description.output_frames(len(segment.samples)):
                yield stretch_of(entry, segment.start, len(segment.samples), rate)

    entries = chain.from_iterable(map(stretches, map(recordings.entry, range(len(recordings)))))
    transcribed = filter(None, [run.sets.train, *run.sets.scored])
    if clips := index_of(
        outside_of(transcribed, entries, run.sets.scored), recordings.name, run.scratch
    ):
        return clips
    raise InputError("--unlabelled_files has no speech beyond that of the other sets. Add some.")


def _initial_network(plan: RunPlan, train: CorpusIndex) -> tuple[Network, Arrays]:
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
        source = with_synthetic_context(source, _speech_windows(description, train))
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
    weights, fresh = restore_network(source).state_dict(), network.state_dict()
    old, new = source.description.alphabet, network.description.alphabet
    layers = network.layers()
    if dropped_layers >= len(layers):
        raise InputError(
            f"--drop_source_layers must be below {len(layers)}, the number of this model's layers."
        )
    last = layers[len(layers) - max(dropped_layers, old != new) :]
    changed = {
        f"{name}.{key}"
        for name, module in network.named_modules()
        if module in last
        for key in module.state_dict()
    }
    if dropped_layers:
        note(f"Starting the last {dropped_layers} of {len(layers)} layers afresh.")
    elif old != new:
        old_row = {label: row for row, label in enumerate(old.label_bytes)}
        shared = [(row, old_row[b]) for row, b in enumerate(new.label_bytes) if b in old_row]
        new_rows, old_rows = np.array([*shared, (new.blank, old.blank)]).T
        for key in changed:
            fresh[key][new_rows] = weights[key][old_rows]
        note(f"A new alphabet: {len(shared)} of its {len(new)} labels keep their output weights.")
    network.load_state_dict(weights | {key: fresh[key] for key in changed})
    return changed
