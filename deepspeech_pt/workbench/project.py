"""A project's folder and its database, which the server and its workers share."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.errors import InputError

FORMAT_VERSION = 1
DATABASE = "project.sqlite"

_SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- as JSON
CREATE TABLE recordings (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    path TEXT NOT NULL,  -- from the project's folder, if it lies there
    channel INTEGER,
    digest INTEGER NOT NULL,
    rate INTEGER NOT NULL,
    duration REAL NOT NULL,
    note TEXT NOT NULL DEFAULT '',
    untimed TEXT,  -- a text that waits to be aligned
    tried INTEGER NOT NULL DEFAULT 0,  -- the generation that last failed to align it
    is_removed INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX recordings_by_digest ON recordings (digest);
CREATE INDEX recordings_to_align ON recordings (tried) WHERE untimed IS NOT NULL;
CREATE TABLE peaks (recording INTEGER PRIMARY KEY, peaks BLOB NOT NULL);
CREATE TABLE lines (
    id TEXT NOT NULL UNIQUE,
    recording INTEGER NOT NULL REFERENCES recordings,
    start REAL NOT NULL,
    end REAL NOT NULL,
    speaker TEXT NOT NULL,
    state TEXT NOT NULL,  -- draft, edited, checked or deleted
    part INTEGER NOT NULL,  -- its set: 0 train, 1 dev, 2 test
    version TEXT NOT NULL DEFAULT '',  -- the last edit by a person; a new draft leaves it alone
    revision INTEGER NOT NULL,  -- the project's, when the line last changed
    generation INTEGER NOT NULL DEFAULT 0,  -- of the model that last heard it
    doubt REAL NOT NULL DEFAULT 0,  -- that model's, about the text
    is_confirmed INTEGER NOT NULL DEFAULT 0,  -- checked a second time, so never a suspect
    text TEXT NOT NULL,
    heard TEXT NOT NULL DEFAULT '',  -- what the model makes of a checked line
    words TEXT NOT NULL
);
CREATE INDEX lines_by_time ON lines (recording, start, end, state, part, doubt, speaker);
CREATE INDEX lines_by_generation ON lines (generation);
CREATE VIEW live AS SELECT lines.*, lines.rowid AS number, name FROM lines
    JOIN recordings ON recordings.id = recording WHERE state != 'deleted' AND NOT is_removed;
CREATE TABLE history (
    edit TEXT NOT NULL,  -- empty for a line as it was before its first edit
    line TEXT NOT NULL,
    time REAL NOT NULL DEFAULT (strftime('%s')),
    content TEXT NOT NULL,
    is_refused INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX history_by_edit ON history (edit);
CREATE INDEX history_by_line ON history (line);
CREATE TABLE imports (
    id INTEGER PRIMARY KEY,
    path TEXT NOT NULL UNIQUE,
    options TEXT NOT NULL DEFAULT '{}',
    state TEXT NOT NULL DEFAULT 'waiting',  -- then asking, noted or done
    message TEXT NOT NULL DEFAULT '',
    tiers TEXT NOT NULL DEFAULT '[]'
);
CREATE TABLE models (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL DEFAULT (strftime('%s')),
    state TEXT NOT NULL,  -- training, stopped or ready
    path TEXT NOT NULL DEFAULT '',
    run TEXT NOT NULL DEFAULT '',
    flags TEXT NOT NULL DEFAULT '{}',  -- of ds-train
    minutes REAL,  -- checked when it was trained
    figure TEXT NOT NULL DEFAULT 'null',
    message TEXT NOT NULL DEFAULT ''
);
CREATE TABLE sentences (text TEXT PRIMARY KEY);
"""
_PATIENCE = 30  # seconds, for another writer


class Project:
    """Each thread has a connection of its own. A transaction is on the disk when it ends."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._local = folder.resolve(), threading.local()
        try:
            if not (version := self.value("PRAGMA user_version")):
                self._connection.executescript(
                    "PRAGMA journal_mode = WAL; BEGIN IMMEDIATE;"
                    f"{_SCHEMA} PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
                )
        except sqlite3.Error as error:
            raise InputError(
                f"{folder / DATABASE} cannot be opened ({error}). Check that the disk has room, "
                "or restore the folder from a copy."
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(f"{folder} is a project of a newer release. Upgrade deepspeech_pt.")

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            connection = sqlite3.connect(self.folder / DATABASE, _PATIENCE, isolation_level=None)
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA synchronous = FULL")
            self._local.connection = connection
        opened: sqlite3.Connection = self._local.connection
        return opened

    def run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def one(self, sql: str, *values: object) -> Any:
        return self.run(sql, *values).fetchone()

    def value(self, sql: str, *values: object) -> Any:
        return (self.one(sql, *values) or [None])[0]

    def insert(self, table: str, **columns: object) -> int:
        places = ", ".join("?" * len(columns))
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({places})"
        return self.run(sql, *columns.values()).lastrowid or 0

    def update(self, table: str, key: object, **columns: object) -> None:
        changes = ", ".join(f"{name} = ?" for name in columns)
        self.run(f"UPDATE {table} SET {changes} WHERE id = ?", *columns.values(), key)

    @contextmanager
    def transaction(self) -> Iterator[int]:
        """Yields the project's new revision, by which pages know that something has changed."""
        self.run("BEGIN IMMEDIATE")
        try:
            self.set("revision", revision := self.get("revision", 0) + 1)
            yield revision
            self._connection.commit()
        finally:
            self._connection.rollback()

    def get(self, name: str, default: Any = None) -> Any:
        stored = self.value("SELECT value FROM settings WHERE name = ?", name)
        return default if stored is None else json.loads(stored)

    def set(self, name: str, value: object) -> None:
        self.run("REPLACE INTO settings VALUES (?, ?)", name, json.dumps(value))

    def model(self, number: int) -> Any:
        if found := self.one("SELECT * FROM models WHERE id = ?", number):
            return found
        raise InputError(f"The project has no model {number}.")

    def model_in_use(self) -> Any:
        return self.one("SELECT * FROM models WHERE id = ?", self.get("model"))

    def use_model(self, number: int | None) -> None:
        """A new generation, so that every line is heard again."""
        self.set("model", number)
        self.set("generation", self.get("generation", 0) + 1)

    def stored_path(self, path: Path) -> str:
        """So that the folder can be moved."""
        is_inside = path.is_relative_to(self.folder)
        return path.relative_to(self.folder).as_posix() if is_inside else str(path)

    def recording(self, number: int) -> Any:
        if found := self.one("SELECT * FROM recordings WHERE id = ?", number):
            return found
        raise InputError(f"The project has no recording {number}.")

    def clip(self, number: int, start: float = 0, end: float | None = None) -> Clip:
        """A line that fills its recording is the whole file, as a corpus of clips has it."""
        recording = self.recording(number)
        is_whole = end is None or (not start and end >= recording["duration"])
        duration = None if is_whole or end is None else min(end, recording["duration"]) - start
        file = str(self.folder / recording["path"])
        return Clip(file, None, start, duration, recording["channel"])
