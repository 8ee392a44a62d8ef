"""The labels that a model can write."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.text.files import read_text


@dataclass(frozen=True)
class Alphabet:
    """Labels in output order. A model has one more class, the CTC blank, which comes last.

    In bytes mode label i is the byte i + 1, and `labels` holds those bytes as Latin-1.
    """

    labels: tuple[str, ...]
    bytes_mode: bool = False

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Alphabet":
        lines = read_text(Path(path)).split("\n")
        labels = [line for line in lines if line and not line.startswith("#")]
        return cls(tuple("#" if label == "\\#" else label for label in labels))

    @classmethod
    def of_bytes(cls) -> "Alphabet":
        return cls(tuple(map(chr, range(1, 256))), bytes_mode=True)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def blank(self) -> int:
        return len(self.labels)

    @property
    def space(self) -> int | None:
        return self._index_of.get(" ")

    @cached_property
    def label_bytes(self) -> tuple[bytes, ...]:
        """What each label adds to UTF-8 text."""
        return tuple(text.encode("latin-1" if self.bytes_mode else "utf-8") for text in self.labels)

    def encode(self, text: str) -> list[int]:
        units = text.encode().decode("latin-1") if self.bytes_mode else text
        try:
            return [self._index_of[unit] for unit in units]
        except KeyError as error:
            raise InputError(f"The alphabet has no label {error.args[0]!r}.") from None

    def decode(self, indices: Iterable[int]) -> str:
        """Always valid text: bytes that form no character are left out."""
        return b"".join(self.label_bytes[index] for index in indices).decode(errors="ignore")

    def to_text(self) -> str:
        """The content of an alphabet file."""
        return "".join(("\\#" if label == "#" else label) + "\n" for label in self.labels)

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}
