"""SET/transcripts.txt, whose lines are `SPEAKER_BOOK_N<TAB>TEXT`, and SET/audio/SPEAKER/BOOK/."""

from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.importers.entries import (
    Entry,
    find,
    first_word,
    make_row,
    numbered_lines,
    only_folder,
    set_of,
)


def read(source: Path) -> Iterator[Entry]:
    listings = find(source, "transcripts.txt")
    only_folder(listing.parent for listing in listings)
    for listing in listings:
        part = set_of(listing, source)
        suffix = ".opus" if any(listing.parent.glob("audio/*/*/*.opus")) else ".flac"
        for number, line in numbered_lines(listing):
            name, text = first_word(line)
            speaker, *book = name.split("_")[:2]
            audio = listing.parent.joinpath("audio", speaker, *book, name + suffix)
            yield part, make_row(listing, number, audio, text, speaker)
