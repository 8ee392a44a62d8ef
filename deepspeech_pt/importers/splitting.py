"""Divides rows among the training, dev and test sets."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.settings import SplitSettings

SET_NAMES = ("train", "dev", "test")

Sets = dict[str, list[Row]]

_MIN_RECORDINGS = 10  # with fewer, whole recordings would make sets of very wrong sizes


def complete_sets(given: Mapping[str | None, list[Row]], settings: SplitSettings) -> Sets:
    """Keep a corpus's own sets, and take those that it lacks from its training rows."""
    sets = {name: given.get(name, []) for name in SET_NAMES}
    sets["train"] = sets["train"] + given.get(None, [])
    if not sets["train"]:
        note("The corpus has no training set, so its other sets are divided anew.")
        sets = {"train": sets["dev"] + sets["test"], "dev": [], "test": []}
    shares = {"test": settings.test_share, "dev": settings.dev_share}
    if wanted := {name: share for name, share in shares.items() if share and not sets[name]}:
        sets |= _hold_out(sets["train"], wanted, settings)
    return {name: rows for name, rows in sets.items() if rows}


def with_speaker_from_path(row: Row, pattern: str) -> Row:
    match = re.search(pattern, str(row.clip).replace(os.sep, "/"))
    return row._replace(speaker=match[match.lastindex or 0]) if match else row


def _hold_out(rows: Sequence[Row], shares: Mapping[str, float], settings: SplitSettings) -> Sets:
    keys = _group_keys(rows, len(shares) + 1, settings.speakers_apart)
    sizes = Counter(keys)
    if len(sizes) <= len(shares):
        raise InputError(
            f"{len(sizes)} different clips are too few to make {len(shares) + 1} sets. "
            "Add clips, or give ds-import --dev_share 0 --test_share 0."
        )
    remaining = sorted(sizes, key=lambda key: _draw(key, settings.random_seed))
    set_of: dict[str, str] = {}
    for number, (name, share) in enumerate(shares.items()):
        most = len(remaining) - (len(shares) - number)  # leaves a group for each later set
        set_of |= dict.fromkeys(_choose(remaining, sizes, share * len(rows))[:most], name)
        remaining = [key for key in remaining if key not in set_of]
    sets: Sets = {name: [] for name in ("train", *shares)}
    for key, row in zip(keys, rows, strict=True):
        sets[set_of.get(key, "train")].append(row)
    return sets


def _group_keys(rows: Sequence[Row], set_count: int, speakers_apart: bool) -> list[str]:
    """Rows with the same key stay together: a speaker's, else a recording's, else a clip's."""
    clips = [str(row.clip) for row in rows]
    recordings = [str(row.clip._replace(offset=0.0, duration=None)) for row in rows]
    speakers = {row.speaker for row in rows if row.speaker}
    if speakers_apart and len(speakers) >= set_count:
        note(f"Keeping each of the {len(speakers):,} speakers in one set.")
        speaker_of = {
            clip: row.speaker for clip, row in zip(clips, rows, strict=True) if row.speaker
        }
        return [speaker_of.get(*keys) for keys in zip(clips, recordings, strict=True)]
    if speakers_apart:
        reason = "too few to keep apart" if speakers else "unknown"
        note(f"The speakers are {reason}, so the same voices may be heard in every set.")
    return recordings if speakers_apart and len(set(recordings)) >= _MIN_RECORDINGS else clips


def _draw(key: str, seed: int) -> bytes:
    """Ignores the folder, so that a corpus splits the same way wherever it lies."""
    return hashlib.sha256(ascii((seed, key.rpartition(os.sep)[2])).encode()).digest()


def _choose(keys: Sequence[str], sizes: Mapping[str, int], target: float) -> list[str]:
    """In order, each group that brings the count nearer to the target; at least one."""
    chosen = []
    for key in keys:
        if sizes[key] < 2 * target:
            chosen.append(key)
            target -= sizes[key]
    return chosen or [min(keys, key=sizes.__getitem__)]
