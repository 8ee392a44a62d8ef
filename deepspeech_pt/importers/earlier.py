"""What an output folder holds already: its book, and its sets as someone may have edited them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.base.cache import stamp_of
from deepspeech_pt.base.checksums import file_checksum
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import progress
from deepspeech_pt.corpus.book import Book, BookRow, hash_of, name_of, pair
from deepspeech_pt.corpus.identity import span_of
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.measuring import measure_batches
from deepspeech_pt.corpus.row import SET_NAMES, Row, describe_problem
from deepspeech_pt.corpus.settings import LONGEST_RECORDING, RowLimits
from deepspeech_pt.importers.entries import numbered_lines

BOOK, ALPHABET = "split.npz", "alphabet.txt"
RECEIPT = ".source"  # what --auto_input_dataset last split
LISTED, GONE, DELETED = range(3)  # a row's state: in its set, not in the source, taken out by hand
BY_HAND, UNRECORDED = 0, 1  # sources: typed into a set, and found in a folder that had no book


class EarlierRow(NamedTuple):
    known: BookRow
    row: Row | None = None  # as its set has it


@dataclass(frozen=True)
class EarlierImport:
    book: Book
    rows: list[EarlierRow]  # those in the sets come first, in their order

    def is_edited(self, file: Path) -> bool:
        return _is_edited(file, self.book)


def read_earlier(folder: Path, overwrite: bool = False) -> EarlierImport:
    """With `overwrite`, what cannot be read in a set is passed over."""
    book = Book.read(folder / BOOK)
    rows, sets, edited_sets = [], [], set()
    for number, name in enumerate(SET_NAMES):
        for file in filter(Path.is_file, (folder / f"{name}.csv", folder / f"{name}.tar")):
            is_edited = _is_edited(file, book)
            found = _read_set(file, is_strict=is_edited and not overwrite)
            rows += found
            sets += [number] * len(found)
            if is_edited and found and not book.facts.get("unfinished"):
                edited_sets.add(number)

    named = [_named(row, number) for row, number in zip(rows, sets, strict=True)]
    partners = pair(
        named,
        book.rows,
        [
            lambda row: row.state == LISTED and (row.name, row.span, row.set),
            lambda row: row.state == LISTED and (row.name, row.span),
            lambda row: (row.name, row.span),
        ],
    )
    # The others were typed in, or are in a shard, or have moved with the folder.
    others = [number for number in range(len(rows)) if number not in partners]
    for number, known in zip(others, identify([rows[n] for n in others], book), strict=True):
        named[number] = known._replace(set=sets[number])
    keys = [lambda r: r.digest and (r.digest, r.set, r.state), lambda r: r.digest]
    partners = pair(named, book.rows, keys, partners)

    earlier = []
    for number, (row, found_as) in enumerate(zip(rows, named, strict=True)):
        if number in partners:
            known = book.rows[partners[number]]
            earlier.append(EarlierRow(known._replace(set=found_as.set, state=LISTED), row))
        elif found_as.digest or not row.clip.member:
            source = BY_HAND if book.rows else UNRECORDED
            earlier.append(EarlierRow(found_as._replace(source=source, source_text=0), row))
    present = set(partners.values())
    for number, known in enumerate(book.rows):
        if number not in present:
            state = DELETED if known.set in edited_sets else GONE
            earlier.append(EarlierRow(known._replace(state=known.state or state)))
    return EarlierImport(book, earlier)


def identify(rows: Sequence[Row], book: Book) -> list[BookRow]:
    """Reads only the audio that is new to the book, or has changed."""
    remembered = {(row.name, row.span, row.stamp): row for row in book.rows if row.digest}
    stamps = {file: stamp_of(file) for file in {row.clip.file for row in rows}}
    found = [_named(row)._replace(stamp=stamps[row.clip.file]) for row in rows]
    unread = []
    for number, row in enumerate(found):
        if known := remembered.get((row.name, row.span, row.stamp)):
            found[number] = row._replace(digest=known.digest, recording=known.recording)
        else:
            unread.append(number)
    if not unread:
        return found
    numbers, limits = iter(unread), RowLimits(max_clip_seconds=LONGEST_RECORDING)
    with progress("Reading the audio", len(unread)) as advance:
        for batch in measure_batches((rows[number] for number in unread), limits):
            for (_, audio, _), n in zip(batch, numbers, strict=False):
                found[n] = found[n]._replace(digest=audio.digest, recording=audio.recording)
            advance(len(batch))
    return found


def text_hash(text: str | None) -> int:
    """The same after a trip through a CSV file."""
    return hash_of(" ".join(text.split())) if text else 0


def _is_edited(file: Path, book: Book) -> bool:
    """Or not known to be as an import wrote it. Nobody edits a shard."""
    written: Iterable[int] = book.facts.get("written", {}).get(file.name, ())
    return file.suffix != ".tar" and file.is_file() and file_checksum(file) not in written


def _named(row: Row, number: int = 0) -> BookRow:
    speaker = text_hash(row.speaker)
    known = BookRow(0, 0, span_of(row.clip), name_of(row.clip), speaker, number)
    return known._replace(source_text=text_hash(row.transcript), source_speaker=speaker)


def _read_set(file: Path, is_strict: bool) -> list[Row]:
    remedy = f"Or move {file.name} away, and its rows are taken from the source again."
    try:
        rows = list(read_rows(file, labelled=True))
    except InputError as error:
        if not (is_strict and any(islice(numbered_lines(file), 1, None))):  # or only a header
            return []
        raise InputError(f"{error} {remedy}") from error
    if is_strict and (bad := next((row for row in rows if row.problem), None)):
        raise InputError(f"{describe_problem(bad)} {remedy}")
    return [row for row in rows if not row.problem]
