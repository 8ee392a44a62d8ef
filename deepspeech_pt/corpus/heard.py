"""The audio that a model, or a set, has had. It holds short hashes and times, and nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.corpus.identity import LAST_TICK, TIME_BITS, parts_of, share_speech
from deepspeech_pt.corpus.index import CorpusIndex

# A whole clip is stored in 6 bytes, and a stretch in at most 19. Against a million rows, a new one
# is mistaken for heard once in about a hundred million.
_BYTES = {"digests": 6, "tracks": 7, "starts": 3, "ends": 3}
_HASH_MASK = (1 << 8 * _BYTES["digests"]) - 1


def _nothing() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Heard:
    """Its length is the number of different clips."""

    digests: Ints = field(default_factory=_nothing)  # sorted
    # Stretches in order, joined where they meet. A track is a recording and, below it, a channel.
    tracks: Ints = field(default_factory=_nothing)
    starts: Ints = field(default_factory=_nothing)
    ends: Ints = field(default_factory=_nothing)

    @classmethod
    def of(cls, identities: Ints) -> "Heard":
        digests, recordings, spans = identities.T
        channels, starts, ends = parts_of(spans)
        is_part = (recordings != 0) & (recordings != digests) & (ends > starts)
        tracks = (recordings & _HASH_MASK) << 8 | channels
        digests = np.where(is_part & (digests == 0), recordings + spans, digests)  # to be counted
        stretches = _joined(tracks[is_part], starts[is_part], ends[is_part])
        return cls(_distinct(digests[digests != 0] & _HASH_MASK), *stretches)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Heard":
        """Raises ValueError if they are not what `to_arrays` gives."""
        columns = []
        for name, width in _BYTES.items():
            stored = arrays.get(name)
            if stored is None or stored.dtype != np.uint8 or stored.shape[1:] != (width,):
                raise ValueError(f"its array {name!r} is missing or has another shape")
            size = 8 if width > 3 else 4
            columns.append(np.pad(stored, ((0, 0), (0, size - width))).view(f"<i{size}").ravel())
        if len(set(map(len, columns[1:]))) > 1:
            raise ValueError("its arrays of stretches differ in length")
        return cls(*columns)

    def to_arrays(self) -> dict[str, NDArray[np.uint8]]:
        """[count, bytes], the lowest byte first."""
        columns = ((name, np.ascontiguousarray(getattr(self, name), "<i8")) for name in _BYTES)
        return {
            name: column.view(np.uint8).reshape(-1, 8)[:, : _BYTES[name]].copy()
            for name, column in columns
        }

    def __len__(self) -> int:
        return len(self.digests)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Heard) and all(
            np.array_equal(getattr(self, name), getattr(other, name)) for name in _BYTES
        )

    def with_rows(self, index: CorpusIndex) -> "Heard":
        return self.union(Heard.of(index.identities))

    def union(self, other: "Heard") -> "Heard":
        if not (self and other):
            return self or other
        digests, *stretches = (
            np.concatenate([getattr(self, name), getattr(other, name)]) for name in _BYTES
        )
        return Heard(_distinct(digests), *_joined(*stretches))

    def holds(self, rows: CorpusIndex | Ints) -> NDArray[np.bool_]:
        """For each row or identity: is it a copy of a clip here, or does it overlap one?

        The mix of a recording's channels overlaps each of them.
        """
        digests, recordings, spans = (rows.identities if isinstance(rows, CorpusIndex) else rows).T
        is_held = self._has(digests) | self._has(recordings)  # the second: it was heard whole
        channels, starts, ends = parts_of(spans)
        own = self._stretches_of(recordings)
        for channel in np.unique(own.tracks & 0xFF):
            asked = (recordings != 0) & ((channels == channel) | (channels == 0) | (channel == 0))
            tracks = (recordings[asked] & _HASH_MASK) << 8 | channel
            is_held[asked] |= own._overlaps(tracks, starts[asked], ends[asked])
        return is_held

    def _has(self, digests: Ints) -> NDArray[np.bool_]:
        first, end = _ranges(self.digests, digests & _HASH_MASK, 1)
        is_known: NDArray[np.bool_] = (end > first) & (digests != 0)
        return is_known

    def _stretches_of(self, recordings: Ints) -> "Heard":
        """So that asking about a few rows costs little, however many have been heard."""
        first, end = _ranges(self.tracks, _distinct(recordings & _HASH_MASK) << 8, 1 << 8)
        counts = end - first
        chosen = np.repeat(end - np.cumsum(counts), counts) + np.arange(counts.sum())
        return Heard(_nothing(), self.tracks[chosen], self.starts[chosen], self.ends[chosen])

    def _overlaps(self, tracks: Ints, starts: Ints, ends: Ints) -> NDArray[np.bool_]:
        known, origins = _laid_end_to_end(self.tracks)
        own_starts, own_ends = origins + self.starts, origins + self.ends
        place = np.searchsorted(known, tracks).clip(max=len(known) - 1)
        starts, ends = (place << TIME_BITS) + starts, (place << TIME_BITS) + ends
        # If the first to reach into a row only grazes it, the second does more, or is the last.
        first = np.searchsorted(own_ends, starts, side="right")
        near = np.stack([first, first + 1]).clip(max=len(own_ends) - 1)
        is_shared = share_speech(starts, ends, own_starts[near], own_ends[near])
        found: NDArray[np.bool_] = (is_shared[0] | is_shared[1]) & (known[place] == tracks)
        return found


def _distinct(numbers: Ints) -> Ints:
    """In order. On millions, `np.unique`'s hash table takes many times as long as sorting."""
    ordered = np.sort(numbers)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]] if len(ordered) else ordered


def _ranges(ordered: Ints, lowest: Ints, count: int) -> tuple[Ints, Ints]:
    """Where the `count` numbers from each of `lowest` begin and end."""
    return np.searchsorted(ordered, lowest), np.searchsorted(ordered, lowest + count)


def _laid_end_to_end(tracks: Ints) -> tuple[Ints, Ints]:
    """The different tracks, and where each stretch's track starts on one line of time."""
    known = _distinct(tracks)
    return known, np.searchsorted(known, tracks) << TIME_BITS


def _joined(tracks: Ints, starts: Ints, ends: Ints) -> tuple[Ints, Ints, Ints]:
    if not len(tracks):
        return tracks, starts, ends
    _, origins = _laid_end_to_end(tracks)
    order = np.argsort(origins + starts)
    reach = np.maximum.accumulate((origins + ends)[order])
    is_first = np.r_[True, (origins + starts)[order][1:] > reach[:-1]]
    firsts = order[is_first]
    return tracks[firsts], starts[firsts], reach[np.roll(is_first, -1)] & LAST_TICK
