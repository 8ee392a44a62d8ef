"""Finds the recordings that files, folders and manifests stand for, and names their outputs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import open_clip, open_pipe
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import storable_name
from deepspeech_pt.corpus.manifests import audio_files, expand_patterns, is_manifest, read_rows


@dataclass(frozen=True)
class Recording:
    clip: Clip
    output: Path  # relative to --output_dir; the format's suffix replaces this one's
    place: str = ""  # the manifest's line that names it
    faults: list[AudioError] = field(default_factory=list)  # those that `blocks` has met

    def blocks(self, rate: int) -> Iterator[Floats]:
        """Of a cut-off or damaged file these are what survives, and a warning follows them."""
        with ExitStack() as stack:
            if not self.place and self.clip.path.is_fifo():
                pipe = stack.enter_context(self.clip.path.open("rb", buffering=0))
                sound = stack.enter_context(open_pipe(pipe, self.clip))
            else:
                sound = stack.enter_context(open_clip(self.clip, salvage=True))
            yield from sound.resampled(rate)
        sound.warn()
        self.faults.extend(sound.faults)


def find_recordings(paths: Sequence[Path]) -> Iterator[Recording | InputError]:
    """In the order given. What cannot be listed is yielded as its error, so that the rest go on."""
    for path in expand_patterns(paths):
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
    first = paths[0]
    return expand_patterns(paths) == [first] and not first.is_dir() and not _is_manifest(first)


class OutputNames:
    """Gives each recording a file of its own, also where names differ only in case or suffix."""

    def __init__(self, folder: Path, suffix: str, inputs: Sequence[Path]) -> None:
        self._folder, self._suffix = folder, suffix
        self._taken = {_key(path) for path in inputs}

    def path_for(self, recording: Recording) -> Path:
        folder, stem = self._folder / recording.output.parent, recording.output.stem
        path, number = folder / f"{stem}{self._suffix}", 1
        # What lies beside a recording may be the only copy of its true transcript, and an earlier
        # draft for Praat or ELAN may have been corrected since.
        is_beside = _key(folder) == _key(recording.clip.path.parent)
        is_precious = is_beside or self._suffix in (".TextGrid", ".eaf")
        while _key(path) in self._taken or (is_precious and path.exists()):
            number += 1
            path = folder / f"{stem}-{number}{self._suffix}"
        self._taken.add(_key(path))
        return path


def _key(path: Path) -> str:
    return os.path.realpath(path).casefold()


def _is_manifest(path: Path) -> bool:
    try:
        return is_manifest(path)
    except OSError:
        return False  # the audio reader says why it cannot be read


def _in_folder(folder: Path) -> list[Recording]:
    if not (files := audio_files(folder)):
        raise InputError(f"{folder} holds no audio files. Check the path.")
    return [Recording(Clip(file), file.relative_to(folder)) for file in files]


def _in_manifest(manifest: Path) -> Iterator[Recording | InputError]:
    for row in read_rows(manifest):
        clip = row.clip
        if row.problem == "malformed" or not clip.file:
            yield InputError(f"{row.place}: {row.detail}")
            continue
        stem = Path(clip.member.name if clip.member else clip.file).stem
        offset = f"-{round(clip.offset * 1000):08}" if clip.is_segment else ""
        channel = "" if clip.channel is None else f"-channel{clip.channel}"
        yield Recording(clip, Path(storable_name(f"{stem}{channel}{offset}.wav")), row.place)
