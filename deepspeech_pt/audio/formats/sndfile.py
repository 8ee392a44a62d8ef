"""Decoding by libsndfile."""

from collections.abc import Iterator
from contextlib import ExitStack

import soundfile

from deepspeech_pt.audio.clip import AudioError
from deepspeech_pt.audio.formats.source import BLOCK_VALUES, Sound, Span, to_mono
from deepspeech_pt.base.arrays import Floats

_UNKNOWN_LENGTH = 1 << 62


def open_with_sndfile(span: Span, name: str, offset: float, cleanup: ExitStack) -> Sound | None:
    """None if libsndfile cannot open it, or cannot be trusted to find its end."""
    try:
        file = cleanup.enter_context(soundfile.SoundFile(span.after(0)))
    except soundfile.SoundFileError:
        return None
    if not 0 < file.frames < _UNKNOWN_LENGTH:
        return None
    return Sound(name, file.samplerate, file.channels, _blocks(file, offset))


def _blocks(file: soundfile.SoundFile, offset: float) -> Iterator[Floats]:
    first, position = min(round(offset * file.samplerate), file.frames), 0
    try:
        if first and file.seekable():
            position = file.seek(first)
        while position < file.frames:
            wanted = min(BLOCK_VALUES // file.channels, file.frames - position)
            block = file.read(wanted, "float32", always_2d=True)
            if not len(block):
                break
            yield to_mono(block[max(first - position, 0) :])
            position += len(block)
    except soundfile.SoundFileError:
        pass  # named below
    if position < file.frames:
        raise AudioError(
            "truncated",
            "the file is cut off or damaged: it does not decode to the "
            f"{file.frames / file.samplerate:.2f} s that it announces. Copy or record it again.",
        )
