"""The kinds of corpus that `ds-import` knows, and a reader for each simple layout."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.row import Row, bad_row
from deepspeech_pt.importers.entries import (
    SET_NAMES,
    Entry,
    audio_by_stem,
    find,
    first_word,
    make_row,
    numbered_lines,
    only_folder,
    segment_row,
    set_of,
    stem_key,
    whole_text,
)
from deepspeech_pt.importers.kaldi import read_kaldi
from deepspeech_pt.importers.segments import read_segments

_AUDACITY_LABEL = re.compile(r"(\d+\.\d+)\t(\d+\.\d+)(?:\t(.*))?")
_EVENT_TAG = re.compile(r"\[[^\[\]]*\]|<[a-z_ -]+>")
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _folder(source: Path) -> Iterator[Entry]:
    """NAME.wav beside NAME.txt. Subfolders named train, dev and test become those sets."""
    recordings, texts = audio_by_stem(source), defaultdict(list)
    for file in find(source, "*.txt", "*.lab"):
        texts[stem_key(file)].append(file)
    elsewhere = defaultdict(list)  # as in wav/a.wav and txt/a.txt
    for stem in texts.keys() - recordings.keys():
        elsewhere[Path(stem).name].append(stem)
    lacking = Counter(Path(stem).name for stem in recordings if stem not in texts)

    disagreements = []
    for stem, audio in sorted(recordings.items()):
        name = Path(stem).name
        own = texts.pop(stem + audio.suffix, []) + texts.pop(stem, [])
        if not own and lacking[name] == len(elsewhere[name]) == 1:
            own = texts.pop(elsewhere[name][0], [])
        disagreements += [own] if own[1:] and len(set(map(whole_text, own))) > 1 else []
        for row in _transcribed(audio, own[-1]) if own else [make_row(audio, 1, audio, "")]:
            yield set_of(audio, source), row
    if disagreements:
        warn(
            f"{len(disagreements):,} of the recordings have two transcripts that differ. "
            f"{disagreements[0][-1]} is taken and {disagreements[0][0].name} is not, for example. "
            "Move away those that are not what is spoken."
        )
    for *_, text in texts.values():
        row = make_row(text, 1, text.with_suffix(".wav"), "")
        yield None, row._replace(problem="missing", detail="no audio file has this text's name.")


def _transcribed(audio: Path, text: Path) -> list[Row]:
    """One row, or one for each label in a file that Audacity exported."""
    lines = list(numbered_lines(text))
    labels = [(n, label) for n, line in lines if (label := _AUDACITY_LABEL.fullmatch(line))]
    if not lines or len(labels) < len(lines):
        return [make_row(text, 1, audio, " ".join(line for _, line in lines))]
    return [segment_row(text, n, audio, (float(m[1]), float(m[2])), m[3] or "") for n, m in labels]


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
    for listing in find(source, "*.trans.txt"):
        part = set_of(listing, source)
        for number, line in numbered_lines(listing):
            name, text = first_word(line)
            audio = listing.parent / f"{name}.flac"
            row = make_row(listing, number, audio, text, name.partition("-")[0])
            yield part, row._replace(part=listing.parent.parent.parent.name)


def _mls(source: Path) -> Iterator[Entry]:
    """SET/transcripts.txt, with lines `SPEAKER_BOOK_N<TAB>TEXT`, and SET/audio/SPEAKER/BOOK/."""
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


def _timit(source: Path) -> Iterator[Entry]:
    """SET/REGION/SPEAKER/SX1.TXT, which holds `FIRST_SAMPLE LAST_SAMPLE TEXT`, and SX1.WAV."""
    # SA1 and SA2 are read by every speaker, so a test that held them would be no test.
    listings = find(source, "si[0-9]*.txt", "sx[0-9]*.txt")
    recordings = audio_by_stem(source)
    for listing in listings:
        audio = recordings.get(stem_key(listing), listing.with_suffix(".WAV"))
        text = re.sub(r"^\d+\s+\d+\s*", "", whole_text(listing))
        yield set_of(listing, source), make_row(listing, 1, audio, text, listing.parent.name)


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


def _ljspeech(source: Path) -> Iterator[Entry]:
    """metadata.csv, with lines `ID|TEXT|TEXT WITH NUMBERS SPELT OUT`, and wavs/ID.wav."""
    listing, *_ = listings = find(source, "metadata.csv")
    folder = only_folder(listings)
    # Quotes belong to the text.
    lines = {n: [cell.strip() for cell in line.split("|")] for n, line in numbered_lines(listing)}
    speaker = _speaker_column(listing, [c[1:] for c in lines.values() if len(c) == 3 and all(c)])
    for number, (name, *texts) in lines.items():
        if len(texts) in (1, 2):
            who = texts.pop(speaker) if speaker is not None and texts[1:] else None
            audio = folder / "wavs" / f"{name.removeprefix('wavs/').removesuffix('.wav')}.wav"
            yield None, make_row(listing, number, audio, texts[-1] or texts[0], who or None)
        else:
            yield None, bad_row(listing, number, "the line is not `ID|TEXT|SPELT TEXT`.")


def _speaker_column(listing: Path, pairs: list[list[str]]) -> int | None:
    """Which of the two cells after the ID is a speaker, as other tools write this layout."""
    from rapidfuzz.fuzz import ratio

    unlike = [
        (typed, spelt)
        for typed, spelt in pairs
        if ratio(typed.lower(), spelt.lower()) < 50 and not re.search(r"\d", typed)
    ]
    for column, name in ((1, "third"), (0, "second")):
        names, texts = ([pair[side] for pair in pairs] for side in (column, 1 - column))
        is_short = 2 * len("".join(names)) < len("".join(texts))
        is_name = all(len(each.split()) < 3 for each in names) and is_short
        if is_name and (column or len(set(names)) < len(set(texts)) or unlike):
            note(f"{listing}: the {name} column, such as {names[0]!r}, is taken as the speaker.")
            return column
    if 2 * len(unlike) > len(pairs):
        warn(
            f"{listing}: the third column is taken as the transcript, but {unlike[0][1][:40]!r} is "
            f"not {unlike[0][0][:40]!r} spelt out. If it is not what is spoken, remove that column."
        )
    return None


def _fsdd(source: Path) -> Iterator[Entry]:
    """DIGIT_SPEAKER_TAKE.wav. Takes 0 to 4 are the official test set; 5 to 9 become dev."""
    for audio in find(source, "[0-9]_*_*.wav"):
        if match := re.fullmatch(r"(\d)_(.+)_(\d+)", audio.stem):
            part = {0: "test", 1: "dev"}.get(int(match[3]) // 5, "train")
            yield part, make_row(audio, 1, audio, _DIGITS[int(match[1])], match[2])
        else:
            yield None, bad_row(audio, 1, "the name is not DIGIT_SPEAKER_TAKE.wav.")


IMPORTERS: dict[str, tuple[Callable[..., Iterator[Entry]], str]] = {
    "folder": (_folder, "Audio files, each with a .txt or .lab file of the same name."),
    "segments": (read_segments, "Long recordings with ELAN, Praat TextGrid, SRT or WebVTT files."),
    "kaldi": (read_kaldi, "A Kaldi data folder, or a folder of them."),
    "common_voice": (_common_voice, "One language of Common Voice, scripted or spontaneous."),
    "fleurs": (_fleurs, "One language of FLEURS."),
    "librispeech": (_librispeech, "LibriSpeech, or some of its parts."),
    "mls": (_mls, "One language of Multilingual LibriSpeech."),
    "timit": (_timit, "TIMIT, without the two sentences that every speaker reads."),
    "vctk": (_vctk, "VCTK 0.80 or 0.92."),
    "ljspeech": (_ljspeech, "LJSpeech, or a corpus laid out like it."),
    "fsdd": (_fsdd, "The Free Spoken Digit Dataset."),
}
