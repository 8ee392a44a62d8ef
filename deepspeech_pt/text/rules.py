"""The user's choices about text, which are saved with a model, and the file of replacements."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.text.files import read_text

WORD_EDGE = "\\b"

_SIDE = r'"[^"]*"|.*?'
_RULES = [
    re.compile(rf"({_SIDE})\s*(?:->|=>|→)\s*({_SIDE})"),
    re.compile(r"([^\t]*?) *\t+ *([^\t]*?)\t*"),
]
_OLD_HEADING, _NEW_HEADING = (
    re.compile(rf"(?i)({names})( text| word)?")
    for names in (
        "old|from|find|search|source|original|before|wrong|pattern",
        "new|to|replace|replace with|replacement|target|after|correct|correction",
    )
)
_CODE_POINT = re.compile(r"U\+([0-9A-Fa-f]{4,5})")


@dataclass(frozen=True)
class TextRules:
    normalize: bool = True
    replacements: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        for old, new in self.replacements:
            if not ("".join((old, new)).encode() and old.replace(WORD_EDGE, "")):
                raise InputError("A replacement needs some text to replace.")


def read_replacements(path: Path) -> tuple[tuple[str, str], ...]:
    """The pairs in a file of `old -> new` or `old<TAB>new` lines, or in a CSV of two columns."""
    pairs: dict[str, str] = {}
    numbered = enumerate((line.lstrip("\ufeff") for line in read_text(path).split("\n")), 1)
    lines = {n: line.strip(" ") for n, line in numbered if line.strip() and line.lstrip()[0] != "#"}
    table = _two_columns(lines)
    for number, line in lines.items():
        match = _RULES[0].fullmatch(line.strip()) or _RULES[1].fullmatch(line)
        old, new = map(_read_side, match.groups() if match else table.get(number, ("", "")))
        is_empty_row = number in table and not (old or new)
        is_heading = not pairs and _OLD_HEADING.fullmatch(old) and _NEW_HEADING.fullmatch(new)
        if is_empty_row or is_heading:
            continue
        if not old.replace(WORD_EDGE, ""):
            raise InputError(
                f"{path}, line {number}: {line[:60]!r} is no replacement. Write `old -> new`, or "
                "put a tab between the two. Start a comment with #."
            )
        if pairs.setdefault(old, new) != new:
            raise InputError(
                f"{path}, line {number}: {old!r} is already replaced by {pairs[old]!r}. "
                "Keep one of the two lines."
            )
    return tuple(pairs.items())


def _two_columns(lines: dict[int, str]) -> dict[int, list[str]]:
    """Each line's old and new text, if no line is a rule of the usual kinds.

    Headings say which columns those are, and what is above them is a title. Without, there are two.
    """
    if any(rule.fullmatch(line) for line in lines.values() for rule in _RULES):
        return {}
    for separator in ";,":
        with suppress(csv.Error):
            table = {number: _cells(line, separator) for number, line in lines.items()}
            for top, names in table.items():
                places = [
                    next((n for n, name in enumerate(names) if heading.fullmatch(name)), -1)
                    for heading in (_OLD_HEADING, _NEW_HEADING)
                ]
                if min(places) >= 0:
                    return {
                        number: [cells[n] for n in places] if number > top else ["", ""]
                        for number, cells in table.items()
                        if number <= top or len(cells) == len(names)
                    }
                if sum(map(bool, names)) > 1:  # a rule, and so no title
                    break
            if all(len(cells) == 2 for cells in table.values()):
                return table
    return {}


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    return [cell if f'"{cell}"' in line else cell.strip(" ") for cell in cells]


def spell_for_replacements(text: str) -> str:
    """How to write `text` as one side of a rule."""
    if not text.isprintable() or unicodedata.category(text[0])[0] == "M":
        return "".join(f"U+{ord(character):04X}" for character in text)
    return f'"{text}"' if text.startswith("#") or text != text.strip() else text


class Replacer:
    """Replaces in one pass, the longest match first, so that no rule sees another's output."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._rules_by_initial: dict[str, list[tuple[str, str, str]]] = {}
        rules = [
            (old.removeprefix(WORD_EDGE).removesuffix(WORD_EDGE), old, new) for old, new in pairs
        ]
        for rule in sorted(rules, key=lambda rule: (-len(rule[0]), -len(rule[1]))):
            self._rules_by_initial.setdefault(rule[0][0], []).append(rule)
        self._initial = re.compile(f"[{re.escape(''.join(self._rules_by_initial))}]")

    def __call__(self, text: str) -> str:
        pieces, copied = [], 0
        for start, end, new in self.matches(text):
            pieces += [text[copied:start], new]
            copied = end
        return "".join(pieces) + text[copied:]

    def matches(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Where each starts and ends, and what replaces it."""
        done = 0
        for initial in self._initial.finditer(text):
            start = initial.start()
            if start < done:
                continue
            for literal, old, new in self._rules_by_initial[initial[0]]:
                end = start + len(literal)
                if text.startswith(literal, start) and _stands_apart(old, new, text, start, end):
                    yield start, (done := end), new
                    break


def _stands_apart(old: str, new: str, text: str, start: int, end: int) -> bool:
    """A rule for 1 must not turn 15 into "one5", nor one for a whole word match inside another."""
    before, after = text[max(start - 1, 0) : start], text[end : end + 1]
    if (old[0].isdecimal() and before.isdecimal()) or (old[-1].isdecimal() and after.isdecimal()):
        return len(old) == len(new) == 1 and new.isdecimal()  # one script's digit for another's
    return not (
        (old.startswith(WORD_EDGE) and _is_in_word(before))
        or (old.endswith(WORD_EDGE) and _is_in_word(after))
    )


def _is_in_word(character: str) -> bool:
    return bool(character) and unicodedata.category(character)[0] in "LMN"


def _read_side(side: str) -> str:
    if len(side) > 1 and side[0] == side[-1] == '"':
        side = side[1:-1]
    side = _CODE_POINT.sub(lambda match: chr(int(match[1], 16)), side.replace("\\#", "#"))
    return unicodedata.normalize("NFC", side)
