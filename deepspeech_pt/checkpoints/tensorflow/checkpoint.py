"""Reads a training checkpoint of DeepSpeech 0.6 to 0.9.3 or Coqui STT. It writes nothing.

The tensors give the sizes. Flags outrank the files beside them, and those outrank the defaults.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.tensorflow.bundle import read_bundle
from deepspeech_pt.checkpoints.tensorflow.checkpoint_alphabet import find_alphabet
from deepspeech_pt.checkpoints.tensorflow.checkpoint_files import (
    Preference,
    choose_index,
    named_index,
)
from deepspeech_pt.checkpoints.tensorflow.damage import Damage
from deepspeech_pt.checkpoints.tensorflow.saved_flags import SavedFlags, read_saved_flags
from deepspeech_pt.checkpoints.tensorflow.variables import (
    VARIABLE_NAMES,
    is_variable,
    measure,
    to_parameters,
    to_weights,
)
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import AdamState, ModelDescription, StoredModel

Tensors = Mapping[str, NDArray[Any]]

_UPPER_FREQUENCY_OF_0_6 = 4000.0  # TensorFlow's default, which 0.7 raised to half the rate


def read_legacy_checkpoint(
    path: Path, flags: ModelFlags, prefer: Preference, any_alphabet: bool
) -> StoredModel:
    index = named_index(path) or choose_index(path, prefer)
    tensors = read_bundle(index)
    variables = {name: values for name, values in tensors.items() if is_variable(name)}
    sizes, labels = _checked_sizes(variables, index)
    saved = read_saved_flags(index.parent)
    if saved.model.n_hidden not in (None, sizes.n_hidden):
        warn(
            f"{saved.file} says --n_hidden {saved.model.n_hidden}, but the checkpoint has "
            f"{sizes.n_hidden} units. If its other settings are stale too, give yours as flags."
        )
    description = ModelDescription(
        replace(sizes, relu_clip=flags.relu_clip or saved.model.relu_clip or sizes.relu_clip),
        find_alphabet(labels, flags.text, saved, index, any_alphabet),
        _features(flags, saved, _is_from_0_6(tensors, sizes, saved), index),
        flags.text.rules(),
    )
    return StoredModel(description, to_weights(variables), index.with_suffix(""), _adam(tensors))


def _checked_sizes(variables: Tensors, index: Path) -> tuple[DeepSpeech, int]:
    try:
        sizes = measure(variables)
    except Damage as error:
        raise InputError(
            f"{index} is not a checkpoint of DeepSpeech 0.6 or later, or of Coqui STT ({error}). "
            "Earlier releases and forks have other networks."
        ) from None
    for name, values in variables.items():
        if not np.isfinite(values).all():
            raise InputError(
                f"{index}: {name} holds NaN or infinity, so that training had diverged. "
                "Use an earlier checkpoint."
            )
    return sizes


def _adam(tensors: Tensors) -> AdamState | None:
    """cuDNN kept the LSTM's moments in a layout of its own, under other names: those restart."""
    slots = {
        name: (tensors[f"{name}/Adam"], tensors[f"{name}/Adam_1"])
        for name in VARIABLE_NAMES
        if {name, f"{name}/Adam", f"{name}/Adam_1"} <= tensors.keys()
    }
    usable = {
        name: moments
        for name, moments in slots.items()
        if all(part.shape == tensors[name].shape and np.isfinite(part).all() for part in moments)
    }
    step = int(tensors["global_step"].sum()) if "global_step" in tensors else 0
    if step <= 0 or not usable:
        return None
    first, second = ({name: pair[which] for name, pair in usable.items()} for which in (0, 1))
    return AdamState(step, to_parameters(first), to_parameters(second))


def _is_from_0_6(tensors: Tensors, sizes: DeepSpeech, saved: SavedFlags) -> bool:
    """0.7 made the learning rate a variable and dropped the trie; layer norm came later still."""
    if (
        "learning_rate" in tensors
        or sizes.layer_norm
        or saved.names & {"scorer_path", "load_train"}
    ):
        return False
    # A checkpoint that was stripped to its weights has no learning rate, whatever wrote it.
    return "beta1_power" in tensors or "lm_trie_path" in saved.names


def _features(
    flags: ModelFlags, saved: SavedFlags, is_from_0_6: bool, index: Path
) -> FeatureSettings:
    features = flags.features(saved.model.features(FeatureSettings()))
    rate = features.sample_rate
    if not flags.audio_sample_rate and not saved.model.audio_sample_rate:
        note(
            f"{index} does not record its sample rate. Assuming {rate} Hz: "
            "give --audio_sample_rate if it was trained at another."
        )
    if is_from_0_6 and not features.upper_frequency and rate / 2 > _UPPER_FREQUENCY_OF_0_6:
        note(
            f"{index} is laid out as DeepSpeech 0.6 did, so its features stop at 4000 Hz, as they "
            f"did then. If a later release trained it, give --feature_upper_frequency {rate / 2:g}."
        )
        return replace(features, upper_frequency=_UPPER_FREQUENCY_OF_0_6)
    return features
