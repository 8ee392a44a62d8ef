"""Alphabets as DeepSpeech's exports hold them, and those that stand in where a file has none."""

import struct

from deepspeech_pt.legacy.damage import require
from deepspeech_pt.text.alphabet import Alphabet

_PRIVATE_USE = 0xF0000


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
    return Alphabet(tuple(label.decode() for label in labels))


def english_alphabet() -> Alphabet:
    """The default of DeepSpeech's trainer, and the alphabet of the released English models."""
    return Alphabet(tuple(" abcdefghijklmnopqrstuvwxyz'"))


def placeholder_alphabet(labels: int) -> Alphabet:
    """For an output layer whose labels are unknown. No transcript holds these characters."""
    return Alphabet(tuple(chr(_PRIVATE_USE + index) for index in range(labels)))


def is_placeholder(alphabet: Alphabet) -> bool:
    return alphabet.labels[0] == chr(_PRIVATE_USE)
