"""Which file holds a recording's text. Where two could, the user chooses with --transcripts."""

import os
import unicodedata
from collections.abc import Container, Sequence
from fnmatch import fnmatchcase
from itertools import zip_longest
from pathlib import Path

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests import files_below
from deepspeech_pt.importers.entries import find, loose_name, stem_key


def find_texts(
    source: Path, suffixes: Sequence[str], pattern: str | None, recordings: Container[str]
) -> dict[Path, str]:
    """Each file of text, with the `stem_key` that its recording would have beside it."""
    if not pattern:
        return {file: stem_key(file) for file in find(source, *(f"*{s}" for s in suffixes))}
    folder, _, name = loose_name(pattern).rpartition("/")
    if name.count("*") != 1:
        raise InputError(
            f"--transcripts {pattern}: write one * for the recording's name, in quotes, as in "
            f"'*{suffixes[0]}' or 'text/*{suffixes[0]}'."
        )
    before, _, after = name.partition("*")
    endings = (after,) if after else tuple(suffixes)
    where = "./" if folder == "." else f"*/{folder.removeprefix('./')}/*" if folder else "*"
    top, found = source if source.is_dir() else source.parent, {}
    for file in files_below(top, lambda name: loose_name(name).endswith(endings)):
        is_inside = fnmatchcase(
            loose_name("/".join([".", *file.parent.relative_to(top).parts, ""])), where
        )
        own = unicodedata.normalize("NFC", file.name)
        own = (
            own[len(before) : -len(after or file.suffix)]
            if loose_name(own).startswith(before)
            else ""
        )
        if is_inside and own and file.suffix.lower() not in AUDIO_SUFFIXES:
            found[file] = unicodedata.normalize("NFC", str(file.parent / own))
    if not found:
        raise InputError(f"--transcripts {pattern} matches no file in {top}. Correct it.")
    stems = set(found.values())
    return {  # '*.srt' means talk.srt, and not talk.fr.srt beside it
        file: stem
        for file, stem in found.items()
        if stem in recordings or without_language(stem) not in stems
    }


def rival_texts(recording: Path, first: Path, second: Path) -> InputError:
    patterns = [pattern_for(file, recording) for file in (first, second)]
    if patterns[0] == patterns[1]:
        folders = zip_longest(first.parent.parts, second.parent.parts, fillvalue=".")
        if unlike := next((pair for pair in folders if pair[0] != pair[1]), None):
            patterns = [f"{folder}/{patterns[0]}" for folder in unlike]
    choice = f"Choose with --transcripts {patterns[0]!r} or {patterns[1]!r}"
    if patterns[0] == patterns[1]:
        choice = "Give --transcripts a pattern that only one of them matches"
    return InputError(
        f"{first} and {second} could each be the transcript of {recording.name}. {choice}, or "
        "move one away."
    )


def without_language(stem: str) -> str:
    """`talk` for `talk.en`. Empty if the name has no such part."""
    shorter, language = os.path.splitext(stem)  # noqa: PTH122
    return shorter if language else ""


def pattern_for(text: Path, recording: Path) -> str:
    name, stem = loose_name(text.name), loose_name(recording.stem)
    return "*" + (name.removeprefix(stem) if name.startswith(stem) else text.suffix.lower())
