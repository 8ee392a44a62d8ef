"""Keeps the fingerprints of plain text and subtitles, whose editors save only times and words.

A log in the draft's folder goes wherever that folder goes. One in the user's data folder knows a
file that has left it. Each line is an entry: when it was written, the keys that lead to it, and the
fingerprints. Logs are only appended to, so that many commands can share a folder.
"""

import math
import os
import re
import time
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from deepspeech_pt.base.cache import name_for
from deepspeech_pt.importers.fingerprints import Fingerprint, Line, digest_of, listed, parsed

_NAME = ".drafts"
_ENTRY = re.compile(r"(\d{1,12})\t([0-9a-f ]*)\t(.*)")
_ADDS = "+"  # before fingerprints that count beside those of an earlier draft
_LARGEST = 16 << 20  # bytes, of the user's log and of the one before it
_CLOCK_SLACK = 2  # seconds
_UNTIMED = 1e7  # seconds: later than any cue

_Entry = tuple[int, int, str]  # its time, its place in the log, and its fingerprints
_Log = dict[str, list[_Entry]]


def log_file(
    target: Path | None,
    saved: int | None,
    beside: Path | None,
    lines: Sequence[Line],
    drafts: Sequence[Line],
) -> None:
    """Of a file that is about to appear, with its time of saving in ns; or of standard output.

    `beside` is where it would lie next to its recording. Lines that are no `drafts` are logged
    too, or an earlier draft's entry would be taken for theirs.
    """
    saved = saved or time.time_ns()
    traces = list(_traces(lines, saved))

    def append(log: Path, keys: Iterable[str], listing: str) -> None:
        entry = f"\n{saved // 10**9}\t{' '.join(dict.fromkeys([*keys, *traces]))}\t{listing}"
        with log.open("ab", buffering=0) as file:
            file.write(entry.encode())

    if target and (drafts or target.with_name(_NAME).exists()):
        append(target.with_name(_NAME), [_key(target.name)], listed(drafts))
    with suppress(OSError):  # the home folder may be read-only
        places = {path.resolve() for path in (target, beside) if path}
        listing = listed(drafts)
        if drafts and beside and places != {target and target.resolve()} and beside.is_file():
            # A better model may repeat what a person has typed there, and that must stay theirs.
            there = f" {' '.join(beside.read_text('utf-8-sig', 'replace').split())} "
            new = [line for line in drafts if f" {' '.join(line[2].split())} " not in there]
            listing = _ADDS + listed(new) if there.strip() else listing
        older, log = _users_logs()
        log.parent.mkdir(parents=True, exist_ok=True)
        if log.exists() and log.stat().st_size > _LARGEST:
            log.replace(older)
        append(log, map(_key, places), listing)


class DraftLogs:
    """Reads each log once."""

    def __init__(self) -> None:
        self._logs: dict[tuple[Path, ...], _Log] = {}
        self._users = _users_logs()

    def draft_of(self, file: Path, lines: Sequence[Line]) -> list[Fingerprint]:
        """That which the file has most in common with, of those that were there before it."""
        own, users = self._read(file.with_name(_NAME)), self._read(*self._users)
        if not (own or users):
            return []
        saved = file.stat().st_mtime_ns
        keys = {_key(file.name), _key(file.resolve()), *_traces(lines, saved)}
        latest = saved / 1e9 + _CLOCK_SLACK
        votes = Counter(entry for key in keys for entry in own.get(key, ()))
        votes = votes or Counter(e for key in keys for e in users.get(key, ()) if e[0] <= latest)
        added = [entry for entry in votes if entry[2].startswith(_ADDS)]
        rivals = sorted(votes.keys() - added, key=lambda e: (e[0] <= latest, votes[e], e))
        best = rivals[-1:]
        later = [entry for entry in added if not best or entry > best[0]]
        return parsed(" ".join(entry[2] for entry in best + later))

    def _read(self, *files: Path) -> _Log:
        if files not in self._logs:
            log = self._logs[files] = defaultdict(list)
            texts = (file.read_text("latin-1") for file in files if os.path.isfile(file))  # noqa: PTH113
            for number, match in enumerate(_ENTRY.finditer("\n".join(texts))):
                entry = int(match[1]), number, match[3]
                for key in match[2].split():
                    log[key].append(entry)
        return self._logs[files]


def untimed(text: str) -> Line:
    """A plain text, as one line."""
    return 0, _UNTIMED, text


def _traces(lines: Sequence[Line], saved: int) -> Iterator[str]:
    """Keys that a file keeps under any name: each cue, or a text with the moment of its saving.

    A text alone will not do, as its author may be a person who agrees with the model.
    """
    for start, end, text in lines:
        if end == _UNTIMED:
            yield _key(digest_of(text), saved // 1000)
        elif not math.isnan(start + end) and text != "...":
            for half in (0, 5):  # Aegisub keeps hundredths, cut or rounded
                yield _key(digest_of(text), *((round(1000 * t) + half) // 10 for t in (start, end)))


def _key(*parts: object) -> str:
    return name_for(*(unicodedata.normalize("NFC", str(part)) for part in parts))[:16]


def _users_logs() -> tuple[Path, Path]:
    folder = user_data_path("deepspeech_pt", appauthor=False)
    return folder / "drafts.older.log", folder / "drafts.log"
