"""Finds the alphabet of a TensorFlow checkpoint, which records only how many labels it has."""

import os
from pathlib import Path, PureWindowsPath

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.tensorflow.alphabets import (
    alphabet_as_trained,
    english_alphabet,
    placeholder_alphabet,
)
from deepspeech_pt.checkpoints.tensorflow.saved_flags import SavedFlags
from deepspeech_pt.config.flags import TextFlags
from deepspeech_pt.text.alphabet import Alphabet


def find_alphabet(
    labels: int, flags: TextFlags, saved: SavedFlags, index: Path, any_alphabet: bool
) -> Alphabet:
    """With `any_alphabet` the flags may name the next alphabet, so they count for less."""
    recorded = _recorded(labels, saved)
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
    return _assumed(labels, flags, index, any_alphabet)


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


def _recorded(labels: int, saved: SavedFlags) -> tuple[Alphabet, Path] | None:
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


def _assumed(labels: int, flags: TextFlags, index: Path, any_alphabet: bool) -> Alphabet:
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
