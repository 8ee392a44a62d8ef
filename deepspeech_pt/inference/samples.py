"""Turns the audio that callers hold into the samples that a model takes."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from deepspeech_pt.audio.arrays import MOST_CHANNELS, checked_rate, mono_array, unwrapped
from deepspeech_pt.audio.clip import AudioError
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError

Samples = ArrayLike | bytes | bytearray | memoryview
Audio = Samples | os.PathLike[str] | BinaryIO | Mapping[str, Any]  # ArrayLike covers a str

SILENT_PEAK = 1e-4  # three steps of 16-bit audio, which covers dither
_MPEG_FRAME = re.compile(rb"\xff[\xe2\xe3\xf0-\xf3\xf8-\xfb]")  # MP3 without a tag, or AAC
_FILE_SIGNATURE = re.compile(
    rb"(?s)RIF[FX]|RF64|BW64|riff|OggS|fLaC|ID3[\2-\4]\0|\x1aE\xdf\xa3|....(ftyp|moov|mdat|wide)"
    rb"|FORM|\.snd|caff|NIST_1A|#!AMR|wvpk|FLV\1|0&\xb2u"
    rb"|\0\0\1\xba[\x21\x44]|(.{4})?G@[\0\x11](.{185}|.{189})G"  # MPEG-PS and -TS
)


def is_silent(samples: Floats) -> bool:
    """A network never trained on digital silence may hear words in it."""
    return not len(samples) or bool(np.ptp(samples) < 2 * SILENT_PEAK)


def has_file_header(content: bytes) -> bool:
    return bool(_FILE_SIGNATURE.match(content))


def clip_of(audio: Audio, sample_rate: int | None, model_rate: int) -> Floats:
    """A file, or an array at `sample_rate`, as mono samples at the model's rate."""
    first, *others = list(blocks_of(audio, sample_rate, model_rate)) or [np.empty(0, np.float32)]
    return np.concatenate([first, *others]) if others else first


def blocks_of(audio: Audio, sample_rate: int | None, model_rate: int) -> Iterator[Floats]:
    """`clip_of` in pieces, so that a file never has to fit in memory."""
    held, sample_rate = unwrapped(audio, sample_rate)
    if isinstance(held, str | os.PathLike):
        from deepspeech_pt.audio.reading import blocks

        return blocks(Path(held), model_rate)
    if hasattr(held, "read"):
        return _decoded(held, model_rate)
    if _is_bytes(held) and has_file_header(bytes(held[:4096])):
        return _decoded(io.BytesIO(held), model_rate)
    if _is_bytes(held) and _MPEG_FRAME.match(held):  # or a loud first sample
        with suppress(AudioError):
            return iter(list(_decoded(io.BytesIO(held), model_rate)))
    samples, rate = mono_floats(held), checked_rate(sample_rate, model_rate)
    if rate == model_rate:
        return iter([samples])
    from deepspeech_pt.audio.reading import resample

    return iter([resample(samples, rate, model_rate)])


def _decoded(file: BinaryIO, rate: int) -> Iterator[Floats]:
    from deepspeech_pt.audio.reading import open_file

    if isinstance(file, io.TextIOBase):
        raise InputError("The audio's file is open as text. Open it with 'rb'.")
    with open_file(file if file.seekable() else io.BytesIO(file.read())) as sound:
        yield from sound.resampled(rate)


def mono_floats(audio: Samples, channels: int | None = None) -> Floats:
    """`mono_array`, also of 16-bit PCM bytes."""
    return mono_array(_from_pcm(bytes(audio)) if _is_bytes(audio) else audio, channels)


def channels_in(audio: Samples) -> int | None:
    """None unless it is an array with two sides, of which only one can be the channels."""
    shape = getattr(audio, "shape", ())
    return int(min(shape)) if len(shape) == 2 and max(shape) > MOST_CHANNELS else None


def _is_bytes(audio: object) -> TypeGuard[bytes]:
    is_byte_view = isinstance(audio, memoryview) and audio.itemsize == 1
    return is_byte_view or isinstance(audio, bytes | bytearray)


def _from_pcm(content: bytes) -> np.ndarray:
    if has_file_header(content):
        raise InputError("These bytes are an audio file, not raw samples. Give them to stt().")
    if len(content) % 2:
        raise InputError(
            f"{len(content)} bytes are not a whole number of 16-bit samples. Give an even number."
        )
    return np.frombuffer(content, "<i2")
