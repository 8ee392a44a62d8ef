"""The dev rows that `--model auto` takes out of its training rows."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.book import DEV, TRAIN, Book, BookRow, hash_of, name_of, same_audio
from deepspeech_pt.corpus.heard import Heard
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.settings import SplitSettings
from deepspeech_pt.corpus.splitting import inherited_sets, place

_DEV_SHARE, _FEWEST_DEV_ROWS, _MOST_DEV_ROWS = 0.05, 20, 500
FEWEST_ROWS = 10


def hold_out(
    index: CorpusIndex, book: Path, heard: Heard, *, by_name: bool = False
) -> tuple[Ints, Ints]:
    """The numbers of the training rows and of the dev rows. Nothing is written.

    A held-out stretch that overlaps what is heard or trained on is in neither. There are no dev
    rows if the model has heard every row. `by_name` is for a run that began before runs had a
    book: without one, it gets the dev rows that it had then.
    """
    if len(index) < FEWEST_ROWS:
        raise InputError(
            f"--model auto cannot hold a dev set out of {len(index)} rows. Add rows, or give "
            "--dev_files."
        )
    count = max(round(_DEV_SHARE * len(index)), min(_FEWEST_DEV_ROWS, len(index) // 5))
    count, earlier, rows = min(count, _MOST_DEV_ROWS), Book.read(book).rows, index.identities
    if by_name and not earlier:
        is_train = ~_first_by_name(index, count) | heard.holds(rows)
    else:
        is_train = np.equal(_sets(index, earlier, heard, count), TRAIN)
    is_dev = ~is_train & ~heard.union(Heard.of(rows[is_train])).holds(rows)
    if is_dev.any():
        note(f"Holding out {is_dev.sum():,} rows, as there are no --dev_files.")
    return np.flatnonzero(is_train), np.flatnonzero(is_dev)


def record_held_out(index: CorpusIndex, train: Ints, earlier_book: Path, book: Path) -> None:
    """Given the training rows that `hold_out` gave. Rows that have gone stay in the book."""
    rows, earlier = _book_rows(index), Book.read(earlier_book).rows
    for number in np.setdiff1d(np.arange(len(rows)), train):
        rows[number] = rows[number]._replace(set=DEV)
    present = set(same_audio(rows, earlier).values())
    Book(rows + [row for n, row in enumerate(earlier) if n not in present]).write(book)


def _sets(index: CorpusIndex, earlier: Sequence[BookRow], heard: Heard, count: int) -> list[int]:
    rows = _book_rows(index)
    partners = same_audio(rows, earlier)
    sets = dict.fromkeys(np.flatnonzero(heard.holds(index)).tolist(), TRAIN)
    sets |= {number: earlier[partner].set for number, partner in partners.items()}
    is_learnt = heard.holds(np.where([True, False, False], index.identities, 0))  # by digest alone
    sets |= dict.fromkeys(np.flatnonzero(is_learnt).tolist(), TRAIN)
    present = set(partners.values())
    gone = [row for number, row in enumerate(earlier) if number not in present]

    def placed() -> list[BookRow]:
        return [rows[number]._replace(set=each) for number, each in sets.items()]

    if new := [number for number in range(len(rows)) if number not in sets]:
        inherited = inherited_sets([rows[number] for number in new], placed() + gone)
        sets |= {new[position]: each for position, each in inherited.items()}
        new = [number for number in new if number not in sets]
        pairs, shares = [(index.row(n), rows[n]) for n in new], {DEV: count / len(rows)}
        chosen = place(pairs, placed(), gone, shares, SplitSettings(), 2 * _MOST_DEV_ROWS)
        sets |= zip(new, chosen, strict=True)
    return [sets[number] for number in range(len(rows))]


def _book_rows(index: CorpusIndex) -> list[BookRow]:
    return [
        BookRow(digest, recording, span, name_of(row.clip), hash_of(row.speaker))
        for row, (digest, recording, span) in zip(
            index.rows(), index.identities.tolist(), strict=True
        )
    ]


def _first_by_name(index: CorpusIndex, count: int) -> NDArray[np.bool_]:
    names = (ascii(row.clip._replace(file=row.clip.path.name)).encode() for row in index.rows())
    order = np.argsort([hashlib.sha256(name).hexdigest() for name in names], kind="stable")
    return np.isin(np.arange(len(index)), order[:count])
