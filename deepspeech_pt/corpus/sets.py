"""From manifests to the index of a set that is fit to train or test on.

A checked set is cached with the files on which it depends. Opening it again costs a `stat` for each
of those, or for a sample of a very large training set's, and no parsing or decoding.
"""

import json
import math
import os
import re
import secrets
import shutil
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, chain
from pathlib import Path
from typing import BinaryIO

from deepspeech_pt.audio.reading import resampled_length
from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.base.cache import cache_folder, remove_unused, stamp_of
from deepspeech_pt.base.checksums import file_checksum
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.check import CheckedRow, check_rows
from deepspeech_pt.corpus.index import CorpusIndex, write_index
from deepspeech_pt.corpus.keys import key_of
from deepspeech_pt.corpus.manifests import audio_files, expand_patterns
from deepspeech_pt.corpus.report import SetSummary
from deepspeech_pt.corpus.row import Row, describe_problem
from deepspeech_pt.corpus.settings import CheckSettings, RowLimits
from deepspeech_pt.corpus.unpacked import mark_copies_used
from deepspeech_pt.corpus.writing import problem_list
from deepspeech_pt.text.files import given_encoding

_UNUSABLE_ROWS = "unusable.csv"

_FINDINGS, _WATCHED, _STAMPS = "findings.json", "watched", "stamps.int64"
_BLOCK = 1 << 20
_FILES_REMEMBERED = 1 << 14
_MOST_FILES_WATCHED, _FILES_SAMPLED = 100_000, 1000  # a cluster's disk takes 1 ms for a `stat`
_BEYOND_THE_MODEL = ("alphabet", "too_short")


@dataclass(frozen=True)
class _Findings:
    rows: int
    usable: int
    fingerprint: str
    ends: list[int]  # of each manifest among the usable rows
    headline: str
    examples: list[str]
    notes: list[str]
    warnings: list[str]


def load_set(
    manifests: Sequence[Path],
    description: ModelDescription,
    settings: CheckSettings,
    *,
    name: str,
    list_folder: Path | None = None,
    limit: int = 0,
    reverse: bool = False,
    labelled: bool = True,
    scored: bool = False,
) -> CorpusIndex:
    """Check every row, say what was found, and index the usable ones in file order.

    `limit` keeps that many of the shortest, or with `reverse` of the longest, as DeepSpeech did.
    A `scored` set keeps the rows that the model cannot spell or keep up with: those are its errors.
    """
    sets = [expand_patterns([manifest]) for manifest in manifests]
    paths = list(chain.from_iterable(sets))
    title = f"Checking {name}"
    folder, findings = _checked_set(paths, description, settings, labelled, title, scored)
    left_out = findings.rows - findings.usable
    listed_in = _list_unusable(folder, list_folder, name, left_out) if list_folder else None
    where = f"All are listed in {listed_in}." if listed_in else "ds-check --json lists them all."
    details = "".join(f"\n  {line}" for line in [*findings.examples, where]) if left_out else ""
    for message in findings.warnings:
        warn(message)
    if not findings.usable or left_out / findings.rows > settings.max_unusable:
        raise InputError(_too_many_unusable(name, findings, settings.max_unusable) + details)
    (warn if left_out else note)(f"{name}: {findings.headline}{details}")
    for message in findings.notes:
        note(message)
    ends = [findings.ends[files - 1] for files in accumulate(map(len, sets))]
    index = CorpusIndex(folder, name, left_out, findings.fingerprint, ends)
    if not 0 < limit < len(index):
        return index
    note(f"{name}: using the {limit:,} {'longest' if reverse else 'shortest'}.")
    return index.shortest(limit, reverse)


def usable_rows(
    manifests: Sequence[Path], description: ModelDescription, limits: RowLimits
) -> CorpusIndex | None:
    """However few they are, and without a word about the others."""
    folder, findings = _checked_set(manifests, description, limits, True, "Checking")
    left_out = findings.rows - findings.usable
    if not findings.usable:
        return None
    return CorpusIndex(folder, "the usable rows", left_out, findings.fingerprint)


def _list_unusable(folder: Path, list_folder: Path, name: str, count: int) -> Path | None:
    label = re.sub(r"[^\w.-]+", "_", name.removesuffix(".csv")).strip("_.")[-80:]
    target = list_folder / f"unusable-{label}.csv"
    try:
        if not count:
            target.unlink(missing_ok=True)
            return None
        with atomic_path(target) as partial:
            shutil.copyfile(folder / _UNUSABLE_ROWS, partial)
    except OSError:  # a model in a read-only folder can still be tested
        return folder / _UNUSABLE_ROWS
    return target


def _too_many_unusable(name: str, findings: _Findings, allowed: float) -> str:
    remedy = "Mend the rows"
    if findings.usable:
        share = 1 - findings.usable / findings.rows
        remedy = (
            f"That is {share:.1%}, more than --max_unusable {allowed:g} allows. "
            "Mend the rows, or raise that flag to go on without them"
        )
    return f"{name}: {findings.headline} {remedy}; ds-check gives the full report."


def _checked_set(
    manifests: Sequence[Path],
    description: ModelDescription,
    limits: RowLimits,
    labelled: bool,
    title: str,
    scored: bool = False,
) -> tuple[Path, _Findings]:
    """The set's folder in the cache, from an earlier check if nothing has changed since."""
    sources = [
        (str(path), str(path.absolute()), audio_files(path) if path.is_dir() else stamp_of(path))
        for path in manifests
    ]
    # Lhotse's paths count from the working folder.
    reading = given_encoding(), any(".json" in path.name for path in manifests) and Path.cwd()
    key = key_of(sources, description.to_json(), limits.max_clip_seconds, labelled, scored, reading)
    root = cache_folder("sets")
    for folder in sorted(root.glob(f"{key}-*"), key=os.path.getmtime, reverse=True)[:2]:
        if findings := _findings_if_current(folder):
            return folder, findings

    remove_unused(root)
    folder = root / f"{key}-{secrets.token_hex(4)}"  # another run may be reading the last one
    with atomic_path(folder) as partial:
        partial.mkdir()
        counts: list[int] = []
        rows = check_rows(manifests, description, limits, labelled, title, counts.append)
        findings = _write_set(partial, rows, counts, description, scored, labelled and not scored)
        document = {"findings": asdict(findings), "checksum": _checksum(partial)}
        (partial / _FINDINGS).write_text(json.dumps(document))
    return folder, findings


def _write_set(
    folder: Path,
    rows: Iterable[CheckedRow],
    counts: Sequence[int],
    description: ModelDescription,
    scored: bool,
    is_trained_on: bool,
) -> _Findings:
    """`counts` has each manifest's rows, once they have been read."""
    summary, rate = SetSummary(description), description.features.sample_rate
    beyond: list[Row] = []
    unusable = array("q")
    with (
        write_index(folder) as index,
        (folder / _WATCHED).open("wb") as watched,
        problem_list(folder / _UNUSABLE_ROWS) as list_unusable,
    ):
        watch = _WatchList(watched, _MOST_FILES_WATCHED if is_trained_on else math.inf)
        summarise, watch_files, add_to_index = summary.add, watch.add, index.add
        for number, checked in enumerate(rows):
            row, _, audio, stamp = checked
            if scored and row.problem in _BEYOND_THE_MODEL and audio.samples:
                beyond.append(row)
                checked = checked._replace(row=(row := row._replace(problem=None, detail="")))
            summarise(checked)
            watch_files(checked)
            if row.problem:
                list_unusable(row)
                unusable.append(number)
            elif audio.rate == rate:
                add_to_index(row, audio.samples, audio.digest, stamp, audio.recording)
            else:
                samples = resampled_length(audio.samples, audio.rate, rate)
                add_to_index(row, samples, audio.digest, stamp, audio.recording)
        (folder / _STAMPS).write_bytes(watch.finish())
    examples = [describe_problem(row) for rows in summary.examples.values() for row in rows]
    if summary.examples.get("alphabet"):
        examples.append("To train on a letter, add it to the file of --alphabet_config_path.")
    notes = summary.notes()
    if beyond:
        notes.append(
            f"The model cannot write {len(beyond):,} of the transcripts, which count with their "
            f"errors. The first is {describe_problem(beyond[0])}"
        )
    return _Findings(
        summary.rows,
        summary.usable,
        index.fingerprint,
        [end - bisect_left(unusable, end) for end in accumulate(counts)],
        summary.headline(),
        examples,
        notes,
        summary.warnings(),
    )


class _WatchList:
    """Past `most` files of usable rows it lists a sample: training skips a row that has changed.

    The files of unusable rows, which people mend, are all listed.
    """

    def __init__(self, file: BinaryIO, most: float) -> None:
        self._file, self._most = file, most
        self._stamps = array("q")
        self._usable: list[tuple[str | os.PathLike[str], int]] = []  # every `_stride`th
        self._stride, self._count = 1, 0
        self._recent: dict[object, tuple[int, bool]] = {}  # files that have been taken
        self._manifest: Path | None = None

    def add(self, checked: CheckedRow) -> None:
        row = checked.row
        clip, manifest = row.clip, row.manifest
        if manifest is not self._manifest:  # a shard's text may lie in a file that was not named
            self._manifest = manifest
            if manifest.is_file():
                self._add(manifest.absolute(), stamp_of(manifest))
        seen = checked.stamp, bool(row.problem)
        if self._recent.get(clip.file) == seen and not checked.audio.may_pass:
            return
        if not clip.file:
            return
        if len(self._recent) > _FILES_REMEMBERED:
            self._recent.clear()
        self._recent[clip.file] = seen
        (self._add if row.problem else self._add_usable)(clip.file, checked.stamp)
        if clip.member and clip.member.unpacked:
            self._add(clip.member.unpacked, stamp_of(clip.member.unpacked))
        if not checked.stamp:  # it may turn up under another spelling of its name
            self._add(clip.path.parent, stamp_of(clip.path.parent))
        if checked.audio.may_pass:
            self._add(clip.file, ~checked.stamp)  # never matches, so the next start tries again

    def finish(self) -> bytes:
        """The stamps."""
        step = 1 if self._stride == 1 else max(len(self._usable) // _FILES_SAMPLED, 1)
        for path, stamp in self._usable[::step]:
            self._add(path, stamp)
        return self._stamps.tobytes()

    def _add_usable(self, path: str | os.PathLike[str], stamp: int) -> None:
        if self._count % self._stride == 0:
            self._usable.append((path, stamp))
        self._count += 1
        if len(self._usable) > self._most:
            self._usable, self._stride = self._usable[::2], 2 * self._stride

    def _add(self, path: str | os.PathLike[str], stamp: int) -> None:
        try:
            name = os.fsencode(path)
        except UnicodeError:
            return
        if b"\0" not in name:
            self._file.write(name + b"\0")
            self._stamps.append(stamp)


def _findings_if_current(folder: Path) -> _Findings | None:
    try:
        document = json.loads((folder / _FINDINGS).read_bytes())
        is_current = document["checksum"] == _checksum(folder) and _files_are_unchanged(folder)
        return _Findings(**document["findings"]) if is_current else None
    except (OSError, EOFError, ValueError, KeyError, TypeError):
        return None


def _files_are_unchanged(folder: Path) -> bool:
    with (folder / _WATCHED).open("rb") as watched, (folder / _STAMPS).open("rb") as stamps:
        unfinished = b""
        while block := watched.read(_BLOCK):
            *names, unfinished = (unfinished + block).split(b"\0")
            mark_copies_used(names)
            if array("q", map(stamp_of, names)).tobytes() != stamps.read(8 * len(names)):
                return False
    return True


def _checksum(folder: Path) -> int:
    return file_checksum(*(path for path in sorted(folder.iterdir()) if path.name != _FINDINGS))
