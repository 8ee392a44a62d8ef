"""The network that a run begins with: fresh, resumed, or carried over from another model."""

from collections.abc import Mapping

import numpy as np
import torch

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.model import AdamState, StoredModel
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.interface import AcousticModel, build_network, restore_network
from deepspeech_pt.training.start import Start


def initial_network(start: Start, recipe: Recipe) -> AcousticModel:
    if start.source and not start.is_new_run:
        return restore_network(start.source)
    torch.default_generator.manual_seed(start.state.seed)
    network = build_network(start.description)
    network.initialise(recipe)
    if start.source:
        _carry_over(start.source, network, start.state.dropped_layers)
    return network


def carried_adam_state(start: Start, network: AcousticModel) -> AdamState | None:
    """A DeepSpeech checkpoint's moments, for the weights that were taken from it unchanged."""
    if not (start.source and (adam := start.source.adam)):
        return None
    new_alphabet = start.source.description.alphabet != start.description.alphabet
    changed = _keys_of_last_layers(network, max(start.state.dropped_layers, new_alphabet))

    def kept(moments: Mapping[str, Floats]) -> dict[str, Floats]:
        return {key: moment for key, moment in moments.items() if key not in changed}

    return AdamState(adam.step, kept(adam.first_moments), kept(adam.second_moments))


def freeze_first_layers(network: AcousticModel, count: int) -> None:
    _require_fewer_than_all(network, count, "--freeze_layers")
    for layer in network.layers()[:count]:
        layer.requires_grad_(False)


def _carry_over(source: StoredModel, network: AcousticModel, dropped_layers: int) -> None:
    _require_fewer_than_all(network, dropped_layers, "--drop_source_layers")
    weights = restore_network(source).state_dict()
    fresh = network.state_dict()
    if dropped_layers:
        weights |= {key: fresh[key] for key in _keys_of_last_layers(network, dropped_layers)}
        note(f"Starting the last {dropped_layers} of {len(network.layers())} layers afresh.")
    elif source.description.alphabet != network.description.alphabet:
        old, new = source.description.alphabet, network.description.alphabet
        old_row = {label: row for row, label in enumerate(old.label_bytes)}
        shared = [(row, old_row[b]) for row, b in enumerate(new.label_bytes) if b in old_row]
        new_rows, old_rows = np.array([*shared, (new.blank, old.blank)]).T
        for key in _keys_of_last_layers(network, 1):
            fresh[key][new_rows] = weights[key][old_rows]
            weights[key] = fresh[key]
        note(f"A new alphabet: {len(shared)} of its {len(new)} labels keep their output weights.")
    network.load_state_dict(weights)


def _keys_of_last_layers(network: AcousticModel, count: int) -> set[str]:
    layers = network.layers()[-count:] if count else []
    return {
        f"{name}.{key}"
        for name, module in network.named_modules()
        if module in layers
        for key in module.state_dict()
    }


def _require_fewer_than_all(network: AcousticModel, count: int, flag: str) -> None:
    if count >= (layers := len(network.layers())):
        raise InputError(f"{flag} must be below {layers}, the number of this model's layers.")
