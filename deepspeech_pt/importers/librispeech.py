"""PART/SPEAKER/CHAPTER/SPEAKER-CHAPTER.trans.txt, whose lines are `ID TEXT`, beside ID.flac."""

from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.importers.entries import (
    Entry,
    find,
    first_word,
    make_row,
    numbered_lines,
    set_of,
)


def read(source: Path) -> Iterator[Entry]:
    for listing in find(source, "*.trans.txt"):
        part = set_of(listing, source)
        for number, line in numbered_lines(listing):
            name, text = first_word(line)
            audio = listing.parent / f"{name}.flac"
            yield part, make_row(listing, number, audio, text, name.partition("-")[0])
