"""Alphabets as DeepSpeech's files hold them, and those that stand in where a file has none."""

import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.tensorflow.containers import require
from deepspeech_pt.text.alphabet import Alphabet

_PRIVATE_USE = 0xF0000
_STRAY_LINE = re.compile(r"[\s\ufeff]")


def serialise_alphabet(alphabet: Alphabet) -> bytes:
    return struct.pack("<H", len(alphabet)) + b"".join(
        struct.pack("<HH", index, len(label)) + label
        for index, label in enumerate(alphabet.label_bytes)
    )


def deserialise_alphabet(content: bytes) -> Alphabet:
    (count,), position = struct.unpack_from("<H", content), 2
    by_index = {}  # written in the order of a hash table
    for _ in range(count):
        index, length = struct.unpack_from("<HH", content, position)
        position += 4 + length
        by_index[index] = content[position - length : position]
    is_whole = position == len(content) and sorted(by_index) == list(range(count))
    require(is_whole, "its alphabet is incomplete")
    labels = tuple(by_index[index] for index in range(count))
    if labels == Alphabet.of_bytes().label_bytes:
        return Alphabet.of_bytes()
    return _without_dead_labels([label.decode() for label in labels])


def alphabet_as_trained(file: Path, labels: int) -> Alphabet | None:
    """The reading of `file` that has this many labels, if there is one.

    DeepSpeech made a label of any line but a comment: a repeated one, a comment behind a byte-order
    mark, and until 0.7 an empty one.
    """
    with suppress(InputError):
        if len(alphabet := Alphabet.from_file(file)) == labels:
            return alphabet
    with suppress(UnicodeDecodeError):
        lines = file.read_text(encoding="utf-8").removesuffix("\n").split("\n")
        listed = ["#" if line == "\\#" else line for line in lines if not line.startswith("#")]
        for reading in ([line for line in listed if line], listed):
            if len(reading) == labels:
                return _without_dead_labels(reading)
    return None


def english_alphabet() -> Alphabet:
    """The default of DeepSpeech's trainer, and the alphabet of the released English models."""
    return Alphabet(tuple(" abcdefghijklmnopqrstuvwxyz'"))


def placeholder_alphabet(labels: int) -> Alphabet:
    """For an output layer whose labels are unknown."""
    return Alphabet(tuple(map(_placeholder, range(labels))))


def _without_dead_labels(labels: Sequence[str]) -> Alphabet:
    """No transcript reached a stray line, nor any but the last of a repeated one.

    They keep their places, because a scorer knows labels by their numbers.
    """
    trained = {
        label: index
        for index, label in enumerate(labels)
        if len(label) == 1 or (label and not _STRAY_LINE.search(label))
    }
    return Alphabet(
        tuple(
            label if trained.get(label) == index else _placeholder(index)
            for index, label in enumerate(labels)
        )
    )


def _placeholder(index: int) -> str:
    """A character that no transcript holds."""
    return chr(_PRIVATE_USE + index)
