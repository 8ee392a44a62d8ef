"""SET/REGION/SPEAKER/SX1.TXT, which holds `FIRST_SAMPLE LAST_SAMPLE TEXT`, beside SX1.WAV."""

import re
from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.importers.entries import (
    Entry,
    audio_by_stem,
    find,
    make_row,
    set_of,
    stem_key,
    whole_text,
)


def read(source: Path) -> Iterator[Entry]:
    # SA1 and SA2 are read by every speaker, so a test that held them would be no test.
    listings = find(source, "si[0-9]*.txt", "sx[0-9]*.txt")
    recordings = audio_by_stem(source)
    for listing in listings:
        audio = recordings.get(stem_key(listing), listing.with_suffix(".WAV"))
        text = re.sub(r"^\d+\s+\d+\s*", "", whole_text(listing))
        yield set_of(listing, source), make_row(listing, 1, audio, text, listing.parent.name)
