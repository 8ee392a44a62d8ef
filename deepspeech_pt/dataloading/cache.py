"""Features kept on disk, one file a clip."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.arrays import Floats

_VERSION = 2  # raise it when decoding, resampling or features change their results


@dataclass(frozen=True)
class FeatureCache:
    """An entry is named by all that its content depends on, so a stale one is never found.

    It holds a CRC-32C and the float32 values, so one that was half written is computed again.
    """

    folder: Path
    features: FeatureSettings

    def get(self, clip: Clip, compute: Callable[[], Floats]) -> Floats:
        try:
            entry = entry_path(self.folder, clip, self.features)
        except OSError:
            return compute()  # which says what is wrong with the file
        if values := read_entry(entry):
            return np.frombuffer(values, "<f4").reshape(-1, self.features.width)
        features = compute()
        write_entry(entry, features.astype("<f4").tobytes())
        return features


def entry_path(folder: Path, clip: Clip, settings: object) -> Path:
    """`settings` is all that the values depend on, besides the audio."""
    path = os.path.realpath(clip.path)
    file = Path(path).stat()
    identity = (path, clip.member, clip.offset, clip.duration, clip.channel)
    version = (file.st_size, file.st_mtime_ns, file.st_ctime_ns, settings, _VERSION)
    name = hashlib.blake2b(ascii((identity, version)).encode(), digest_size=16).hexdigest()
    return folder / name[:2] / name[2:]


def read_entry(entry: Path) -> bytes | None:
    with suppress(OSError), entry.open("rb") as file:
        checksum, values = file.read(4), file.read()
        if checksum == _checksum(values):
            return values
    return None


def write_entry(entry: Path, values: bytes) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    try:
        entry.write_bytes(_checksum(values) + values)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(entry)) from error


def _checksum(values: bytes) -> bytes:
    return int(google_crc32c.value(values)).to_bytes(4, "little")
