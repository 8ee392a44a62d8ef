"""Audio as programs hold it: arrays and tensors, and Hugging Face's dicts and decoders."""

import io
import numbers
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from deepspeech_pt.audio.samples import as_floats
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError

MOST_CHANNELS = 8

_WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
_PCM, _FLOAT = 1, 3


def is_wrapped(audio: object) -> bool:
    if isinstance(audio, Mapping):
        return "array" in audio or "bytes" in audio
    return hasattr(audio, "get_all_samples")  # torchcodec's, which datasets gives from version 4


def unwrapped(audio: Any, sample_rate: Any) -> tuple[Any, Any]:
    """The array, file object or path inside a dict or a decoder, and the rate. Its own wins."""
    if hasattr(audio, "get_all_samples"):
        decoded = audio.get_all_samples()
        return decoded.data, decoded.sample_rate
    if not isinstance(audio, Mapping):
        return audio, sample_rate
    if audio.get("array") is not None:
        if (rate := audio.get("sampling_rate", sample_rate)) is None:
            raise InputError("The audio has an 'array' but no 'sampling_rate'. Add it.")
        return audio["array"], rate
    if isinstance(audio.get("bytes"), bytes | bytearray | memoryview):
        return io.BytesIO(audio["bytes"]), None
    if audio.get("path"):
        return audio["path"], None
    raise InputError("The audio is a dict with no 'array', 'bytes' or 'path'. Add one.")


def checked_rate(sample_rate: Any, default: int) -> int:
    if sample_rate is None:
        return default
    rate: Any = sample_rate.item() if getattr(sample_rate, "ndim", 1) == 0 else sample_rate
    if not (isinstance(rate, numbers.Real) and 1000 <= float(rate) <= 768_000 and not rate % 1):
        raise InputError(f"sample_rate must be in hertz, such as 16000, not {sample_rate!r}.")
    return round(float(rate))


def mono_array(audio: Any, channels: int | None = None) -> Floats:
    """From int16 or floats shaped [n], [n, channels] or [channels, n].

    The channels are the shorter side, unless a stream's earlier chunks have shown their number.
    """
    array = np.asarray(audio.detach().cpu() if hasattr(audio, "detach") else audio)
    if array.dtype == object and array.ndim:  # as pandas holds the channels of an Arrow table
        array = np.array(array.tolist())
    # A list of Python ints arrives as int64; int32 is how libraries hold 24- and 32-bit audio.
    if array.dtype == np.int64 and np.array_equal(array, narrow := array.astype(np.int16)):
        array = narrow
    return np.ascontiguousarray(_mixed_down(as_floats(array), channels))


def as_wav(samples: Floats, rate: int) -> bytes:
    """Exact, in 16 bits if those suffice. libsndfile would write the time into a file of floats."""
    scaled = samples * np.float32(32768)
    whole = scaled.clip(-32768, 32767).astype("<i2")
    kind, data = (_PCM, whole) if np.array_equal(whole, scaled) else (_FLOAT, samples.astype("<f4"))
    if (size := data.nbytes) >= 1 << 31:
        raise InputError("The audio is over 2 GB. Save it as a file, and give its path.")
    form = kind, 1, rate, rate * data.itemsize, data.itemsize, 8 * data.itemsize
    header = _WAV_HEADER.pack(b"RIFF", 36 + size, b"WAVEfmt ", 16, *form, b"data", size)
    return header + data.tobytes()


def _mixed_down(samples: Floats, channels: int | None) -> Floats:
    if samples.ndim == 1:
        return samples
    if samples.ndim != 2 or min(samples.shape) > MOST_CHANNELS:
        raise InputError(
            f"The audio has the shape {samples.shape}. Give one clip, as [n] or [n, channels]."
        )
    if channels not in samples.shape:
        channels = min(samples.shape)
    if channels == 1 or not samples.size:
        return samples.reshape(-1)
    from deepspeech_pt.audio.reading import to_mono

    return to_mono(samples if samples.shape[1] == channels else samples.T)
