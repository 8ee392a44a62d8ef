"""JSON Lines, as NeMo and Hugging Face write them; also the same objects indented, or in a list."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests.columns import (
    MAX_JSON_LINE,
    MAX_LINE,
    RowMaker,
    find_columns,
    read_lines,
    wanted_columns,
)
from deepspeech_pt.corpus.row import Row, bad_row

# Numbers stay text, so that the transcript 1.50 is not read as 1.5.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_BETWEEN_OBJECTS = re.compile(r"[\s\ufeff,\[\]\x1a]*")
_OPENS_INDENTED = re.compile(r"(\s*)[\ufeff\[]*\{\s*")
_MAX_LAYOUTS = 1000

Parsed = tuple[int, dict[str, object] | str]  # a line number, and its object or what is wrong


def read_json_lines(manifest: Path, content: Path, encoding: str, labelled: bool) -> Iterator[Row]:
    makers: dict[tuple[str, ...], RowMaker | str] = {}  # for each set of keys, or what it lacks
    lacking: list[Row] | None = []  # held back until some object has the wanted keys
    for number, record in _objects(read_lines(content, encoding, MAX_JSON_LINE)):
        if isinstance(record, str):
            row = bad_row(manifest, number, record)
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


def _row_maker(manifest: Path, keys: tuple[str, ...], labelled: bool) -> RowMaker | str:
    columns = find_columns(keys)
    return wanted_columns(keys, columns, labelled, "key") or RowMaker(manifest, keys, columns)


def _to_row(manifest: Path, number: int, record: dict[str, object], maker: RowMaker) -> Row:
    values = list(record.values())
    cells = [""] * len(values)
    for column in maker.columns:
        if column is None:
            continue
        value = values[column]
        if isinstance(value, dict) and column == maker.columns.audio:
            value = value.get("path", value)
        if isinstance(value, str) and len(value) <= MAX_LINE:
            cells[column] = value
        elif value is not None and column != maker.columns.speaker:
            wanted = f"text of at most {MAX_LINE:,} characters"
            return bad_row(manifest, number, f"{list(record)[column]!r} must be {wanted}.")
    return maker(number, cells)


def _objects(lines: Iterator[str]) -> Iterator[Parsed]:
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if len(line) < 80 and (opening := _OPENS_INDENTED.fullmatch(line)):
            line = _gather_indented(line, opening[1] + "}", numbered)
        if len(line) > MAX_JSON_LINE:
            yield (
                number,
                f"the line has over {MAX_JSON_LINE:,} characters. Write one object a line.",
            )
        elif not line.startswith(("#", "//")):
            yield from _objects_in(line, number)


def _gather_indented(opening: str, closing: str, numbered: Iterator[tuple[int, str]]) -> str:
    lines, length = [opening], 0
    for _, line in numbered:
        lines.append(line)
        length += len(line) + 1
        if line.startswith(closing) or length > MAX_JSON_LINE:
            break
    return "\n".join(lines)


def _objects_in(text: str, number: int) -> Iterator[Parsed]:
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
