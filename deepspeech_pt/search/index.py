"""What a model heard in each recording, kept so that the network runs only once for it.

An SQLite file for each model. A recording is known by its file's bytes, so it may be moved.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import open_clip
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import require_writable_folder
from deepspeech_pt.base.cache import cache_folder, mark_used, name_for, remove_unused, stamp_of
from deepspeech_pt.base.checksums import file_checksum, file_sha256
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.checkpoints.stored import weights_checksum
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.decoding.keywords import Records, pause_records, records_of
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.pauses import split_at_pauses
from deepspeech_pt.inference.recogniser import heard_log_probs
from deepspeech_pt.inference.runtime import runtime_for
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.transcription.recordings import Recording

_VERSION = 1  # of the records. An index of another is never opened, and ages out of the cache
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, digest TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS tracks (clip TEXT, channel, seconds, is_damaged, records BLOB);
    CREATE INDEX IF NOT EXISTS tracks_by_clip ON tracks (clip);
"""
_RECORDS_PER_READ = 1 << 17
_SECONDS_BETWEEN_SAVES, _SECONDS_TO_WAIT = 2, 120


class IndexedTrack(NamedTuple):
    """A recording in the index, or one of its channels if they hold different voices."""

    recording: Recording
    channel: int | None
    seconds: float
    is_damaged: bool
    row: int


class SearchIndex:
    """For one thread. Several processes may share the file."""

    def __init__(
        self,
        stored: StoredModel,
        folder: Path | None = None,
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        """Without a `folder` it lies in the cache, for as long as it is used each month."""
        self.description = stored.description
        self._stored, self._runs_on = stored, (threads, device)
        weights = file_checksum(stored.source) if stored.is_onnx else weights_checksum(stored)
        name = name_for(_VERSION, weights, self.description.to_json())
        if folder is None:
            folder = cache_folder("search") / name
            folder.mkdir(exist_ok=True)
            mark_used(folder)
            remove_unused(folder.parent)
        self.file = folder / f"search-{name}.sqlite"
        if not self.file.exists():
            require_writable_folder(folder, "--index_dir")
            folder.mkdir(parents=True, exist_ok=True)
        self._width = pause_records(0, self.description.alphabet).shape[1]

    @cached_property
    def acoustic(self) -> AcousticModel:
        return AcousticModel(self._stored, runtime_for(self._stored, *self._runs_on))

    def tracks(
        self, recordings: Iterable[Recording | InputError], on_error: Callable[[InputError], None]
    ) -> list[IndexedTrack]:
        """Runs the network over those that are new. What is done before an interruption is kept."""
        with self._opened() as database:
            database.executescript(_SCHEMA)
            keys = list(_keys(database, recordings, on_error))
            stored = "SELECT channel, seconds, is_damaged, rowid FROM tracks WHERE clip = ?"
            found = {key: database.execute(stored, [key]).fetchall() for key, _ in keys}
            if new := {key: recording for key, recording in keys if not found[key]}:
                self._add(database, new, on_error)
                found |= {key: database.execute(stored, [key]).fetchall() for key in new}
        return [IndexedTrack(recording, *row) for key, recording in keys for row in found[key]]

    def read(self, tracks: Iterable[IndexedTrack]) -> Iterator[tuple[int, Records, bool]]:
        """A few megabytes at a time, with their track's number and whether they are its last."""
        with self._opened() as database:
            for number, track in enumerate(tracks):
                with database.blobopen("tracks", "records", track.row, readonly=True) as blob:
                    while content := blob.read(_RECORDS_PER_READ * self._width):
                        records = np.frombuffer(content, np.uint8).reshape(-1, self._width)
                        yield number, records, blob.tell() == len(blob)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.file, _SECONDS_TO_WAIT)) as database:
                yield database
        except sqlite3.OperationalError as error:
            raise InputError(
                f"The index {self.file} cannot be used: {error}. Give another --index_dir."
            ) from error
        except sqlite3.DatabaseError as error:
            raise InputError(f"The index {self.file} is damaged ({error}). Delete it.") from error

    def _add(
        self,
        database: sqlite3.Connection,
        recordings: dict[str, Recording],
        on_error: Callable[[InputError], None],
    ) -> None:
        acoustic, done, saved_at = self.acoustic, 0, time.monotonic()
        unsaved: dict[str, list[tuple[object, ...]]] = {}
        try:
            with progress("Indexing", len(recordings)) as advance:
                for key, recording in recordings.items():
                    try:
                        unsaved[key] = [
                            (key, channel, *_heard(acoustic, recording, channel))
                            for channel in recording.channels()
                        ]
                        done += 1
                    except InputError as error:
                        on_error(recording.placed(error))
                    if time.monotonic() > saved_at + _SECONDS_BETWEEN_SAVES:
                        _save(database, unsaved)
                        saved_at = time.monotonic()
                    advance()
        finally:
            _save(database, unsaved)
        if done:
            note(f"Added {done:,} recording{'s' * (done > 1)} to the index, {self.file}.")


def _keys(
    database: sqlite3.Connection,
    recordings: Iterable[Recording | InputError],
    on_error: Callable[[InputError], None],
) -> Iterator[tuple[str, Recording]]:
    """A file is read only if it has changed. A recording that is listed twice comes once."""
    learnt: dict[str, str] = {}
    listed: set[tuple[str, str]] = set()
    for recording in recordings:
        if isinstance(recording, InputError):
            on_error(recording)
            continue
        file, member, *part = recording.clip
        name = name_for(os.path.abspath(file), stamp_of(file))  # noqa: PTH100 (a Path is slow)
        row = database.execute("SELECT digest FROM files WHERE name = ?", [name]).fetchone()
        try:
            if not (digest := row[0] if row else learnt.get(name)):
                digest = learnt[name] = _digest(recording.clip)
        except InputError as error:
            on_error(recording.placed(error))
            continue
        if (name, key := name_for(digest, member and member[:3], part)) not in listed:
            listed.add((name, key))
            yield key, recording
    with database:
        database.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", learnt.items())


def _digest(clip: Clip) -> str:
    with open_clip(clip, salvage=True):  # it says what is wrong with a path, or with a pipe
        return file_sha256(clip.path)


def _save(database: sqlite3.Connection, unsaved: dict[str, list[tuple[object, ...]]]) -> None:
    if not unsaved:
        return
    with database:
        database.execute("BEGIN IMMEDIATE")  # another process may be adding the same
        for key, rows in unsaved.items():
            if not database.execute("SELECT 1 FROM tracks WHERE clip = ?", [key]).fetchone():
                database.executemany("INSERT INTO tracks VALUES (?, ?, ?, ?, ?)", rows)
    unsaved.clear()


def _heard(
    acoustic: AcousticModel, recording: Recording, channel: int | None
) -> tuple[float, bool, bytes]:
    """The seconds, whether the file is damaged, and the records of what ds-transcribe decodes."""
    description, recording = acoustic.description, replace(recording, faults=[])
    rate, samples, frames, parts = description.features.sample_rate, 0, 0, []

    def blocks() -> Iterator[Floats]:
        nonlocal samples
        for block in recording.blocks(rate, channel):
            samples += len(block)
            yield block

    for segment in split_at_pauses(blocks(), rate, PauseSettings()):
        (log_probs,) = heard_log_probs(acoustic, [segment])
        pause = max(round(segment.start / rate / description.seconds_per_output_frame) - frames, 0)
        parts += [pause_records(pause, description.alphabet), records_of(log_probs)]
        frames += pause + len(log_probs)
    parts.append(pause_records(0, description.alphabet))
    return samples / rate, bool(recording.faults), np.concatenate(parts).tobytes()
