"""From manifests to the index of a set that is fit to train or test on."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.manifests import expand_patterns
from deepspeech_pt.corpus.remembered_sets import UNUSABLE_ROWS, Findings, checked_set
from deepspeech_pt.corpus.settings import CheckSettings, RowLimits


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
) -> CorpusIndex:
    """Check every row, say what was found, and index the usable ones in file order.

    `limit` keeps that many of the shortest, or with `reverse` of the longest, as DeepSpeech did.
    """
    paths = expand_patterns(manifests)
    folder, findings = checked_set(paths, description, settings, labelled, f"Checking {name}")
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
    index = CorpusIndex(folder, name, left_out, findings.fingerprint, limit, reverse)
    if len(index) < findings.usable:
        note(f"{name}: using the {limit:,} {'longest' if reverse else 'shortest'}.")
    return index


def usable_rows(
    manifests: Sequence[Path], description: ModelDescription, limits: RowLimits
) -> CorpusIndex | None:
    """However few they are, and without a word about the others."""
    folder, findings = checked_set(manifests, description, limits, True, "Checking")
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
            shutil.copyfile(folder / UNUSABLE_ROWS, partial)
    except OSError:  # a model in a read-only folder can still be tested
        return folder / UNUSABLE_ROWS
    return target


def _too_many_unusable(name: str, findings: Findings, allowed: float) -> str:
    remedy = "Mend the rows"
    if findings.usable:
        share = 1 - findings.usable / findings.rows
        remedy = (
            f"That is {share:.1%}, more than --max_unusable {allowed:g} allows. "
            "Mend the rows, or raise that flag to go on without them"
        )
    return f"{name}: {findings.headline} {remedy}; ds-check gives the full report."
