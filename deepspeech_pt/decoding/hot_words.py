"""Reads --hot_words: `word:boost` entries, and files of terms as they are typed or exported."""

import csv
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from deepspeech_pt.base.atomic import protect
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.text.files import read_text

DEFAULT_BOOST = 10.0

_MOST_CHARACTERS = 500_000
_LOOKS_LIKE_A_PATH = re.compile(
    r"(?i)(\.{0,2}|~|[a-z]:)[/\\]|.*\.(txt|[ct]sv|lst|list|json|xlsx?)$"
)
_LIST_MARK = re.compile(r"^([-*•]|\d+[.)])\s+")
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_ENDS_IN_A_NUMBER = re.compile(rf"[^:]+ {_NUMBER.pattern}")
_TERM_HEADING = re.compile(r"(?i)(hot|key)?[ _-]?(word|term|phrase)s?")
_BOOST_HEADING = re.compile(r"(?i)(boost|weight|score)s?")


def parse_hot_word(entry: str) -> tuple[str, float]:
    phrase, colon, number = entry.rpartition(":")
    if not colon:
        return entry, DEFAULT_BOOST
    if not phrase.strip() or (boost := _number(number)) is None:
        raise InputError(f"--hot_words takes word:boost, such as paris:7.5, not {entry!r}.")
    return phrase.strip(), boost


def names_a_file(entry: str) -> bool:
    """Also one that is missing, which would otherwise pass for a phrase and have no effect."""
    exists = os.path.exists(entry) and not os.path.isdir(entry)  # noqa: PTH110, PTH112 (Path's raise)
    return exists or bool(_LOOKS_LIKE_A_PATH.match(entry))


def with_files_read(entries: Iterable[str]) -> Iterator[str]:
    for entry in entries:
        if not names_a_file(entry):
            yield entry
            continue
        protect(path := Path(os.path.expanduser(entry)), "--hot_words")  # noqa: PTH111
        if not (terms := list(_terms_in(path))):
            raise InputError(f"--hot_words: {path} has no terms. Write one on each line.")
        yield from (f"{term}:{boost}" for term, boost in terms)


def _terms_in(path: Path) -> Iterator[tuple[str, float]]:
    rows = _rows(path)
    if rows and all(len(cells) == 1 and _ENDS_IN_A_NUMBER.fullmatch(cells[0]) for _, cells in rows):
        raise InputError(
            f"{rows[0][0]}: the number may be a boost, or part of the term. Write a colon before "
            "each boost, as in paris:7.5."
        )
    header = next((n for n, (_, cells) in enumerate(rows) if _is_header(cells, n)), None)
    if header is not None:  # whatever is above it is a title
        names = rows[header][1]
        wanted = [
            next((n for n, name in enumerate(names) if heading.fullmatch(name)), None)
            for heading in (_TERM_HEADING, _BOOST_HEADING)
        ]
        rows = [
            (place, [cells[n] for n in wanted if n is not None and n < len(cells)])
            for place, cells in rows[header + 1 :]
        ]
    elif len(rows) == 1 and all(_number(cell) is None for cell in rows[0][1]):
        rows = [(rows[0][0], [cell]) for cell in rows[0][1]]  # a list on one line, as in the flag
    for place, cells in rows:
        if entry := list(filter(None, cells)):
            yield _term(place, *entry)


def _rows(path: Path) -> list[tuple[str, list[str]]]:
    """Each line's place and cells, but for empty lines and comments."""
    text = read_text(path)
    if len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"--hot_words: {path} has over {_MOST_CHARACTERS:,} characters. For so many words, "
            "build a scorer with ds-scorer."
        )
    lines = {
        f"{path}, line {number}": line
        for number, line in enumerate(text.split("\n"), 1)
        if not line.lstrip().startswith(("#", "sep="))
    }
    separator = next((s for s in "\t;|" if any(s in line.strip() for line in lines.values())), ",")
    rows = []
    for place, line in lines.items():
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error as error:
            raise InputError(f"{place}: {error}. Write one term on each line.") from None
        if any(cells := [" ".join(cell.split()) for cell in cells]):
            rows.append((place, cells))
    return rows


def _is_header(cells: list[str], position: int) -> bool:
    """Without a column of boosts only the first line can be, since "word" may also be a term."""
    has_numbers = any(_number(cell) is not None for cell in cells)
    may_be = not position or any(map(_BOOST_HEADING.fullmatch, cells))
    return may_be and not has_numbers and any(map(_TERM_HEADING.fullmatch, cells))


def _term(place: str, first: str, *rest: str) -> tuple[str, float]:
    term = _LIST_MARK.sub("", first)
    if not rest and ":" in term:
        term, _, written = term.rpartition(":")
        rest = (written,)
    boost = _number(rest[0]) if rest else DEFAULT_BOOST
    if boost is None or rest[1:] or not term:
        raise InputError(
            f"{place}: this is not a term, or a term and its boost, such as paris:7.5. Give each "
            "term its own line, or head the columns word and boost."
        )
    return term.strip(), boost


def _number(text: str) -> float | None:
    if not _NUMBER.fullmatch(text := text.strip()):
        return None
    number = float(text.replace(",", ".").replace("−", "-"))
    return number if math.isfinite(number) else None
