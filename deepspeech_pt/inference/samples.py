"""Turns the audio that callers hold into the samples that a model takes."""

import numbers
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from deepspeech_pt.audio.samples import as_floats
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError

Samples = ArrayLike | bytes | bytearray | memoryview
Audio = Samples | os.PathLike[str]  # ArrayLike covers a path given as a str

SILENT_PEAK = 1e-4  # three steps of 16-bit audio, which covers dither
_MOST_CHANNELS = 8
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
    if isinstance(audio, str | os.PathLike):
        from deepspeech_pt.audio.clip import Clip
        from deepspeech_pt.audio.reading import load

        return load(Clip(Path(audio)), model_rate)
    samples, rate = mono_floats(audio), checked_rate(sample_rate, model_rate)
    if rate == model_rate:
        return samples
    from deepspeech_pt.audio.reading import resample

    return resample(samples, rate, model_rate)


def blocks_of(audio: Audio, sample_rate: int | None, model_rate: int) -> Iterator[Floats]:
    """`clip_of` in pieces, so that a file never has to fit in memory."""
    if isinstance(audio, str | os.PathLike):
        from deepspeech_pt.audio.reading import blocks

        return blocks(Path(audio), model_rate)
    return iter([clip_of(audio, sample_rate, model_rate)])


def checked_rate(sample_rate: int | None, default: int) -> int:
    if sample_rate is None:
        return default
    is_number = isinstance(sample_rate, numbers.Real)
    if not (is_number and 1000 <= sample_rate <= 768_000 and sample_rate == int(sample_rate)):
        raise InputError(f"sample_rate must be in hertz, such as 16000, not {sample_rate!r}.")
    return int(sample_rate)


def mono_floats(audio: Samples, channels: int | None = None) -> Floats:
    """From 16-bit PCM bytes, or from int16 or floats shaped [n], [n, channels] or [channels, n].

    The channels are the shorter side, unless a stream's earlier chunks have shown their number.
    """
    array = _from_pcm(bytes(audio)) if _is_bytes(audio) else np.asarray(audio)
    # A list of Python ints arrives as int64; int32 is how libraries hold 24- and 32-bit audio.
    if array.dtype == np.int64 and np.array_equal(array, narrow := array.astype(np.int16)):
        array = narrow
    return np.ascontiguousarray(_mixed_down(as_floats(array), channels))


def channels_in(audio: Samples) -> int | None:
    """None unless it is an array with two sides, of which only one can be the channels."""
    shape = getattr(audio, "shape", ())
    return int(min(shape)) if len(shape) == 2 and max(shape) > _MOST_CHANNELS else None


def _is_bytes(audio: object) -> TypeGuard[bytes]:
    is_byte_view = isinstance(audio, memoryview) and audio.itemsize == 1
    return is_byte_view or isinstance(audio, bytes | bytearray)


def _from_pcm(content: bytes) -> np.ndarray:
    if has_file_header(content):
        raise InputError("These bytes are an audio file, not raw samples. Give the file's path.")
    if len(content) % 2:
        raise InputError(
            f"{len(content)} bytes are not a whole number of 16-bit samples. Give an even number."
        )
    return np.frombuffer(content, "<i2")


def _mixed_down(samples: Floats, channels: int | None) -> Floats:
    if samples.ndim == 1:
        return samples
    if samples.ndim != 2 or min(samples.shape) > _MOST_CHANNELS:
        raise InputError(
            f"The audio has the shape {samples.shape}. Give one clip, as [n] or [n, channels]."
        )
    if channels not in samples.shape:
        channels = min(samples.shape)
    if channels == 1 or not samples.size:
        return samples.reshape(-1)
    from deepspeech_pt.audio.reading import to_mono

    return to_mono(samples if samples.shape[1] == channels else samples.T)
