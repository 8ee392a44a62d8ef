"""Manifests of text: CSV and TSV as spreadsheets, scripts and people write them, and JSON Lines.

A line is parsed on its own wherever it can be, so that one stray quote costs one row, not the rest.
"""

import csv
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests.cells import RowMaker
from deepspeech_pt.corpus.manifests.columns import (
    MAX_JSON_LINE,
    MAX_LINE,
    find_columns,
    plain_name,
    read_lines,
    require_columns,
    wanted_columns,
)
from deepspeech_pt.corpus.manifests.lhotse import CutReader, half_of_a_cut, is_cut
from deepspeech_pt.corpus.row import Row, bad_row

_SEPARATORS = ",\t;|"
_MAX_TITLE_LINES = 1000
_MAX_LINES_IN_CELL = 200


_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)
_BLANK = ' \t,;|"\ufeff\xa0\0\x1a'
_AUDIO_NAME = re.compile(rf"(?i)\w\.({'|'.join(s[1:] for s in AUDIO_SUFFIXES)})\b")

_FLEURS_ROW = re.compile(r"\ufeff?\d+\t\S+\.wav(?:\t[^\t]*){3}\t\d+\t[A-Z]+\s*")
_FLEURS_NAMES = ["sentence_number", "path", "raw", "sentence", "characters", "samples", "gender"]

_NumberedLine = tuple[int, str]


_Parsed = tuple[int, dict[str, object] | str]  # a line number, and its object or what is wrong


def read_table(manifest: Path, content: Path, encoding: str, labelled: bool) -> Iterator[Row]:
    lines = read_lines(content, encoding, MAX_LINE)
    top = list(islice(lines, _MAX_TITLE_LINES))
    taken, separator, names = _find_header([line for _, line in top])
    table = _Table(manifest, top[taken - 1][0] if taken else 0, separator, names, labelled)
    for number, line in top[: max(taken - 1, 0)]:
        if _AUDIO_NAME.search(line) and separator in line:
            yield bad_row(manifest, number, "this row stands above the header. Move it below.")
    lines_left = chain(top[taken:], lines)
    put_back: list[_NumberedLine] = []
    while entry := put_back.pop() if put_back else next(lines_left, None):
        number, line = entry
        if len(line) > MAX_LINE:
            yield bad_row(manifest, number, f"the line has over {MAX_LINE:,} characters.")
            continue
        cells: list[str] | None = line.split(table.separator)
        if '"' in line:
            cells = table.split_quoted(line, put_back, lines_left)
        if cells is None:
            yield bad_row(manifest, number, 'a quote (") is opened and never closed.')
        elif len(cells) == table.width and "." in cells[table.audio_column]:
            yield table.make_row(number, cells)
        elif header := table.new_header(line):  # files joined with cat
            table = _Table(manifest, number, *header, labelled)
        elif line.strip(_BLANK) and not _is_remark(line, cells):
            yield table.make_irregular_row(number, line, cells)


def read_json_lines(manifest: Path, content: Path, encoding: str, labelled: bool) -> Iterator[Row]:
    """As NeMo, Hugging Face and Lhotse write them; also indented, or in a list."""
    cuts = CutReader(manifest)
    makers: dict[tuple[str, ...], RowMaker | str] = {}  # for each set of keys, or what it lacks
    lacking: list[Row] | None = []  # held back until some object has the wanted keys
    for number, record in _objects(read_lines(content, encoding, MAX_JSON_LINE)):
        if isinstance(record, str):
            row = bad_row(manifest, number, record)
        elif is_cut(record):
            yield from chain(lacking or (), cuts.rows(number, record))
            lacking = None
            continue
        else:
            if (keys := tuple(record)) not in makers:
                makers[keys] = _row_maker(manifest, keys, labelled)
            maker = makers[keys] if len(makers) < _MAX_LAYOUTS else makers.pop(keys)
            if isinstance(maker, str):
                row = bad_row(manifest, number, maker)
            else:
                row = _to_row(manifest, number, record, maker)
                yield from lacking or ()
                lacking = None
        if lacking is None:
            yield row
        elif len(lacking) < _MAX_LAYOUTS:
            lacking.append(row)
        else:
            break
    if lacking:
        raise InputError(f"{lacking[0].place}: {lacking[0].detail}")


class _Table:
    def __init__(
        self, manifest: Path, header_line: int, separator: str, names: list[str], labelled: bool
    ) -> None:
        columns = require_columns(f"{manifest}, line {header_line}", names, labelled)
        self.separator, self.width = separator, len(names)
        self.make_row = RowMaker(manifest, names, columns)
        self.audio_column = columns.audio or 0
        self._manifest, self._names, self._text_column = manifest, names, columns.transcript
        self._cells_needed = 1 + max(self.audio_column, columns.transcript or 0)
        self._is_padded = any(name.startswith(" ") for name in names)
        # Common Voice quotes nothing, so a quote in its files belongs to the sentence.
        self._quotes_are_text = separator == "\t" and "sentence" in map(plain_name, names)

    def split_quoted(
        self, line: str, put_back: list[_NumberedLine], lines_left: Iterator[_NumberedLine]
    ) -> list[str] | None:
        """The row's cells, taking more lines if a cell spans them. None if a quote stays open."""
        literal = line.split(self.separator)
        may_be_literal = self._quotes_are_text and len(literal) == self.width and '""' not in line
        if may_be_literal and not literal[self.audio_column].startswith('"'):
            return literal
        if cells := _split_strictly(line, self.separator):
            swallows_cells = len(cells) < len(literal) == self.width and self.separator == "\t"
            return literal if swallows_cells else cells
        if _split_strictly(line + '"', self.separator):
            if cells := self._split_over_lines(line, put_back, lines_left):
                return cells
            if self.separator not in "\t|":
                return None
        return [_unquote(cell) for cell in literal]

    def _split_over_lines(
        self, text: str, put_back: list[_NumberedLine], lines_left: Iterator[_NumberedLine]
    ) -> list[str] | None:
        taken: list[_NumberedLine] = []
        while entry := put_back.pop() if put_back else next(lines_left, None):
            taken.append(entry)
            text += "\n" + entry[1]
            if len(taken) > _MAX_LINES_IN_CELL or len(text) > MAX_LINE:
                break
            if self._starts_row(entry[1], text):
                break
            if cells := _split_strictly(text, self.separator):
                return cells
        put_back += reversed(taken)
        return None

    def _starts_row(self, line: str, text_so_far: str) -> bool:
        cells = line.split(self.separator)
        if len(cells) < max(self._cells_needed, 2) or not _AUDIO_NAME.search(
            cells[self.audio_column]
        ):
            return False
        return len(_AUDIO_NAME.findall(text_so_far)) > 1

    def new_header(self, line: str) -> tuple[str, list[str]] | None:
        for separator in self.separator + _SEPARATORS:
            if separator in line or self.width == 1:
                names = _split_names(line, separator)
                if _is_header(names) and (self._text_column is None or _has_transcript(names)):
                    return separator, names
        return None

    def make_irregular_row(self, number: int, line: str, cells: list[str]) -> Row:
        while len(cells) > self.width and not cells[-1].strip():
            cells.pop()
        if len(cells) > self.width:
            cells = self._rejoin_transcript(line) or cells
        if self._cells_needed <= len(cells) <= self.width:
            return self.make_row(number, cells + [""] * (self.width - len(cells)))
        remedy = (
            f"Put quotes around a transcript that holds {self.separator!r}, and start each row "
            "on a new line."
            if len(cells) > self.width
            else "Add what is missing, or join a row that was broken in two."
        )
        detail = f"the row has {len(cells)} cells where the header has {self.width}. {remedy}"
        return bad_row(self._manifest, number, detail)

    def _rejoin_transcript(self, line: str) -> list[str] | None:
        """Mends `yes, please` without quotes. With no space it could as well be another column."""
        if self._text_column is None or self._is_padded or self.separator not in ",;":
            return None
        cells = line.split(self.separator)
        first, end = self._text_column, self._text_column + len(cells) - self.width + 1
        others = cells[:first] + cells[end:]
        if any('"' in cell or cell.startswith(" ") for cell in others):
            return None
        if not all(cell.startswith(" ") or not cell for cell in cells[first + 1 : end]):
            return None
        return [*cells[:first], self.separator.join(cells[first:end]), *cells[end:]]


def _find_header(top: list[str]) -> tuple[int, str, list[str]]:
    """Which line, from 1, is most like a header, with its separator and names. FLEURS has none."""
    if top and _FLEURS_ROW.fullmatch(top[0]):
        return 0, "\t", _FLEURS_NAMES
    separators, best, best_score = _SEPARATORS, (1, ",", [""]), (-1, -1)
    for number, line in enumerate(top, 1):
        if hint := _SEPARATOR_HINT.fullmatch(line.lstrip("\ufeff")):
            separators = hint[1] + separators
            continue
        for separator in separators if line.strip(_BLANK) else "":
            names = _split_names(line[:MAX_LINE], separator)
            known = _is_header(names) + _has_transcript(names)
            if known == 2:
                return number, separator, names
            if (score := (known, min(len(names), 2))) > best_score:
                best, best_score = (number, separator, names), score
    return best


def _split_names(line: str, separator: str) -> list[str]:
    line = line.lstrip("\ufeff")
    quoted = _split_strictly(line, separator) if '"' in line else None
    return quoted or line.split(separator)


def _is_header(names: list[str]) -> bool:
    return find_columns(names).audio is not None and not any(map(_AUDIO_NAME.search, names))


def _has_transcript(names: list[str]) -> bool:
    return find_columns(names).transcript is not None


def _is_remark(line: str, cells: list[str]) -> bool:
    line = line.lstrip("\ufeff")
    is_comment = line.startswith(("#", "```")) and not "".join(cells[1:]).strip()
    return is_comment or bool(_SEPARATOR_HINT.fullmatch(line))


def _split_strictly(text: str, separator: str) -> list[str] | None:
    try:
        reader = csv.reader(
            [text.rstrip(" ")], delimiter=separator, strict=True, skipinitialspace=True
        )
        return next(reader, None)
    except (csv.Error, ValueError):
        return None


def _unquote(cell: str) -> str:
    match = re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*', cell)
    return match[1].replace('""', '"') if match else cell


# Numbers stay text, so that the transcript 1.50 is not read as 1.5.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_BETWEEN_OBJECTS = re.compile(r"[\s\ufeff,\[\]\x1a]*")
_OPENS_INDENTED = re.compile(r"(\s*)[\ufeff\[]*\{\s*")
_MAX_LAYOUTS = 1000


def _row_maker(manifest: Path, keys: tuple[str, ...], labelled: bool) -> RowMaker | str:
    columns = find_columns(keys)
    if columns.audio is None and (complaint := half_of_a_cut(keys)):
        return complaint
    return wanted_columns(keys, columns, labelled, "key") or RowMaker(manifest, keys, columns)


def _to_row(manifest: Path, number: int, record: dict[str, object], maker: RowMaker) -> Row:
    values = list(record.values())
    cells = [""] * len(values)
    needed = maker.columns[:2] + maker.columns[4:6]  # the other keys may mean something else
    for column in maker.columns:
        if column is None:
            continue
        value = values[column]
        if isinstance(value, dict) and column == maker.columns.audio:
            value = value.get("path", value)
        elif isinstance(value, list) and len(value) == 1 and column == maker.columns.channel:
            value = value[0]
        if isinstance(value, str) and len(value) <= MAX_LINE:
            cells[column] = value
        elif value is not None and column in needed:
            wanted = f"text of at most {MAX_LINE:,} characters"
            return bad_row(manifest, number, f"{list(record)[column]!r} must be {wanted}.")
    return maker(number, cells)


def _objects(numbered: Iterator[_NumberedLine]) -> Iterator[_Parsed]:
    for number, line in numbered:
        if len(line) < 80 and (opening := _OPENS_INDENTED.fullmatch(line)):
            line = _gather_indented(line, opening[1] + "}", numbered)
        if len(line) > MAX_JSON_LINE:
            yield (
                number,
                f"the line has over {MAX_JSON_LINE:,} characters. Write one object a line.",
            )
        elif not line.startswith(("#", "//", "```")):
            yield from _objects_in(line, number)


def _gather_indented(opening: str, closing: str, numbered: Iterator[tuple[int, str]]) -> str:
    lines, length = [opening], 0
    for _, line in numbered:
        lines.append(line)
        length += len(line) + 1
        if line.startswith(closing) or length > MAX_JSON_LINE:
            break
    return "\n".join(lines)


def _objects_in(text: str, number: int) -> Iterator[_Parsed]:
    position = 0
    while position < len(text):
        if text[position] != "{":
            between = _BETWEEN_OBJECTS.match(text, position)
            if (position := between.end() if between else position) == len(text):
                return
        try:
            record, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            yield (
                number,
                f"this is not JSON ({error.msg}, column {error.colno}). Correct or remove it.",
            )
            return
        except RecursionError:
            record = None
        if not isinstance(record, dict):
            yield number, "this is not a JSON object of keys and values. Correct or remove it."
            return
        yield number, record
