"""wav.scp and text, with segments and utt2spk where they exist. No command is ever run."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.row import Row, bad_row
from deepspeech_pt.importers.entries import (
    Entry,
    find,
    first_word,
    make_row,
    numbered_lines,
    segment_row,
    set_of,
)

# Commands that only change a file's format, so that reading the file gives the same speech.
_FILE = r"""\s+["']?(?P<file>[^-\s|;&<>$`"'][^\s|;&<>$`"']*)["']?"""
_SOX_FORMAT = r"(?:\s+-[rbcet]\s*[\w-]+)*"
_CONVERSIONS = [
    re.compile(rf"(?:\S*/)?{command}\s*\|")
    for command in (
        rf"flac(?:\s+(?:-[cds]+|--decode|--stdout|--silent))*{_FILE}",
        rf"sph2pipe(?:\s+(?:-f\s+\w+|-p))*{_FILE}",
        rf"sox{_FILE}{_SOX_FORMAT}\s+-",
        rf"cat{_FILE}",
    )
]
_SEGMENT = re.compile(r"(\S+)\s+(\d*\.?\d+)\.?\s+(-1(?:\.0*)?|\d*\.?\d+)\.?")
_JOB_FOLDER = re.compile(r"split\d+\w*")  # where Kaldi copies a folder's rows for parallel jobs


def read_kaldi(source: Path) -> Iterator[Entry]:
    listings = [
        listing
        for listing in find(source, "wav.scp")
        if not any(map(_JOB_FOLDER.fullmatch, listing.relative_to(source).parts))
    ]
    if source / "wav.scp" in listings:
        listings = [source / "wav.scp"]
    folder_of: dict[str, Path] = {}
    for listing in listings:
        for utterance, row in _read_folder(listing.parent):
            if (first := folder_of.setdefault(utterance, listing.parent)) != listing.parent:
                raise InputError(
                    f"{first} and {listing.parent} both hold the utterance {utterance}. "
                    "Give one of these folders."
                )
            yield set_of(listing, source), row


def _read_folder(folder: Path) -> Iterator[tuple[str, Row]]:
    recordings, texts = _table(folder / "wav.scp"), _table(folder / "text")
    speakers = _table(folder / "utt2spk") if (folder / "utt2spk").exists() else {}
    segments = _table(folder / "segments") if (folder / "segments").exists() else None
    listing = folder / ("wav.scp" if segments is None else "segments")
    utterances = recordings if segments is None else segments
    for name, (line, value) in utterances.items():
        segment = _SEGMENT.fullmatch(value) if segments else None
        recording = segment[1] if segment else name
        text, speaker = (table[name][1] if name in table else "" for table in (texts, speakers))
        if segments and not segment:
            row = bad_row(listing, line, "the line is not `UTTERANCE RECORDING START END`.")
        elif recording not in recordings:
            row = bad_row(listing, line, f"wav.scp lacks the recording {recording}.", "missing")
        elif not (audio := _locate(recordings[recording][1], folder)):
            detail = (
                f"{recordings[recording][1][:80]!r} is a command or a place in an archive, not a "
                "file. Commands are never run: save the audio, and name the file in wav.scp."
            )
            row = bad_row(listing, line, detail, "unreadable")
        elif segment:
            times = float(segment[2]), None if segment[3][0] == "-" else float(segment[3])
            row = segment_row(listing, line, audio, times, text, speaker or None)
        else:
            row = make_row(listing, line, audio, text, speaker or None)
        yield name, row
    for name, (line, _) in texts.items():
        if name not in utterances:
            yield name, bad_row(folder / "text", line, f"{listing.name} lacks {name}.", "missing")


def _table(path: Path) -> dict[str, tuple[int, str]]:
    """Each key's line number and value."""
    table: dict[str, tuple[int, str]] = {}
    for number, line in numbered_lines(path):
        key, value = first_word(line)
        if table.setdefault(key, (number, value))[1] != value:
            raise InputError(
                f"{path}, line {number}: {key} is already on line {table[key][0]}. Keep one."
            )
    return table


def _locate(value: str, folder: Path) -> Path | None:
    """A relative path starts from the recipe's folder, which lies somewhere above."""
    if value.endswith("|") or re.search(r":\d+$", value):
        match = next(filter(None, (command.fullmatch(value) for command in _CONVERSIONS)), None)
        if not match:
            return None
        value = match["file"]
    folder = folder.absolute()
    candidates = [start / value for start in (folder, *list(folder.parents)[:3], Path.cwd())]
    return next(filter(os.path.isfile, candidates), candidates[0])
