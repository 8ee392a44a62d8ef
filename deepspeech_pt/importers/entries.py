"""What importers yield, and what they share."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from fnmatch import translate
from pathlib import Path

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES, Clip
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests import audio_files, files_below
from deepspeech_pt.corpus.manifests.columns import MAX_LINE, note_undecoded, read_lines
from deepspeech_pt.corpus.row import SET_NAMES, Row
from deepspeech_pt.text.files import encoding_of

Entry = tuple[str | None, Row]  # the set that the corpus puts a row in, if it has sets

_BEST_FIRST = ".wav .flac .aif .aiff .sph .wv .aac .amr .au .caf .m4a .mp3 .oga .ogg .opus .wma"
_SET_IN_NAME = re.compile(
    r"(?i)(?:(train(?:ing)?)|(dev|val(?:id(?:ation)?)?)|(test|eval))(?![^\W\d_])"
)
_PERSONAL_NAMES = ("dev", "val")
_EVENTS = (
    r"sil|silence|silent|sp|spn|pau|pause|p:?|eps|noise|music|applause|laugh\w*|cough\w*|breath\w*"
    r"|inaudible|unintelligible|unk|xxx+|no.?speech|blank.audio"
)

_PAUSE = re.compile(rf"(?i)sil|sp|spn|xxx+|[\[<{{(*_#]+ ?(?:{_EVENTS}) ?[\]>}})*_#]+|[_#*.…-]+")
_IGNORED = ("%ignore%", "%junk%")  # as SayMore marks a segment


def find(source: Path, *patterns: str) -> list[Path]:
    """The files in or below `source` whose names match, in any letter case. At least one."""
    matches = re.compile("|".join(map(translate, patterns))).match
    if source.is_dir():
        found = files_below(source, lambda name: bool(matches(name)))
    else:
        found = [source] if matches(source.name.lower()) else []
    if not found:
        raise InputError(
            f"{source} holds no {' or '.join(patterns)}. Is it this kind of corpus? "
            "`ds-import --help` lists the kinds."
        )
    return found


def only_folder(files: Iterable[Path]) -> Path:
    first, *others = sorted({file.parent for file in files})
    if others:
        raise InputError(f"{first} and {others[0]} each hold a corpus. Give one of these folders.")
    return first


def sets_of(files: Iterable[Path], source: Path) -> dict[Path, str | None]:
    """The set of each file's folder, from a name such as `train-clean-100` on the way to it.

    Dev and Val are also people. They name a set only where a training set lies no deeper, or in
    lower case with a test set.
    """
    named = {
        folder: [
            (depth, SET_NAMES[(match.lastindex or 1) - 1], match[0])
            for depth, name in enumerate(folder.parts[len(source.parts) :])
            if (match := _SET_IN_NAME.match(name))
        ]
        for folder in {file.parent for file in files}
    }
    depths = {(name, depth) for found in named.values() for depth, name, _ in found}
    train_depth = min((depth for name, depth in depths if name == "train"), default=math.inf)

    def is_set(depth: int, typed: str) -> bool:
        is_with_test = typed.islower() and ("test", depth) in depths
        return typed.lower() not in _PERSONAL_NAMES or train_depth <= depth or is_with_test

    return {
        folder: next((name for depth, name, typed in found if is_set(depth, typed)), None)
        for folder, found in named.items()
    }


def all_lines(path: Path) -> Iterator[str]:
    """Bytes that are not text become a row's problem."""
    return (line.lstrip("\ufeff") for _, line in read_lines(path, encoding_of(path), MAX_LINE))


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank, stripped."""
    return ((n, text) for n, line in enumerate(all_lines(path), 1) if (text := line.strip()))


def whole_text(path: Path) -> str:
    return " ".join(line for _, line in numbered_lines(path))


def first_word(line: str) -> tuple[str, str]:
    """And the rest."""
    word, *rest = line.split(maxsplit=1) or [""]
    return word, "".join(rest)


def make_row(
    listing: Path, line: int, audio: Path | Clip, transcript: str, speaker: str | None = None
) -> Row:
    clip = audio if isinstance(audio, Clip) else Clip(str(audio.absolute()))
    row = Row(listing, line, clip, transcript, speaker)
    if len(transcript) > MAX_LINE // 2:
        detail = f"the transcript has over {MAX_LINE // 2:,} characters. ds-align cuts it up."
        return row._replace(transcript=None, problem="too_long", detail=detail)
    return note_undecoded(row)


def segment_row(
    listing: Path,
    line: int,
    audio: Path,
    times: tuple[float, float | None],
    transcript: str,
    speaker: str | None = None,
) -> Row:
    """`times` are the start and the end in seconds. No end means that of the recording."""
    start, end = times
    if not (0 <= start < 1e7 and (end is None or start < end < 1e7)):
        detail = f"a segment cannot run from {start:g} s to {end} s. Correct its times."
        return make_row(listing, line, audio, transcript)._replace(
            problem="malformed", detail=detail
        )
    clip = Clip(str(audio.absolute()), None, start, None if end is None else end - start)
    return make_row(listing, line, clip, transcript, speaker)


def annotated_row(
    listing: Path,
    line: int,
    audio: Path,
    times: tuple[float, float],
    text: str,
    speaker: str | None = None,
) -> Row:
    """A `segment_row`, unless the annotator has marked the stretch as holding no words."""
    row = segment_row(listing, line, audio, times, text := " ".join(text.split()), speaker)
    if text.lower() in _IGNORED:
        return row._replace(problem="empty_transcript", detail=f"it is marked {text}.")
    if _PAUSE.fullmatch(text):
        return row._replace(problem="empty_transcript", detail=f"{text!r} marks a pause or noise.")
    return row


def loose_name(name: str) -> str:
    """For matching a name or path that a user has typed."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").lower()


def stem_key(path: Path) -> str:
    """The same for `a.WAV` and `a.txt`, also if one name was decomposed by macOS."""
    return unicodedata.normalize("NFC", os.fspath(path.with_suffix("")))


def audio_by_stem(folder: Path) -> dict[str, Path]:
    """Where a recording is there in several formats, lossless sound wins, and video comes last."""
    order = [*_BEST_FIRST.split(), *sorted(AUDIO_SUFFIXES)]
    files = sorted(audio_files(folder), key=lambda file: -order.index(file.suffix.lower()))
    return {stem_key(file): file for file in files}
