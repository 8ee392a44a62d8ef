"""The text of manifests: for an alphabet, and with that of text files for a language model."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.corpus.manifests import expand_patterns, read_rows
from deepspeech_pt.corpus.manifests.columns import find_columns
from deepspeech_pt.corpus.row import Row, bad_row, describe_problem
from deepspeech_pt.text.alphabet import Alphabet, describe_character
from deepspeech_pt.text.census import Census
from deepspeech_pt.text.files import Block, read_pieces, read_text_blocks, unicode_encoding
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules


def derive_alphabet(manifests: Sequence[Path], rules: TextRules) -> Alphabet:
    """The labels that the transcripts need, with notes on those that look like mistakes."""
    census = take_census(manifests, rules)
    if not census.has_labels():
        rows = read_rows(expand_patterns(manifests)[0], labelled=True)
        first_bad = next((row for row in rows if row.problem), None)
        raise InputError(
            f"{', '.join(map(str, manifests))}: there is no text from which to derive an alphabet. "
            "Add transcripts, or give --alphabet_config_path."
            + (f"\n  {describe_problem(first_bad)}" if first_bad else "")
        )
    for remark in census.remarks():
        note(remark)
    return census.alphabet()


def grown_alphabet(alphabet: Alphabet, manifests: Sequence[Path], rules: TextRules) -> Alphabet:
    """With the letters of the transcripts that it cannot spell, after its own."""
    census, normalised = take_census(manifests, rules), Normaliser(alphabet, rules)
    labels = census.alphabet().labels if census.has_labels() else ()
    new = tuple(
        dict.fromkeys(letter for label in labels for letter in alphabet.unknown(normalised(label)))
    )
    if new:
        note(f"New letters join the alphabet: {', '.join(map(describe_character, new))}.")
    return Alphabet(alphabet.labels + new) if new else alphabet


def take_census(manifests: Sequence[Path], rules: TextRules) -> Census:
    census = Census(rules)
    for manifest in expand_patterns(manifests):
        for row in read_rows(manifest, labelled=True):
            if row.transcript and not row.problem:
                census.add(row.transcript)
    return census


_MANIFEST_NAME = re.compile(
    r"(?i)\.(csv|tsv|jsonl?|tar|tgz|parquet|arrow|rows|sdb)(\.(gz|bz2|xz))?$"
)
_JSON_OBJECT = re.compile(r'[\s\ufeff\[]*\{\s*"')
_HEAD_BYTES = 4096
_ROWS_IN_A_BLOCK = 10_000


def read_sentences(paths: Sequence[Path]) -> Iterator[Block]:
    sizes = [path.stat().st_size for path in paths]
    for folder in filter(Path.is_dir, paths):
        raise InputError(f"{folder} is a folder. Name the files, such as {folder / '*.txt'}.")
    before, total = 0, sum(sizes)
    for path, size in zip(paths, sizes, strict=True):
        rows = rows_in(path)
        for block in _transcripts(path, rows) if rows else read_text_blocks(path):
            yield block._replace(done=block.done and (before + block.done * size) / total)
        before += size


def rows_in(path: Path) -> Iterator[Row] | None:
    """Those of a manifest, or of a table of text without audio. None for plain text."""
    if not path.is_file():  # a pipe can be read only once
        return None
    head = next(read_pieces(path), (b"", 0))[0][:_HEAD_BYTES]
    text = head.decode(unicode_encoding(head), "replace").lstrip("\ufeff \r\n")
    is_named, is_json = _MANIFEST_NAME.search(path.name), _JSON_OBJECT.match(text)
    first_line = next(iter(text.splitlines()), "")
    separator = max("\t,;|", key=first_line.count)
    keys = re.findall(r'"([^"]*)"\s*:', first_line)
    columns = find_columns(keys if is_json else first_line.split(separator))
    has_text, has_audio = columns.transcript is not None, columns.audio is not None
    has_audio |= "supervisions" in keys  # a Lhotse cut
    is_table = is_named or is_json or "\t" in first_line
    is_one_line = not is_json or first_line.rstrip().endswith("}")
    if has_text and not has_audio and is_table and is_one_line and "\0" not in text:
        return _text_rows(path, None if is_json else separator)
    if is_named or is_json or (has_text and has_audio):
        return read_rows(path, labelled=True)
    return None


def _text_rows(path: Path, separator: str | None) -> Iterator[Row]:
    """Without a separator, the lines are JSON."""
    lines = (line for block in read_text_blocks(path) for line in block.text.split("\n")[:-1])
    names: list[str] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            if not separator:
                names, cells = map(list, zip(*json.loads(line).items(), strict=True))
            elif separator == "\t":  # Common Voice's quotes belong to the sentence
                cells = line.split(separator)
            else:
                cells = next(csv.reader([line], delimiter=separator))
            if not names:
                names = cells
                continue
            cells = [line] if separator and len(names) == 1 and cells[1:] else cells
            text = dict(enumerate(cells[: len(names)]))[_text_column(tuple(names))]
            if not isinstance(text, str) or any(cells[len(names) :]):
                raise ValueError
            yield Row(path, number, Clip(""), text)
        except (ValueError, LookupError, AttributeError, RecursionError, csv.Error):
            yield bad_row(path, number, "it does not have the columns of the first line.")


@lru_cache
def _text_column(names: tuple[str, ...]) -> int:
    column = find_columns(names).transcript
    return -1 if column is None else column


def _transcripts(path: Path, rows: Iterator[Row]) -> Iterator[Block]:
    first_bad: Row | None = None
    count = bad = 0
    while batch := list(islice(rows, _ROWS_IN_A_BLOCK)):
        unclear = [row for row in batch if row.problem]
        first_bad = first_bad or next(iter(unclear), None)
        count, bad = count + len(batch), bad + len(unclear)
        texts = (row.transcript for row in batch if row.transcript and not row.problem)
        lines = "".join(text.replace("\n", " ") + "\n" for text in texts)
        yield Block(lines, path, is_transcript=True)
    if first_bad:
        warn(
            f"Left out {bad:,} of {count:,} rows that cannot be read. The first is "
            f"{first_bad.place}: {first_bad.detail}"
        )
