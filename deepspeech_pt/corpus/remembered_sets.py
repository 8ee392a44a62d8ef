"""A checked set in the cache: its index, its findings, and the files on which they depend.

Opening one costs a `stat` for each of those files, and no parsing or decoding.
"""

import json
import os
import secrets
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

import google_crc32c

from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.cache import cache_folder, key_of, remove_unused, stamp_of
from deepspeech_pt.corpus.checking import CheckedRow, check_rows
from deepspeech_pt.corpus.index import write_index
from deepspeech_pt.corpus.manifests import audio_files
from deepspeech_pt.corpus.settings import RowLimits
from deepspeech_pt.corpus.tally import Tally, describe_problem
from deepspeech_pt.corpus.writing import problem_list

UNUSABLE_ROWS = "unusable.csv"

_FINDINGS, _WATCHED, _STAMPS = "findings.json", "watched", "stamps.int64"
_BLOCK = 1 << 20


@dataclass(frozen=True)
class Findings:
    rows: int
    usable: int
    fingerprint: str
    headline: str
    examples: list[str]
    notes: list[str]
    warnings: list[str]


def checked_set(
    manifests: Sequence[Path],
    description: ModelDescription,
    limits: RowLimits,
    labelled: bool,
    title: str,
) -> tuple[Path, Findings]:
    """The set's folder in the cache, from an earlier check if nothing has changed since."""
    sources = [
        (str(path), str(path.absolute()), audio_files(path) if path.is_dir() else stamp_of(path))
        for path in manifests
    ]
    key = key_of(sources, description.to_json(), limits.max_clip_seconds, labelled)
    root = cache_folder("sets")
    for folder in sorted(root.glob(f"{key}-*"), key=os.path.getmtime, reverse=True)[:2]:
        if findings := _findings_if_current(folder):
            return folder, findings

    remove_unused(root)
    folder = root / f"{key}-{secrets.token_hex(4)}"  # another run may be reading the last one
    with atomic_path(folder) as partial:
        partial.mkdir()
        rows = check_rows(manifests, description, limits, labelled, title)
        findings = _write_set(partial, rows, description)
        document = {"findings": asdict(findings), "checksum": _checksum(partial)}
        (partial / _FINDINGS).write_text(json.dumps(document))
    return folder, findings


def _write_set(folder: Path, rows: Iterable[CheckedRow], description: ModelDescription) -> Findings:
    tally, rate = Tally(description), description.features.sample_rate
    with (
        write_index(folder) as index,
        (folder / _WATCHED).open("wb") as watched,
        problem_list(folder / UNUSABLE_ROWS) as list_unusable,
    ):
        watch = _WatchList(watched)
        for checked in rows:
            row = checked.row
            tally.add(checked)
            watch.add(checked)
            if row.problem:
                list_unusable(row)
            else:
                index.add(row, checked.audio.samples_at(rate))
    (folder / _STAMPS).write_bytes(watch.stamps)
    examples = [describe_problem(row) for rows in tally.examples.values() for row in rows]
    return Findings(
        tally.rows,
        tally.usable,
        index.fingerprint,
        tally.headline(),
        examples,
        tally.notes(),
        tally.warnings(),
    )


class _WatchList:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.stamps = array("q")
        self._last: object = None

    def add(self, checked: CheckedRow) -> None:
        clip = checked.row.clip
        if not clip.file or clip.file == self._last:
            return
        self._last = clip.file
        self._add(clip.file, checked.stamp)
        if clip.member and clip.member.unpacked:
            self._add(clip.member.unpacked, stamp_of(clip.member.unpacked))
        if not checked.stamp:  # it may turn up under another spelling of its name
            self._add(clip.path.parent, stamp_of(clip.path.parent))
        if checked.audio.may_pass:
            self._add(clip.file, ~checked.stamp)  # never matches, so the next start tries again

    def _add(self, path: str | os.PathLike[str], stamp: int) -> None:
        try:
            name = os.fsencode(path)
        except UnicodeError:
            return
        if b"\0" not in name:
            self._file.write(name + b"\0")
            self.stamps.append(stamp)


def _findings_if_current(folder: Path) -> Findings | None:
    try:
        document = json.loads((folder / _FINDINGS).read_bytes())
        is_current = document["checksum"] == _checksum(folder) and _files_are_unchanged(folder)
        return Findings(**document["findings"]) if is_current else None
    except (OSError, EOFError, ValueError, KeyError, TypeError):
        return None


def _files_are_unchanged(folder: Path) -> bool:
    with (folder / _WATCHED).open("rb") as watched, (folder / _STAMPS).open("rb") as stamps:
        unfinished = b""
        while block := watched.read(_BLOCK):
            *names, unfinished = (unfinished + block).split(b"\0")
            if array("q", map(stamp_of, names)).tobytes() != stamps.read(8 * len(names)):
                return False
    return True


def _checksum(folder: Path) -> int:
    checksum = 0
    for path in sorted(folder.iterdir()):
        if path.name != _FINDINGS:
            with path.open("rb") as file:
                while block := file.read(_BLOCK):
                    checksum = google_crc32c.extend(checksum, block)
    return checksum
