"""Lhotse's cuts. Each supervision is a row, which points into the recording's file.

A cut whose audio Lhotse would have to compute gets a problem, since its times and sound are not
those of the file.
"""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.corpus.manifests.columns import MAX_LINE, note_undecoded
from deepspeech_pt.corpus.row import Row, bad_row

_Record = Mapping[str, Any]  # its numbers are text

_CUT_TYPES = ("MonoCut", "MultiCut", "MixedCut", "PaddingCut", "Cut")
_TOLERANCE = 1e-3  # seconds, as Lhotse's
_WIDEBAND = 16000  # Hz. Resampling to less takes away what a model could hear
_FILTER = "Give the cuts as they were before that; --augment mixes and perturbs during training."


class _UnreadableCutError(Exception):
    pass


def is_cut(record: _Record) -> bool:
    return record.get("type") in _CUT_TYPES


def half_of_a_cut(keys: Sequence[str]) -> str | None:
    """What to tell the user, if these are the keys of a recording or a supervision."""
    if not ({"sources", "sampling_rate"} <= set(keys) or {"recording_id", "start"} <= set(keys)):
        return None
    return (
        "this is one of Lhotse's recordings or supervisions. Join them with `lhotse cut simple "
        "-r RECORDINGS -s SUPERVISIONS cuts.jsonl.gz`, and give the cuts."
    )


class CutReader:
    def __init__(self, manifest: Path) -> None:
        self._manifest = manifest
        self._shared: set[int] = set()  # supervisions that another cut may hold too
        self._locate = lru_cache(64)(self._find)

    def rows(self, line: int, cut: _Record) -> list[Row]:
        name = f"the cut {str(cut.get('id'))[:80]!r}"
        try:
            return list(self._rows(line, cut))
        except _UnreadableCutError as error:
            return [bad_row(self._manifest, line, f"{name} {error}", "unreadable")]
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:80]
            detail = f"{name} is not as Lhotse writes one: {reason}. Write it again."
            return [bad_row(self._manifest, line, detail)]

    def _rows(self, line: int, cut: _Record) -> Iterator[Row]:
        _require_plain(cut)
        recording, channels = cut["recording"], _channels(cut)
        whole = {"id": cut["id"], "start": 0, "duration": cut["duration"]}
        for part in (parts := cut.get("supervisions") or [whole]):
            start, duration = float(part["start"]), float(part["duration"])
            file, channel = _source(recording, channels & _channels(part) or channels)
            clip = _stretch(
                Clip(self._locate(file), channel=channel),
                float(cut["start"]) + start,
                duration,
                float(recording["duration"]),
            )
            text, speaker, name = (_text(part, key) for key in ("text", "speaker", "id"))
            overhang = max(-start, start + duration - float(cut["duration"]))
            if parts[1:] or overhang > _TOLERANCE:
                if (key := hash((name, clip.file, round(clip.offset, 3)))) in self._shared:
                    continue
                self._shared.add(key)
            yield note_undecoded(Row(self._manifest, line, clip, text, speaker or None, id=name))

    def _find(self, name: str) -> str:
        """Lhotse counts from the working folder, which a recipe has somewhere above its cuts."""
        if os.path.isabs(name):  # noqa: PTH117
            return name
        found = [str(folder / name) for folder in (Path.cwd(), *self._manifest.absolute().parents)]
        return next(filter(os.path.isfile, found), found[0])


def _require_plain(cut: _Record) -> None:
    if cut["type"] in ("MixedCut", "PaddingCut"):
        raise _UnreadableCutError(f"is a {cut['type']}, made by mixing or padding. {_FILTER}")
    if not cut.get("recording"):
        raise _UnreadableCutError("has no recording. Give cuts with audio, not features alone.")
    for transform in cut["recording"].get("transforms") or ():
        if transform["name"] == "Resample":
            rates = (transform["kwargs"][f"{end}_sampling_rate"] for end in ("source", "target"))
            source, target = map(float, rates)
            if target >= min(source, _WIDEBAND):
                continue
        raise _UnreadableCutError(f"needs the transform {str(transform['name'])[:40]}. {_FILTER}")


def _channels(record: _Record) -> set[int]:
    return set(_numbers(record.get("channel", [])))


def _numbers(values: Any) -> list[int]:
    return [int(float(each)) for each in (values if isinstance(values, list) else [values])]


def _source(recording: _Record, channels: set[int]) -> tuple[str, int | None]:
    """The file, and its channel unless all are meant. A recording numbers them across files."""
    for source in recording["sources"]:
        held = _numbers(source["channels"])
        if channels == set(held) or (len(channels) == 1 and channels < set(held)):
            if source["type"] != "file":
                raise _UnreadableCutError(
                    f"has audio of the type {str(source['type'])[:40]!r}, and only files are read. "
                    "Write them with CutSet.save_audios."
                )
            return "" + source["source"], None if channels == set(held) else held.index(*channels)
    raise _UnreadableCutError(
        f"needs the channels {sorted(channels)[:8]} mixed, which are not those of one file. "
        "Take each alone with to_mono()."
    )


def _stretch(clip: Clip, start: float, duration: float, total: float) -> Clip:
    if not (-_TOLERANCE < start < 1e7 and 0 < duration < 1e7):
        raise ValueError(f"a segment cannot run from {start:g} s to {start + duration:g} s")
    if start < 1e-6 and math.isclose(duration, total, abs_tol=_TOLERANCE):
        return clip
    return clip._replace(offset=max(round(start, 8), 0.0), duration=duration)


def _text(part: _Record, key: str) -> str | None:
    if (value := part.get(key)) is None or (isinstance(value, str) and len(value) <= MAX_LINE):
        return value
    raise ValueError(f"{key!r} must be text of at most {MAX_LINE:,} characters")
