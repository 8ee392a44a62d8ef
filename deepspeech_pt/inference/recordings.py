"""Finds the recordings that files, folders and manifests stand for, and names their outputs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES, Clip
from deepspeech_pt.base.errors import InputError


@dataclass(frozen=True)
class Recording:
    clip: Clip
    output: Path  # relative to --output_dir, with the audio's own suffix


def find_recordings(paths: Sequence[Path]) -> Iterator[Recording | InputError]:
    """In the order given. What cannot be listed is yielded as its error, so that the rest go on."""
    for path in paths:
        try:
            if path.is_dir():
                yield from _in_folder(path)
            elif _is_manifest(path):
                yield from _in_manifest(path)
            else:
                yield Recording(Clip(path), Path(path.name))
        except InputError as error:
            yield error


def names_one_recording(paths: Sequence[Path]) -> bool:
    """Decided by the command line and not by the count, so that scripts see one shape of output."""
    return len(paths) == 1 and not paths[0].is_dir() and not _is_manifest(paths[0])


class OutputNames:
    """Gives each recording a file of its own, also where names differ only in case or suffix."""

    def __init__(self, folder: Path, suffix: str, inputs: Sequence[Path]) -> None:
        self._folder, self._suffix = folder, suffix
        self._taken = {_key(path) for path in inputs}

    def path_for(self, recording: Recording) -> Path:
        plain = self._folder / recording.output
        path, number = plain.with_name(plain.stem + self._suffix), 1
        while _key(path) in self._taken:
            number += 1
            path = plain.with_name(f"{plain.stem}-{number}{self._suffix}")
        self._taken.add(_key(path))
        return path


def _key(path: Path) -> str:
    return os.path.realpath(path).casefold()


def _is_manifest(path: Path) -> bool:
    if path.suffix.lower() in AUDIO_SUFFIXES or not path.is_file():
        return False
    from deepspeech_pt.corpus.manifests import is_manifest

    return is_manifest(path)


def _in_folder(folder: Path) -> Iterator[Recording]:
    found = [
        path.relative_to(folder)
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in AUDIO_SUFFIXES and not path.is_dir()
    ]
    # Hidden files include the "._" twins that macOS leaves beside each recording.
    found = [path for path in found if not any(part.startswith(".") for part in path.parts)]
    if not found:
        raise InputError(f"{folder} holds no audio files. Check the path.")
    return (Recording(Clip(folder / path), path) for path in found)


def _in_manifest(manifest: Path) -> Iterator[Recording | InputError]:
    from deepspeech_pt.corpus.manifests import read_rows

    for row in read_rows(manifest):
        clip = row.clip
        name = Path(Path(clip.member.name if clip.member else clip.file).name)
        if clip.is_segment:
            name = name.with_stem(f"{name.stem}-{round(clip.offset * 1000):08}")
        yield Recording(clip, name)
