"""The kinds of corpus that `ds-import` knows, and a reader for each simple layout."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.row import SET_NAMES, bad_row
from deepspeech_pt.importers.entries import (
    Entry,
    audio_by_stem,
    find,
    first_word,
    make_row,
    numbered_lines,
    only_folder,
    sets_of,
    stem_key,
    whole_text,
)
from deepspeech_pt.importers.folder import read_folder
from deepspeech_pt.importers.kaldi import read_kaldi
from deepspeech_pt.importers.ljspeech import read_ljspeech
from deepspeech_pt.importers.segments import read_segments

_EVENT_TAG = re.compile(r"\[[^\[\]]*\]|<[a-z_ -]+>")
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _common_voice(source: Path) -> Iterator[Entry]:
    """train.tsv, dev.tsv and test.tsv beside clips/; or validated.tsv, where those are empty."""
    found = find(source, "train.tsv", "validated.tsv", "ss-corpus-*.tsv")
    folder = only_folder(found)
    if found[0].name.lower().startswith("ss-"):
        yield from _spontaneous_speech(found)
        return
    tables: dict[str | None, Path] = {
        name: table
        for name in ("train", "dev", "test")
        if _has_rows(table := folder / f"{name}.tsv")
    }
    if "train" not in tables:
        note("The release has no training set, so validated.tsv is divided.")
        tables = {None: folder / "validated.tsv"}
    for name, table in tables.items():
        for row in read_rows(table, labelled=True):
            yield name, row


def _spontaneous_speech(tables: list[Path]) -> Iterator[Entry]:
    """Common Voice gives a row its set once the transcript is validated. [noise] is no word."""
    rows = [row for table in tables for row in read_rows(table, labelled=True)]
    has_sets = any(row.part == "train" for row in rows)
    if has_sets and (count := sum(row.part not in SET_NAMES for row in rows)):
        note(f"Passing over the rows that are not validated, and so in no set: {count:,}.")
    for row in rows:
        text = " ".join(_EVENT_TAG.sub(" ", row.transcript or "").split())
        if row.part in SET_NAMES or row.problem or not has_sets:
            yield row.part if has_sets else None, row._replace(transcript=text, part=None)


def _fleurs(source: Path) -> Iterator[Entry]:
    """train.tsv, dev.tsv and test.tsv, with audio/SET/ or audio/SET.tar.gz."""
    tables = find(source, *(f"{name}.tsv" for name in SET_NAMES))
    only_folder(tables)
    for table in tables:
        yield from ((table.stem.lower(), row) for row in read_rows(table, labelled=True))


def _has_rows(table: Path) -> bool:
    return table.is_file() and any(number > 1 for number, _ in numbered_lines(table))


def _librispeech(source: Path) -> Iterator[Entry]:
    """PART/SPEAKER/CHAPTER/SPEAKER-CHAPTER.trans.txt, with lines `ID TEXT`, beside ID.flac."""
    set_of = sets_of(listings := find(source, "*.trans.txt"), source)
    for listing in listings:
        part = set_of[listing.parent]
        for number, line in numbered_lines(listing):
            name, text = first_word(line)
            audio = listing.parent / f"{name}.flac"
            row = make_row(listing, number, audio, text, name.partition("-")[0])
            yield part, row._replace(part=listing.parent.parent.parent.name)


def _mls(source: Path) -> Iterator[Entry]:
    """SET/transcripts.txt, with lines `SPEAKER_BOOK_N<TAB>TEXT`, and SET/audio/SPEAKER/BOOK/."""
    listings = find(source, "transcripts.txt")
    only_folder(listing.parent for listing in listings)
    set_of = sets_of(listings, source)
    for listing in listings:
        part = set_of[listing.parent]
        suffix = ".opus" if any(listing.parent.glob("audio/*/*/*.opus")) else ".flac"
        for number, line in numbered_lines(listing):
            name, text = first_word(line)
            speaker, *book = name.split("_")[:2]
            audio = listing.parent.joinpath("audio", speaker, *book, name + suffix)
            yield part, make_row(listing, number, audio, text, speaker)


def _timit(source: Path) -> Iterator[Entry]:
    """SET/REGION/SPEAKER/SX1.TXT, which holds `FIRST_SAMPLE LAST_SAMPLE TEXT`, and SX1.WAV."""
    # SA1 and SA2 are read by every speaker, so a test that held them would be no test.
    listings = find(source, "si[0-9]*.txt", "sx[0-9]*.txt")
    recordings, set_of = audio_by_stem(source), sets_of(listings, source)
    for listing in listings:
        audio = recordings.get(stem_key(listing), listing.with_suffix(".WAV"))
        text = re.sub(r"^\d+\s+\d+\s*", "", whole_text(listing))
        row = make_row(listing, 1, audio, text, speaker := listing.parent.name)
        yield set_of[listing.parent], row._replace(id=f"{speaker}_{listing.stem}")


def _vctk(source: Path) -> Iterator[Entry]:
    """txt/p225/p225_001.txt, with p225_001.wav or p225_001_mic1.flac in another folder."""
    name = "[ps][0-9]*_[0-9][0-9][0-9]"
    texts = {file.stem: file for file in find(source, f"{name}.txt")}
    # The second microphone recorded the same speech.
    files = find(source, f"{name}.wav", f"{name}_mic1.flac", f"{name}_mic1.wav")
    recordings = {file.stem.removesuffix("_mic1"): file for file in files}
    for stem in sorted(texts | recordings):
        text = texts.get(stem)
        audio = recordings.get(stem) or texts[stem].with_suffix(".wav")
        transcript = whole_text(text) if text else ""
        yield None, make_row(text or audio, 1, audio, transcript, stem.partition("_")[0])


def _fsdd(source: Path) -> Iterator[Entry]:
    """DIGIT_SPEAKER_TAKE.wav. Takes 0 to 4 are the official test set; 5 to 9 become dev."""
    for audio in find(source, "[0-9]_*_*.wav"):
        if match := re.fullmatch(r"(\d)_(.+)_(\d+)", audio.stem):
            part = {0: "test", 1: "dev"}.get(int(match[3]) // 5, "train")
            yield part, make_row(audio, 1, audio, _DIGITS[int(match[1])], match[2])
        else:
            yield None, bad_row(audio, 1, "the name is not DIGIT_SPEAKER_TAKE.wav.")


IMPORTERS: dict[str, tuple[Callable[..., Iterator[Entry]], str]] = {
    "folder": (read_folder, "Audio files, each with a .txt or .lab file of the same name."),
    "segments": (
        read_segments,
        "Long recordings with ELAN, Praat, Transcriber, STM, SRT or WebVTT files.",
    ),
    "kaldi": (read_kaldi, "A Kaldi data folder, or a folder of them."),
    "common_voice": (_common_voice, "One language of Common Voice, scripted or spontaneous."),
    "fleurs": (_fleurs, "One language of FLEURS."),
    "librispeech": (_librispeech, "LibriSpeech, or some of its parts."),
    "mls": (_mls, "One language of Multilingual LibriSpeech."),
    "timit": (_timit, "TIMIT, without the two sentences that every speaker reads."),
    "vctk": (_vctk, "VCTK 0.80 or 0.92."),
    "ljspeech": (read_ljspeech, "LJSpeech, or a corpus laid out like it."),
    "fsdd": (_fsdd, "The Free Spoken Digit Dataset."),
}
