"""metadata.csv, whose lines are `ID|TEXT|TEXT WITH NUMBERS SPELT OUT`, and wavs/ID.wav."""

from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.corpus.row import bad_row
from deepspeech_pt.importers.entries import (
    Entry,
    find,
    make_row,
    numbered_lines,
    only_folder,
)


def read(source: Path) -> Iterator[Entry]:
    listings = find(source, "metadata.csv")
    folder = only_folder(listings)
    for number, line in numbered_lines(listings[0]):
        name, *texts = line.split("|")  # quotes belong to the text
        if len(texts) in (1, 2):
            audio = folder / "wavs" / f"{name.strip().removesuffix('.wav')}.wav"
            yield None, make_row(listings[0], number, audio, texts[-1].strip() or texts[0])
        else:
            yield None, bad_row(listings[0], number, "the line is not `ID|TEXT|SPELT TEXT`.")
