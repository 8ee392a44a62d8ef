"""Finds the recordings that files, folders and manifests stand for."""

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
from deepspeech_pt.corpus.row import clip_name
from deepspeech_pt.inference.channels import channels_to_hear


@dataclass(frozen=True)
class Recording:
    clip: Clip
    output: Path  # relative to --output_dir; the format's suffix replaces this one's
    utterance_id: str
    place: str = ""  # the manifest's line that names it
    faults: list[AudioError] = field(default_factory=list)  # those that `blocks` has met

    def channels(self, speakers: str | None = None) -> list[int | None]:
        """Those to be heard one by one, as --speakers asks. [None] is the clip as it is."""
        if self.clip.channel is not None or speakers == "none":
            return [None]
        if self._is_pipe and speakers == "channels":
            raise InputError(f"{self.clip}: --speakers channels cannot read a pipe. Save it first.")
        if self._is_pipe:
            return [None]
        if speakers != "channels":
            return channels_to_hear(
                lambda n: open_clip(self.clip._replace(channel=n), salvage=True)
            )
        with open_clip(self.clip, salvage=True) as sound:
            return [*range(sound.channels)]

    def blocks(self, rate: int, channel: int | None = None) -> Iterator[Floats]:
        """Of a cut-off or damaged file these are what survives, and a warning follows them."""
        with ExitStack() as stack:
            if self._is_pipe:
                pipe = stack.enter_context(self.clip.path.open("rb", buffering=0))
                sound = stack.enter_context(open_pipe(pipe, self.clip))
            else:
                clip = self.clip if channel is None else self.clip._replace(channel=channel)
                sound = stack.enter_context(open_clip(clip, salvage=True))
            yield from sound.resampled(rate)
        sound.warn()
        self.faults.extend(sound.faults)

    def placed(self, error: InputError) -> InputError:
        return InputError(f"{self.place}: {error}") if self.place else error

    @property
    def _is_pipe(self) -> bool:
        return not self.place and self.clip.path.is_fifo()


def find_recordings(paths: Sequence[Path]) -> Iterator[Recording | InputError]:
    """In the order given. What cannot be listed is yielded as its error, so that the rest go on."""
    for path in expand_patterns(paths):
        try:
            if path.is_dir():
                yield from _in_folder(path)
            elif _is_manifest(path):
                yield from _in_manifest(path)
            else:
                yield Recording(Clip(path), Path(path.name), path.stem)
        except InputError as error:
            yield error


def names_one_recording(paths: Sequence[Path]) -> bool:
    """Decided by the command line and not by the count, so that scripts see one shape of output."""
    first = paths[0]
    return expand_patterns(paths) == [first] and not first.is_dir() and not _is_manifest(first)


def _is_manifest(path: Path) -> bool:
    try:
        return is_manifest(path)
    except OSError:
        return False  # the audio reader says why it cannot be read


def _in_folder(folder: Path) -> list[Recording]:
    if not (files := audio_files(folder)):
        raise InputError(f"{folder} holds no audio files. Check the path.")
    return [Recording(Clip(file), file.relative_to(folder), file.stem) for file in files]


def _in_manifest(manifest: Path) -> Iterator[Recording | InputError]:
    for row in read_rows(manifest):
        clip = row.clip
        if row.problem == "malformed" or not clip.file:
            yield InputError(f"{row.place}: {row.detail}")
            continue
        output = Path(storable_name(f"{clip_name(clip)}.wav"))
        yield Recording(clip, output, row.utterance_id, row.place)
