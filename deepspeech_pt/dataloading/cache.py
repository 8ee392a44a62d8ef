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
            entry = self._entry(clip)
        except OSError:
            return compute()  # which says what is wrong with the file
        with suppress(OSError):
            content = entry.read_bytes()
            if len(content) > 4 and content[:4] == _checksum(content[4:]):
                return np.frombuffer(content, "<f4", offset=4).reshape(-1, self.features.width)
        features = compute()
        values = features.astype("<f4").tobytes()
        entry.parent.mkdir(parents=True, exist_ok=True)
        try:
            entry.write_bytes(_checksum(values) + values)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(entry)) from error
        return features

    def _entry(self, clip: Clip) -> Path:
        path = os.path.realpath(clip.path)
        file = Path(path).stat()
        identity = (path, clip.member, clip.offset, clip.duration, clip.channel)
        version = (file.st_size, file.st_mtime_ns, file.st_ctime_ns, self.features, _VERSION)
        name = hashlib.blake2b(ascii((identity, version)).encode(), digest_size=16).hexdigest()
        return self.folder / name[:2] / name[2:]


def _checksum(values: bytes) -> bytes:
    return int(google_crc32c.value(values)).to_bytes(4, "little")
