"""DIGIT_SPEAKER_TAKE.wav. Takes 0 to 4 are the official test set, and 5 to 9 become the dev set."""

import re
from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.corpus.row import bad_row
from deepspeech_pt.importers.entries import Entry, find, make_row

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def read(source: Path) -> Iterator[Entry]:
    for audio in find(source, "[0-9]_*_*.wav"):
        if match := re.fullmatch(r"(\d)_(.+)_(\d+)", audio.stem):
            part = {0: "test", 1: "dev"}.get(int(match[3]) // 5, "train")
            yield part, make_row(audio, 1, audio, _DIGITS[int(match[1])], match[2])
        else:
            yield None, bad_row(audio, 1, "the name is not DIGIT_SPEAKER_TAKE.wav.")
