"""A recording of the one sentence that the tiny model knows, and readers of ds-align's tables."""

import csv

import soundfile

from tests.inference.support import RATE, SPEECH, joined

SAID = "Please call the office."


def talk(path, text, gaps=(0.5, 1, 0.6, 2)):
    """The one sentence that the model knows, after each gap."""
    recording, spans = joined([SPEECH] * len(gaps), gaps, RATE)
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, recording, RATE)
    path.with_suffix(".txt").write_text(text, "utf-8")
    return path, spans


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


def rows(manifest):
    return [
        (row["transcript"], start := float(row["offset"]), round(start + float(row["duration"]), 3))
        for row in table(manifest)
    ]


def lies_around(start, end, first, last=None):
    return first[0] - 0.45 <= start <= first[0] + 0.2 and abs(end - (last or first)[1]) <= 0.45


def transcripts(manifest):
    return [row["transcript"] for row in table(manifest)]
