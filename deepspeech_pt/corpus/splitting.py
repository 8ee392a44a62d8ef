"""Gives new rows their sets, and moves no row that has one."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import compress
from typing import TypeVar

import numpy as np

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.book import DEV, TEST, TRAIN, BookRow
from deepspeech_pt.corpus.heard import Heard
from deepspeech_pt.corpus.identity import parts_of, share_speech
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.settings import SplitSettings

# With fewer, a whole speaker would cost training too much.
_FEWEST_SPEAKERS = {TEST: 3, DEV: 5}
_FEWEST_RECORDINGS = 10  # with fewer, whole recordings would make sets of very wrong sizes
_CATCH_UP = 0.25  # of the new rows, for a set that has fallen short of its share
_HOME_SHARE = 2 / 3  # of a speaker's or recording's rows, in the set that its new rows join

_Key = TypeVar("_Key", bound=Hashable)


def inherited_sets(rows: Sequence[BookRow], earlier: Sequence[BookRow]) -> dict[int, int]:
    """By number, for those that share audio with an earlier row, or else have its name.

    One that overlaps several sets goes to the one that a model sees most of. A name tells of a file
    that was converted or cleaned where it lies.
    """
    sets: dict[int, int] = {}
    if rows and earlier:
        new, old = np.array(rows, np.int64), np.array(earlier, np.int64)
        old_sets = np.array([row.set for row in earlier])
        for asked, known in ((new[:, :3], old[:, :3]), (_by_name(new), _by_name(old))):
            for each in (TRAIN, DEV, TEST):
                for number in np.flatnonzero(Heard.of(known[old_sets == each]).holds(asked)):
                    sets.setdefault(int(number), each)
    return sets


def homes_of(placed: Iterable[tuple[_Key, int]]) -> dict[_Key, int]:
    """The set that has most of a key's rows, for the keys that have such a set."""
    counts = Counter(placed)
    totals: Counter[_Key] = Counter()
    for (key, _), count in counts.items():
        totals[key] += count
    return {key: at for (key, at), n in counts.items() if key and n > _HOME_SHARE * totals[key]}


def place(
    new: Sequence[tuple[Row, BookRow]],
    placed: Sequence[BookRow],
    gone: Sequence[BookRow],
    shares: Mapping[int, float],
    settings: SplitSettings,
    most_rows: float = np.inf,
) -> list[int]:
    """A set for each new row, so that those in `shares` come near their shares of all the rows.

    No speaker with over `most_rows` is held out. A set stays empty if the rows are too few.
    """
    firsts: dict[int, int] = {}
    originals = [
        firsts.setdefault(row.digest, number) if row.digest else number
        for number, (_, row) in enumerate(new)
    ]
    split = _Split({number: new[number] for number in originals}, placed, gone, settings)
    for position, (target, share) in enumerate(shares.items(), 1):
        later = [TRAIN, *list(shares)[position:]]
        split.hold_out(target, share, later, most_rows)
    if new and shares and settings.speakers_apart:
        note(split.account(shares))
    return [split.sets.get(number, TRAIN) for number in originals]


class _Split:
    """Rows are held out in groups: a speaker's, else a recording's, else those that overlap."""

    def __init__(
        self,
        new: Mapping[int, tuple[Row, BookRow]],
        placed: Sequence[BookRow],
        gone: Sequence[BookRow],
        settings: SplitSettings,
    ) -> None:
        self._new, self._seed = new, settings.random_seed
        self._total = len(new) + len(placed)
        self._counts = Counter(row.set for row in placed)
        self._voices = {(row.speaker, row.set) for row in placed if row.speaker}
        self.sets: dict[int, int] = {}

        earlier = [*placed, *gone] if settings.speakers_apart else []
        every = [*earlier, *(row for _, row in new.values())] if settings.speakers_apart else []
        self._known_speakers = {row.speaker for row in earlier if row.speaker}
        self._speaker_count = len({row.speaker for row in every if row.speaker})
        has_many = self._speaker_count >= _FEWEST_SPEAKERS[TEST]
        self._homes = homes_of((row.speaker, row.set) for row in earlier if has_many)
        by_recording = len({row.recording or row.name for row in every}) >= _FEWEST_RECORDINGS
        self._groups = _recordings(new) if by_recording else _overlapping(new, self._total)

        recording_homes = homes_of((row.recording, row.set) for row in earlier if by_recording)
        self._bound_for_training = set()  # unless their speaker is new, and is held out
        for number, (_, row) in new.items():
            if (home := self._homes.get(row.speaker, TRAIN)) != TRAIN:
                self._put(number, home)
            elif (beside := recording_homes.get(row.recording)) is None:
                continue
            elif beside == TRAIN or (has_many and row.speaker and self._has_own_speaker(beside)):
                self._bound_for_training.add(number)
            else:
                self._put(number, beside)

    def hold_out(self, target: int, share: float, later: Sequence[int], most_rows: float) -> None:
        spared = sum(not self._counts[each] for each in later)  # groups left for those sets
        if self._speaker_count >= _FEWEST_SPEAKERS[target]:
            groups, speakers = self._by_speaker(most_rows)
            chosen = self._nearest(groups, target, share)
            needs_one = not (self._has_own_speaker(target) if target == TEST else self._counts[DEV])
            if needs_one and not chosen and speakers:
                smallest = min(speakers, key=lambda key: (len(groups[key]), self._draw(key)))
                chosen = [smallest] if len(groups[smallest]) < self._total / 2 else []
            self._take(groups, chosen, target, spared)
        if not self._has_own_speaker(target):
            groups = defaultdict(list)
            for number, key in self._groups.items():
                if number not in self.sets and number not in self._bound_for_training:
                    groups[key].append(number)
            chosen = self._nearest(groups, target, share)
            if groups and not (chosen or self._counts[target]):
                chosen = [min(groups, key=lambda key: (len(groups[key]), self._draw(key)))]
            self._take(groups, chosen, target, spared)

    def account(self, targets: Iterable[int]) -> str:
        apart = [target for target in targets if self._has_own_speaker(target)]
        if apart == list(targets):
            return f"Keeping each of the {self._speaker_count:,} speakers in one set."
        if apart == [TEST]:
            return "The test set has a speaker of its own. The dev rows are of the training voices."
        reason = "too few to keep apart" if self._speaker_count else "unknown"
        return f"The speakers are {reason}, so the same voices may be heard in every set."

    def _by_speaker(self, most_rows: float) -> tuple[dict[str, list[int]], set[str]]:
        """The groups of new speakers and of rows that name none, and the keys of the former."""
        groups, speakers = defaultdict(list), set()
        for number, (row, known) in self._new.items():
            if number in self.sets or known.speaker in self._known_speakers:
                continue
            if row.speaker:
                speakers.add(row.speaker)
                groups[row.speaker].append(number)
            elif number not in self._bound_for_training:
                groups[self._groups[number]].append(number)
        fitting = {key: numbers for key, numbers in groups.items() if len(numbers) <= most_rows}
        return fitting, speakers & fitting.keys()

    def _nearest(self, groups: Mapping[str, list[int]], target: int, share: float) -> list[str]:
        """In a seeded order, each group that brings the set nearer to its share."""
        most = max([max(share, _CATCH_UP) * len(self._new), *map(len, groups.values())])
        chosen, wanted = [], min(share * self._total - self._counts[target], most)
        for key in sorted(groups, key=self._draw):
            if len(groups[key]) < 2 * wanted:
                chosen.append(key)
                wanted -= len(groups[key])
        return chosen

    def _take(
        self, groups: Mapping[str, list[int]], chosen: list[str], target: int, spared: int
    ) -> None:
        taken = [n for key in chosen[: max(len(groups) - spared, 0)] for n in groups[key]]
        for number in taken:
            self._put(number, target)
        if self._speaker_count >= _FEWEST_SPEAKERS[TEST]:
            sets = ((row.speaker, self.sets.get(n, TRAIN)) for n, (_, row) in self._new.items())
            self._homes |= homes_of(each for each in sets if each[0] not in self._known_speakers)

    def _put(self, number: int, target: int) -> None:
        self.sets[number] = target
        self._counts[target] += 1
        self._voices.add((self._new[number][1].speaker, target))

    def _has_own_speaker(self, target: int) -> bool:
        return any(self._homes.get(speaker) == at == target for speaker, at in self._voices)

    def _draw(self, key: str) -> bytes:
        """Ignores the folder, so that a corpus splits the same way wherever it lies."""
        return hashlib.sha256(ascii((self._seed, key.rpartition(os.sep)[2])).encode()).digest()


def _recordings(new: Mapping[int, tuple[Row, BookRow]]) -> dict[int, str]:
    """For each row, the first name of its recording."""
    names: dict[int, str] = {}
    return {
        number: names.setdefault(
            known.recording or known.name,
            str(row.clip._replace(offset=0.0, duration=None, channel=None)),
        )
        for number, (row, known) in new.items()
    }


def _overlapping(new: Mapping[int, tuple[Row, BookRow]], total: int) -> dict[int, str]:
    """For each row, the name of the first in its chain of overlaps. A long chain is broken up."""
    names = {number: str(row.clip) for number, (row, _) in new.items()}
    known = np.array([(row.recording, row.span, n) for n, (_, row) in new.items()], np.int64)
    recordings, spans, numbers = known.reshape(-1, 3).T
    _, starts, ends = parts_of(spans)
    order = np.lexsort((starts, recordings))
    before, after = order[:-1], order[1:]
    is_linked = share_speech(starts[before], ends[before], starts[after], ends[after])
    is_linked &= (recordings[before] == recordings[after]) & (recordings[after] != 0)
    lengths: Counter[str] = Counter()
    for first, second in compress(zip(numbers[before], numbers[after], strict=True), is_linked):
        lengths[names[first]] += 1
        if lengths[names[first]] < max(total // 20, 2):
            names[second] = names[first]
    return names


def _by_name(rows: Ints) -> Ints:
    """Identities in which a file's name and speaker stand for its audio."""
    _, _, spans, names, speakers, *_ = rows.T
    return np.stack([np.zeros_like(spans), names ^ speakers, spans], axis=1)
