"""Reads a training checkpoint of DeepSpeech 0.6 to 0.9.3 or Coqui STT. It writes nothing.

The tensors give the sizes. Flags outrank the files beside them, and those outrank the defaults.
"""

import codecs
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.base.settings import settings_from
from deepspeech_pt.checkpoints.checkpoint import Preference
from deepspeech_pt.checkpoints.tensorflow.containers import Damage, read_bundle
from deepspeech_pt.checkpoints.tensorflow.variables import (
    VARIABLE_NAMES,
    alphabet_as_trained,
    english_alphabet,
    is_variable,
    measure,
    placeholder_alphabet,
    to_parameters,
    to_weights,
)
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.flags import ModelFlags, TextFlags
from deepspeech_pt.config.model import AdamState, ModelDescription, StoredModel
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.files import read_text

Tensors = Mapping[str, NDArray[Any]]

_UPPER_FREQUENCY_OF_0_6 = 4000.0  # TensorFlow's default, which 0.7 raised to half the rate

_POINTERS = {"best": "best_dev_checkpoint", "last": "checkpoint"}
_PART = re.compile(r"([^.].*)\.(?:index|data-\d{5}-of-\d{5})")
_POINTED_PATH = re.compile(rb'^[^\w"]*model_checkpoint_path:\s*"(.*)"', re.MULTILINE)
_MODEL_FLAGS = (
    "alphabet_config_path",
    "audio_sample_rate",
    "bytes_output_mode",
    "feature_win_len",
    "feature_win_step",
    "n_hidden",
    "relu_clip",
    "utf8",
)


_FLAG_LINE = re.compile(r"^[ \t]*--(\w+)(?:[= \t]+(.*?))?[ \t\r]*$", re.MULTILINE)


@dataclass(frozen=True)
class _SavedFlags:
    file: Path
    model: ModelFlags
    names: frozenset[str]  # of all its flags, which tell the trainer's version


def holds_legacy_checkpoint(path: Path) -> bool:
    """A pointer alone counts, so that training never starts afresh where files were lost."""
    pointers = (_pointed_name(path / pointer) for pointer in _POINTERS.values())
    return bool(_named_index(path) or _checkpoint_names(path) or any(pointers))


def read_legacy_checkpoint(
    path: Path, flags: ModelFlags, prefer: Preference, any_alphabet: bool
) -> StoredModel:
    index = _named_index(path) or _choose_index(path, prefer)
    tensors = read_bundle(index)
    variables = {name: values for name, values in tensors.items() if is_variable(name)}
    sizes, labels = _checked_sizes(variables, index)
    saved = _read_saved_flags(index.parent)
    if saved.model.n_hidden not in (None, sizes.n_hidden):
        warn(
            f"{saved.file} says --n_hidden {saved.model.n_hidden}, but the checkpoint has "
            f"{sizes.n_hidden} units. If its other settings are stale too, give yours as flags."
        )
    description = ModelDescription(
        replace(sizes, relu_clip=flags.relu_clip or saved.model.relu_clip or sizes.relu_clip),
        _find_alphabet(labels, flags.text, saved, index, any_alphabet),
        _features(flags, saved, _is_from_0_6(tensors, sizes, saved), index),
        flags.text.rules(),
    )
    return StoredModel(description, to_weights(variables), index.with_suffix(""), _adam(tensors))


def _checkpoint_names(folder: Path) -> list[str]:
    """Of the checkpoints with at least one file in the folder, the highest step last."""
    matches = (_PART.fullmatch(file.name) for file in folder.glob("*.*") if file.is_file())
    return sorted({match[1] for match in matches if match}, key=lambda name: (_step(name), name))


def _named_index(path: Path) -> Path | None:
    """The index of a checkpoint that `path` names: by one of its files, or by their stem."""
    match = _PART.fullmatch(path.name)
    name = match[1] if match else path.name
    if path.is_dir() or name not in _checkpoint_names(path.parent):
        return None
    return path.with_name(f"{name}.index")


def _choose_index(folder: Path, prefer: Preference) -> Path:
    names = _checkpoint_names(folder)
    if not names:
        pointer = next(folder / name for name in _POINTERS.values() if _pointed_name(folder / name))
        raise InputError(
            f"{pointer} names {_pointed_name(pointer)}, but its .index and .data files are not in "
            f"{folder}. Copy them there, or train from scratch with --load_train init."
        )
    for kind in ["best", "last"] if prefer == "auto" else [prefer]:
        pointer = folder / _POINTERS[kind]
        pointed = _pointed_name(pointer)
        if pointed in names:
            return folder / f"{pointed}.index"
        if others := [name for name in names if name.startswith("best_dev") == (kind == "best")]:
            if pointer.is_file():
                warn(f"{pointer} names no checkpoint that is in {folder}. Using {others[-1]}.")
            return folder / f"{others[-1]}.index"
    raise InputError(
        f"{folder} holds no {prefer} checkpoint, only {', '.join(names)}. "
        "Set --load_train or --load_evaluate to auto."
    )


def _pointed_name(pointer: Path) -> str | None:
    """Only the last part counts: the rest is usually a folder on someone else's machine."""
    match = _POINTED_PATH.search(pointer.read_bytes()) if pointer.is_file() else None
    if not match:
        return None
    escaped = re.split(rb"/|\\(?![0-3][0-7]{2})", match[1])[-1]
    return codecs.decode(escaped, "unicode_escape").encode("latin-1").decode(errors="replace")


def _step(name: str) -> int:
    digits = name.rpartition("-")[2]
    return int(digits) if digits.isdecimal() else -1


def _read_saved_flags(folder: Path) -> _SavedFlags:
    """flags.txt is a flag file from DeepSpeech, or JSON from Coqui. Without it, nothing is set."""
    file = folder / "flags.txt"
    if not file.is_file():
        return _SavedFlags(file, ModelFlags(), frozenset())
    text = read_text(file)
    try:
        values = _parse_flags(text)
        model = settings_from(ModelFlags, {k: v for k, v in values.items() if k in _MODEL_FLAGS})
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file} cannot be read ({str(error).rstrip('.')}). Mend it, or move it away and give "
            "the model's settings, such as --audio_sample_rate, as flags."
        ) from error
    return _SavedFlags(file, model, frozenset(values))


def _parse_flags(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    values: dict[str, Any] = {}
    for match in _FLAG_LINE.finditer(text):
        name, value = match.groups()
        if value is None:
            values[name.removeprefix("no")] = not name.startswith("no")
        else:
            values[name] = value
    if not values and text.strip():
        raise ValueError("it holds no flags")
    return values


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


def _is_from_0_6(tensors: Tensors, sizes: DeepSpeech, saved: _SavedFlags) -> bool:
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
    flags: ModelFlags, saved: _SavedFlags, is_from_0_6: bool, index: Path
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


def _find_alphabet(
    labels: int, flags: TextFlags, saved: _SavedFlags, index: Path, any_alphabet: bool
) -> Alphabet:
    """A checkpoint records only how many labels it has.

    With `any_alphabet` the flags may name the next alphabet, so they count for less.
    """
    recorded = _recorded_alphabet(labels, saved)
    given = flags.alphabet() if any_alphabet else _given_that_fits(labels, flags, index)
    if given is not None and not any_alphabet:
        if recorded and recorded[0] != given:
            warn(
                f"Using the labels of {_source(flags)} for {index}, "
                f"though {recorded[1]} gives others."
            )
        return given
    if recorded:
        if recorded[1].parent != index.parent:
            note(f"Taking the labels of {index} from {recorded[1]}, which {saved.file} names.")
        return recorded[0]
    if given is not None and len(given) == labels:
        return given
    return _assumed_alphabet(labels, flags, index, any_alphabet)


def _given_that_fits(labels: int, flags: TextFlags, index: Path) -> Alphabet | None:
    try:
        given = flags.alphabet()
    except InputError:
        _refuse_stray_lines(labels, flags, index)
        raise
    if given is None or len(given) == labels:
        return given
    _refuse_stray_lines(labels, flags, index)
    raise InputError(
        f"{index} has {labels} labels, but {_source(flags)} has {len(given)}. Give the alphabet "
        "that it was trained with, or fine-tune to the new one with --drop_source_layers 1."
    )


def _refuse_stray_lines(labels: int, flags: TextFlags, index: Path) -> None:
    """Mending such a file, as its own error would advise, would part it from the checkpoint."""
    file = flags.alphabet_config_path
    if (
        file
        and not flags.bytes_output_mode
        and file.is_file()
        and alphabet_as_trained(file, labels)
    ):
        raise InputError(
            f"{file} has empty, repeated or stray lines, which are among the {labels} labels of "
            f"{index}. Put it, unchanged, at {index.with_name('alphabet.txt')} and leave out "
            "--alphabet_config_path."
        )


def _source(flags: TextFlags) -> str:
    return "--bytes_output_mode" if flags.bytes_output_mode else str(flags.alphabet_config_path)


def _recorded_alphabet(labels: int, saved: _SavedFlags) -> tuple[Alphabet, Path] | None:
    """The likeliest alphabet of this size that the checkpoint's folder tells of, and its file."""
    folder, named = saved.file.parent, saved.model.text.alphabet_config_path
    if saved.model.text.bytes_output_mode and labels == len(Alphabet.of_bytes()):
        return Alphabet.of_bytes(), saved.file
    files = [folder / "alphabet.txt"]
    if named:
        files += [folder / PureWindowsPath(named).name, named]
    for file in files:
        is_there = os.path.isfile(file)  # noqa: PTH113 (Path's raises where someone's home is closed)
        if is_there and (alphabet := alphabet_as_trained(file, labels)):
            return alphabet, file
    return None


def _assumed_alphabet(labels: int, flags: TextFlags, index: Path, any_alphabet: bool) -> Alphabet:
    beside = index.with_name("alphabet.txt")
    guesses = {"DeepSpeech's English alphabet": english_alphabet()}
    if flags.bytes_output_mode is None or any_alphabet:
        guesses["bytes mode"] = Alphabet.of_bytes()
    for name, alphabet in guesses.items():
        if len(alphabet) != labels:
            continue
        # In bytes mode Coqui leaves an alphabet.txt that is not text.
        if beside.is_file() and not (alphabet.bytes_mode or any_alphabet):
            break
        remedy = "" if any_alphabet else " If that is wrong, give --alphabet_config_path."
        note(f"{index} does not record its {labels} labels. Assuming {name}.{remedy}")
        return alphabet
    if any_alphabet:
        return placeholder_alphabet(labels)
    if beside.is_file():
        raise InputError(
            f"{index} has {labels} labels, but {beside} has {len(Alphabet.from_file(beside))}. "
            "Give the alphabet that it was trained with as --alphabet_config_path."
        )
    raise InputError(
        f"{index} does not record its alphabet, and none of {labels} labels lies beside it. "
        f"Give --alphabet_config_path, or copy that file to {beside}."
    )
