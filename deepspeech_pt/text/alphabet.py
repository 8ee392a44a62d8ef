"""The labels that a model can write."""

import os
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.text.files import read_text

MAX_LABELS = 65_535  # what DeepSpeech's exported alphabet can count
_LONGEST_LABEL = 12  # characters
# What more likely is a heading, or several labels, than one label.
_WORD_OR_LIST = re.compile(r"[A-Z][a-z]{3,}:?|[A-Za-z]{5,}:?|.*[\s,;].*|#.*", re.DOTALL)
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")+)"\s*')  # as a spreadsheet saves a comma or a space
BYTE_ORDER_AND_DIRECTION_MARKS = (
    "\ufeff\u200e\u200f\u061c\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
)


@dataclass(frozen=True)
class Alphabet:
    """Labels in output order. A model has one more class, the CTC blank, which comes last.

    A label may be several characters, such as `ng`; text is split into labels by longest match.
    In bytes mode label i is the byte i + 1, and `labels` holds those bytes as Latin-1.
    """

    labels: tuple[str, ...]
    bytes_mode: bool = False

    def __post_init__(self) -> None:
        if not (all(isinstance(label, str) for label in self.labels) and all(self.label_bytes)):
            raise InputError("Each label of an alphabet must be text, and not empty.")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Alphabet":
        line_of: dict[str, int] = {}
        for number, line in _label_lines(Path(path)):
            label = _read_label(line, f"{path}, line {number}")
            if label in line_of:
                name = repr(label) if label[1:] else describe_character(label)
                raise InputError(
                    f"{path}, line {number}: {name} is already on line "
                    f"{line_of[label]}. List each label once."
                )
            line_of[label] = number
            if len(line_of) > MAX_LABELS:
                raise InputError(
                    f"{path} has more than {MAX_LABELS:,} labels. Use --bytes_output_mode."
                )
        if not line_of.keys() - {" "}:
            raise InputError(f"{path} has no labels. List one label a line.")
        return cls(tuple(line_of))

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

    @cached_property
    def long_labels(self) -> tuple[str, ...]:
        """The labels of several characters, longest first."""
        return tuple(sorted((label for label in self.labels if label[1:]), key=len, reverse=True))

    @cached_property
    def characters(self) -> tuple[str, ...]:
        """Those that the labels are made of."""
        return tuple(dict.fromkeys("".join(self.labels)))

    def split(self, text: str) -> list[str]:
        """The labels of `text`, or in bytes mode its characters. Any other character is one too."""
        return self._label_or_character.findall(text) if self.long_labels else list(text)

    def unknown(self, text: str) -> list[str]:
        """The characters of `text` that no label covers, each once, in order."""
        if self.long_labels:
            return [part for part in dict.fromkeys(self.split(text)) if part not in self._index_of]
        return list(dict.fromkeys(self._unknown_character.findall(text)))

    def encode(self, text: str) -> list[int]:
        units = text.encode().decode("latin-1") if self.bytes_mode else self.split(text)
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

    @cached_property
    def _label_or_character(self) -> re.Pattern[str]:
        """A match gives way if it would strand what follows, as `ng` would the tilde of `ng̃`."""
        longest = "|".join(map(re.escape, self.long_labels))
        inner = "".join(set(self.characters) - {label[0] for label in self.labels})
        stranding = f"(?![{re.escape(inner)}])" if inner else ""
        singles = re.escape("".join(label for label in self.labels if not label[1:]))
        whole = f"{longest}|[{singles}]" if singles else longest
        return re.compile(f"(?:{whole}){stranding}|{longest}|.", re.DOTALL)

    @cached_property
    def _unknown_character(self) -> re.Pattern[str]:
        if self.bytes_mode:
            return re.compile("[\0\ud800-\udfff]")
        return re.compile(f"[^{re.escape(''.join(self.labels))}]")


def describe_character(character: str) -> str:
    """Such as: 'é' U+00E9 LATIN SMALL LETTER E WITH ACUTE."""
    return f"{character!r} U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()


def _label_lines(path: Path) -> list[tuple[int, str]]:
    """Of several lines of spaces, those that cannot be meant as the space label are left out."""
    lines = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        line = line.lstrip("\ufeff")
        if quoted := _QUOTED_CELL.fullmatch(line):
            lines.append((number, quoted[1].replace('""', '"')))
        elif line.strip("\t") and not line.startswith("#"):
            lines.append((number, line))
    widths = {number: line.count(" ") for number, line in lines if not line.strip(" \t")}
    narrowest = min(widths.values(), default=0)
    labels = [number for number, _ in lines if number not in widths]
    # Lines with no label between them put the space in the same place.
    by_place = {bisect(labels, n): n for n in reversed(widths) if widths[n] == narrowest}
    if len(by_place) > 1:
        by_place.pop(len(labels), None)  # what an editor left at the end
    strays = widths.keys() - by_place.values()
    return [(n, " " if n in widths else line) for n, line in lines if n not in strays]


def _read_label(line: str, place: str) -> str:
    label = line.strip(" \t") or line[0]
    if len(label) > 1:  # a lone character stays as it is, because a trained model may know it
        label = unicodedata.normalize("NFC", label.strip(BYTE_ORDER_AND_DIRECTION_MARKS))
    if label == "\\#":
        return "#"
    if not label or (label[1:] and (label[_LONGEST_LABEL:] or _WORD_OR_LIST.fullmatch(label))):
        raise InputError(
            f"{place}: {line[:40]!r} is not one label, such as a, ng or tʃʰ. Give each label its "
            "own line, with nothing else on it, and start a comment with #."
        )
    if any(unicodedata.category(part) == "Cc" or part == "\ufeff" for part in label):
        raise InputError(f"{place}: {label!r} has a control character. Remove it.")
    return label
