"""Remembers what each clip measured, so that a changed manifest decodes only its new audio."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.cache import cache_folder
from deepspeech_pt.base.progress import warn
from deepspeech_pt.corpus.keys import key_of
from deepspeech_pt.corpus.row import Measurement

_SECONDS_BETWEEN_WRITES = 2
_SCHEMA = """CREATE TABLE IF NOT EXISTS clips (
    key BLOB PRIMARY KEY, stamp INTEGER, samples INTEGER, rate INTEGER, channels INTEGER,
    format TEXT, digest INTEGER, remarks TEXT, recording INTEGER
) WITHOUT ROWID"""


class MeasurementCache:
    """Holds only good clips: a fault may lie with the disk or the network, and pass."""

    def __init__(self) -> None:
        self._path = cache_folder("clips") / "measurements-3.sqlite"
        self._version = int(key_of()[:15], 16)
        self._unwritten: list[tuple[object, ...]] = []
        self._last_write = time.monotonic()
        self._database: sqlite3.Connection | None = None
        with self._forgetting_on_error():
            self._database = sqlite3.connect(self._path, timeout=30)
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.execute(_SCHEMA)

    def get(self, clips: Sequence[Clip], stamps: Sequence[int]) -> list[Measurement | None]:
        keys = [_clip_key(clip) for clip in clips]
        found = {}
        with self._forgetting_on_error():
            if self._database:
                query = f"SELECT * FROM clips WHERE key IN ({','.join('?' * len(keys))})"
                found = {
                    (key, stamp ^ self._version): Measurement(*values)
                    for key, stamp, *values in self._database.execute(query, keys)
                }
        return [found.get(entry) for entry in zip(keys, stamps, strict=True)]

    def put(self, entries: Iterable[tuple[Clip, int, Measurement]]) -> None:
        self._unwritten += [
            (_clip_key(clip), stamp ^ self._version, *measurement[:7])
            for clip, stamp, measurement in entries
            if not measurement.problem and (measurement.recording or not measurement.digest)
        ]
        if time.monotonic() - self._last_write > _SECONDS_BETWEEN_WRITES:
            self._write()

    def close(self) -> None:
        self._write()
        if self._database:
            self._database.close()

    def _write(self) -> None:
        with self._forgetting_on_error():
            if self._database and self._unwritten:
                with self._database:
                    statement = "REPLACE INTO clips VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
                    self._database.executemany(statement, self._unwritten)
        self._unwritten, self._last_write = [], time.monotonic()

    @contextmanager
    def _forgetting_on_error(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            warn(f"This check will not be remembered: {self._path}: {error}.")
            if self._database:
                self._database.close()
            self._database = None
            if not isinstance(error, sqlite3.OperationalError):  # damaged, not locked or full
                with suppress(OSError):
                    self._path.unlink()


def _clip_key(clip: Clip) -> bytes:
    is_whole = not (clip.member or clip.is_segment) and clip.channel is None
    name = os.fspath(clip.file) if is_whole else ascii(clip)
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).digest()
