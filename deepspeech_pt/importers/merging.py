"""Joins a source's rows to the sets that a folder has. No row changes its set, and edits stay."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from deepspeech_pt.base.cache import stamp_of
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.corpus.book import DEV, TEST, TRAIN, BookRow, hash_of, pair, same_audio
from deepspeech_pt.corpus.identity import span_of
from deepspeech_pt.corpus.report import count_of
from deepspeech_pt.corpus.row import SET_NAMES, Row
from deepspeech_pt.corpus.settings import SplitSettings
from deepspeech_pt.corpus.splitting import homes_of, inherited_sets, place
from deepspeech_pt.importers.earlier import (
    ALPHABET,
    BY_HAND,
    DELETED,
    GONE,
    LISTED,
    RECEIPT,
    UNRECORDED,
    EarlierImport,
    EarlierRow,
    identify,
    text_hash,
)
from deepspeech_pt.importers.entries import Entry

PARTS = [f"{name}-{part}" for name in SET_NAMES[1:] for part in ("clean", "other")]  # LibriSpeech

_PART_NAMES = [None, *PARTS]


@dataclass
class Merged:
    sets: dict[str, list[Row]] = field(default_factory=lambda: {name: [] for name in SET_NAMES})
    book_rows: list[BookRow] = field(default_factory=list)
    # The same with the texts from before: true of the old sets too, should a kill leave some.
    unfinished_rows: list[BookRow] = field(default_factory=list)
    overruled: set[Path] = field(default_factory=set)  # sets with edits that are not carried over
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, known: BookRow, row: Row | None = None, before: BookRow | None = None) -> None:
        if row:
            self.sets[SET_NAMES[known.set]].append(row)
            known = known._replace(speaker=text_hash(row.speaker), state=LISTED)
        self.book_rows.append(known)
        self.unfinished_rows.append(
            known._replace(source_text=before.source_text, source_speaker=before.source_speaker)
            if before
            else known
        )

    def update(self, before: BookRow, listed: Row | None, now: BookRow, row: Row) -> None:
        """What was edited in a set stands until the source changes too."""
        self.counts["kept" if listed else "back"] += 1
        if listed and (text := text_hash(listed.transcript)) != now.source_text:
            if before.source_text == now.source_text or (
                not before.source_text and _is_edited_since(row.manifest, listed.manifest)
            ):
                row = row._replace(transcript=listed.transcript)
                self.counts["edited"] += 1
            else:
                self.counts["corrected"] += 1
                self.overruled.update([listed.manifest] if text != before.source_text else [])
        if listed and listed.speaker and before.source_speaker == now.source_speaker:
            row = row._replace(speaker=listed.speaker)
        self.add(now, row, before)

    def remove(self, before: BookRow, listed: Row | None) -> None:
        self.add(before._replace(state=GONE, source_text=0))
        if listed:
            self.counts["left"] += 1
            if text_hash(listed.transcript) != before.source_text:
                self.overruled.add(listed.manifest)

    def tell(self, folder: Path) -> None:
        messages = {
            "kept": "Rows that stay in their sets",
            "new": "New",
            "back": "Put in the sets that they had before",
            "corrected": "With new text from the source",
            "edited": "With text that was edited in the sets",
            "others": "From other sources, or typed in",
            "left": "Gone from the source, and so from the sets",
            "deleted": "Deleted from the sets by hand, until --overwrite is given",
        }
        if set(+self.counts) - {"new"}:
            said = (
                f"{text}: {self.counts[k]:,}." for k, text in messages.items() if self.counts[k]
            )
            note(" ".join(said))
        if count := self.counts["not moved"]:
            note(not_moved(count, folder))


def not_moved(count: int, folder: Path) -> str:
    return (
        f"The source has other sets than {folder} for {count_of(count, 'row')}. A row keeps its "
        "set, as a model may have learnt from it. For the source's own sets, use a new folder."
    )


def merge(
    entries: Sequence[Entry],
    sources: Sequence[Path],
    earlier: EarlierImport,
    split: SplitSettings,
    overwrite: bool,
) -> Merged:
    """With `overwrite`, other sources' rows leave, and those that were deleted by hand return."""
    source_of = {source: _source_id(source) for source in sources}
    rows, old, merged = [row for _, row in entries], earlier.rows, Merged()
    known = [
        each._replace(
            source=source_of.get(row.manifest) or source_of[sources[0]],
            part=_PART_NAMES.index(row.part) if row.part in PARTS else 0,
        )
        for row, each in zip(rows, identify(rows, earlier.book), strict=True)
    ]
    same = same_audio(known, [each.known for each in old])
    partners = _with_successors(rows, known, old, same)
    sets = {number: old[partner].known.set for number, partner in partners.items()}
    others = [number for number in range(len(rows)) if number not in same]
    inherited = inherited_sets([known[n] for n in others], [each.known for each in old])
    sets |= {others[position]: each for position, each in inherited.items()}

    successor_of = {partner: number for number, partner in partners.items()}
    leaves = _who_leaves(old, successor_of, sources, overwrite)
    has_other_training_rows = False
    for position, (before, listed) in enumerate(old):
        if (number := successor_of.get(position)) is not None:
            if number not in same and before.digest:  # the audio that it had may come back
                merged.add(before._replace(state=GONE, source_text=0))
            now = known[number]._replace(set=sets[number])
            if before.state == DELETED and before.source_text == now.source_text and not overwrite:
                merged.add(now._replace(state=DELETED))
                merged.counts["deleted"] += 1
            else:
                merged.update(before, listed, now, rows[number])
        elif listed and not leaves(before, listed):
            merged.add(before, listed._replace(part=_PART_NAMES[before.part]))
            merged.counts.update(["kept", "others"])
            has_other_training_rows |= before.set == TRAIN
        elif before.state == DELETED and before.source not in source_of.values():
            merged.add(before)
        else:
            merged.remove(before, listed)

    given = [SET_NAMES.index(name) if name else None for name, _ in entries]
    if not (has_other_training_rows or {TRAIN, None} & set(given)):
        note("The corpus has no training set, so its other sets are divided anew.")
        given = [None] * len(given)
    own_sets = set(given) - {None}
    merged.counts["not moved"] = sum(
        given[number] not in (None, each) and (each in own_sets or given[number] != TRAIN)
        for number, each in sets.items()
    )
    new = [number for number in range(len(rows)) if number not in partners]
    sets |= _own_sets_of_new_rows(known, given, sets)
    placed = [known[number]._replace(set=sets[number]) for number in new if number in sets]
    placed += [each for each in merged.book_rows if each.state == LISTED]
    gone = [each for each in merged.book_rows if each.state != LISTED]
    shares = {TEST: split.test_share, DEV: split.dev_share}
    shares = {each: share for each, share in shares.items() if share and each not in own_sets}
    free = [n for n in new if n not in sets and (shares or given[n] is None)]
    chosen = place([(rows[n], known[n]) for n in free], placed, gone, shares, split)
    sets |= zip(free, chosen, strict=True)
    for number in new:
        merged.add(known[number]._replace(set=sets.get(number, TRAIN)), rows[number])
    merged.counts["new"] = len(new)
    for name in {SET_NAMES[was.set] for was, listed in old if listed}:
        if not merged.sets[name]:
            warn(f"No row is left in the {name} set. The next new rows will start it again.")
    if not (old or all(merged.sets[SET_NAMES[each]] for each in shares)):
        count = len({each.digest or each for each in known})
        raise InputError(
            f"{count} different clips are too few to make {len(shares) + 1} sets. "
            "Add clips, or give ds-import --dev_share 0 --test_share 0."
        )
    return merged


def _source_id(source: Path) -> int:
    return hash_of(str(source.resolve()))


def _with_successors(
    rows: Sequence[Row], known: Sequence[BookRow], old: Sequence[EarlierRow], same: dict[int, int]
) -> dict[int, int]:
    """Also pairs a row whose audio was changed where it lies, or moved before there was a book."""
    keys = [lambda each: each.state != GONE and (each.name, each.span, each.source_speaker)]
    partners = pair(known, [each.known for each in old], keys, same)
    lost = [row if was.source == UNRECORDED and not was.digest else None for was, row in old]
    if not any(lost):
        return partners

    def by(name_parts: int, with_text: bool) -> Callable[[Row | None], Hashable]:
        return lambda row: (
            row
            and (
                row.clip.path.parts[::-1][:name_parts],
                span_of(row.clip),
                with_text and text_hash(row.transcript),
            )
        )

    clues = [by(2, True), by(1, True), by(2, False), by(0, True), by(1, False)]
    return pair(rows, lost, clues, partners)


def _who_leaves(
    old: Sequence[EarlierRow], paired: Container[int], sources: Sequence[Path], overwrite: bool
) -> Callable[[BookRow, Row], bool]:
    """Of the rows that the source lacks, those that it once had, and those whose audio has gone.

    A source that has most of another's rows is that one, moved or copied, unless it lies inside it.
    """
    listed = Counter(each.known.source for each in old if each.row)
    shared = Counter(each.known.source for n, each in enumerate(old) if each.row and n in paired)
    outer = {_source_id(folder) for source in sources for folder in source.resolve().parents}
    replaced = {source for source in listed if overwrite or 2 * shared[source] > listed[source]}
    replaced -= {BY_HAND} if overwrite else {BY_HAND, *outer}
    replaced |= {*map(_source_id, sources), *([UNRECORDED] if shared[UNRECORDED] else [])}
    return lambda known, row: known.source in replaced or not stamp_of(row.clip.file)


def _own_sets_of_new_rows(
    known: Sequence[BookRow], given: Sequence[int | None], sets: Mapping[int, int]
) -> dict[int, int]:
    """The corpus's dev and test rows. A speaker whom it has since moved stays with earlier rows."""
    sets_of_speaker = defaultdict(set)
    for row, each in zip(known, given, strict=True):
        sets_of_speaker[row.speaker].add(each)
    homes = homes_of((known[number].speaker, each) for number, each in sets.items())
    found = {}
    for number, (row, each) in enumerate(zip(known, given, strict=True)):
        if each is not None and number not in sets:
            home = homes.get(row.speaker, each) if len(sets_of_speaker[row.speaker]) == 1 else each
            if (home, each) != (TRAIN, TRAIN):
                found[number] = home
    return found


def _is_edited_since(listing: Path, manifest: Path) -> bool:
    """For want of a book: whether a set was changed after both its import and the source's text."""
    written = (manifest.with_name(name) for name in (ALPHABET, RECEIPT))  # after the sets
    times = [path.stat().st_mtime_ns for path in (listing, *written) if path.exists()]
    return manifest.stat().st_mtime_ns > max(times, default=0)
