"""Audio files, each with a text file: a transcript, or timed labels as Audacity exports them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES
from deepspeech_pt.corpus.manifests import files_below
from deepspeech_pt.corpus.manifests.cells import parse_time
from deepspeech_pt.corpus.row import Row, bad_row
from deepspeech_pt.importers.drafts import DraftFilter
from deepspeech_pt.importers.entries import (
    Entry,
    annotated_row,
    audio_by_stem,
    make_row,
    numbered_lines,
    sets_of,
    stem_key,
    whole_text,
)
from deepspeech_pt.importers.pairing import find_texts, pattern_for, rival_texts

_TIME = r"-?\d{1,9}(?::\d\d?){0,2}(?:[.,]\d+)?(?:[eE][-+]?\d\d?)?"
_SPLIT = r" *[\t;] *"
_LABEL = re.compile(rf'"?({_TIME})"?{_SPLIT}"?({_TIME})"?(?:{_SPLIT}(.*))?')
# Spaces may also part numerals that are spoken, but those seldom have fractions.
_SPACED_LABEL = re.compile(r"(-?\d{1,9}[.,]\d+) +(-?\d{1,9}[.,]\d+)(?: +(.*))?")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')  # by a spreadsheet
_FREQUENCIES = re.compile(
    rf'"?\\[\s;"]+{_TIME}[\s;"]+{_TIME}[\s;"]*'
)  # of the label on the line before
# Times in some other form: a clock, a CSV, or HTK's and TIMIT's counts in unstated units.
_OTHER_TIMES = re.compile(r"[\[(]?\d+:\d\d|\d+\.\d+ ?[,-] ?\d+\.\d|\d+ +\d{4,} +\D")
_SURE_TIMES = re.compile(
    r".*\d\s*-->\s*\d|0 +\d{4,} +\D|[\[(]\d+:\d\d|\d+\.\d+,\d+\.\d+,|.*\d\t\d+[.,:]\d"
)


def read_folder(source: Path, transcripts: str | None, checked: Sequence[str]) -> Iterator[Entry]:
    recordings, texts = audio_by_stem(source), defaultdict(list)
    for file, stem in find_texts(source, (".txt", ".lab"), transcripts, recordings).items():
        texts[stem].append(file)
    drafts = DraftFilter(checked, [file for files in texts.values() for file in files])
    own = {
        stem: texts.pop(stem, []) + texts.pop(stem + audio.suffix, [])
        for stem, audio in sorted(recordings.items())
    }
    lacking = [stem for stem, files in own.items() if not files]
    for stem, elsewhere in _in_folders_of_text(lacking, recordings, texts).items():
        own[stem] = [file for each in elsewhere for file in texts.pop(each)]

    set_of = sets_of(recordings.values(), source)
    others = _other_files(source) if not all(own.values()) else {}
    for stem, files in own.items():
        audio = recordings[stem]
        rows = (
            _rows(audio, _only(audio, files), drafts) if files else [_untranscribed(audio, others)]
        )
        yield from ((set_of[audio.parent], row) for row in rows)
    for *_, text in texts.values():
        row = make_row(text, 1, text.with_suffix(".wav"), "")
        yield None, row._replace(problem="missing", detail="no audio file has this text's name.")
    drafts.report()


def _in_folders_of_text(
    lacking: list[str], recordings: Collection[str], texts: Collection[str]
) -> dict[str, list[str]]:
    """Pairs wav/ana/1.wav with txt/ana/1.txt, but never with txt/bo/1.txt, or with bo/1.txt where
    bo has recordings of their own."""
    if not lacking:
        return {}
    with_audio = {Path(stem).parent for stem in recordings}
    apart = [stem for stem in texts if Path(stem).parent not in with_audio]
    in_both = {name for folder in with_audio for name in folder.parts}
    in_both &= {name for stem in apart for name in Path(stem).parent.parts}

    def key(stem: str) -> tuple[str, ...]:
        return *(name for name in Path(stem).parent.parts if name in in_both), Path(stem).name

    by_key, claims = defaultdict(list), Counter(map(key, lacking))
    for stem in apart:
        by_key[key(stem)].append(stem)
    return {stem: by_key[key(stem)] for stem in lacking if claims[key(stem)] == 1}


def _only(audio: Path, files: list[Path]) -> Path:
    if len(files) == 1:
        return files[0]
    differing = [file for text, file in {whole_text(file): file for file in files}.items() if text]
    if differing[1:]:
        raise rival_texts(audio, *differing[:2])
    return (differing or files)[0]


def _other_files(source: Path) -> dict[str, Path]:
    """By their names up to the first dot."""
    files = files_below(source, lambda name: Path(name).suffix not in AUDIO_SUFFIXES)
    return {stem_key(file.with_name(file.name.partition(".")[0])): file for file in files}


def _untranscribed(audio: Path, others: Mapping[str, Path]) -> Row:
    detail = "it has no transcript."
    if other := others.get(stem_key(audio)):
        detail += f" If {other.name} is one, give --transcripts {pattern_for(other, audio)!r}."
    return make_row(audio, 1, audio, "")._replace(problem="empty_transcript", detail=detail)


def _rows(audio: Path, text: Path, drafts: DraftFilter) -> list[Row]:
    """One row, or one for each label. No time becomes a word."""
    lines = {n: line for n, line in numbered_lines(text) if not _FREQUENCIES.fullmatch(line)}
    labels = {n: _LABEL.fullmatch(s) or _SPACED_LABEL.fullmatch(s) for n, s in lines.items()}
    if 3 * sum(map(bool, labels.values())) >= len(lines) > 0:
        return [_label_row(text, number, audio, label) for number, label in labels.items()]
    timed = [n for n, line in lines.items() if _OTHER_TIMES.match(line)]
    timed = timed if 3 * len(timed) >= len(lines) > 1 else []
    if timed := timed or [n for n, line in lines.items() if labels[n] or _SURE_TIMES.match(line)]:
        detail = (
            f"{lines[timed[0]][:40]!r} holds times. Write each line as `START<TAB>END<TAB>TEXT`, "
            "in seconds, or save subtitles as .srt for `ds-import segments`."
        )
        return [bad_row(text, timed[0], detail)]
    return [drafts.of_text(text, make_row(text, 1, audio, " ".join(lines.values())))]


def _label_row(listing: Path, line: int, audio: Path, label: re.Match[str] | None) -> Row:
    texts = [cell for cell in ((label and label[3]) or "").split("\t") if cell.strip()]
    if not label or texts[1:]:
        return bad_row(listing, line, "the line is not `START<TAB>END<TAB>TEXT`.")
    start, end = (parse_time(time.lstrip("-")) or 0 for time in label.group(1, 2))
    start = -start if label[1][0] == "-" else start
    text = "".join(texts)
    if quoted := _QUOTED.fullmatch(text):
        text = quoted[1].replace('""', '"')
    return annotated_row(listing, line, audio, (start, end), text)
