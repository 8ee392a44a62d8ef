"""Audio without transcripts, as sets: whole recordings, and stretches of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.fingerprints import ClipFinder
from deepspeech_pt.corpus.heard import Heard
from deepspeech_pt.corpus.identity import span_of
from deepspeech_pt.corpus.index import CorpusIndex, IndexEntry, index_of
from deepspeech_pt.corpus.manifests import expand_patterns, is_manifest
from deepspeech_pt.corpus.report import count_of
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import LONGEST_RECORDING, CheckSettings
from deepspeech_pt.corpus.writing import manifest_writer

_BATCH = 4096  # entries
_GAP = 10  # seconds between stretches that are searched together
_EDGE = 0.1  # seconds, by which the fingerprint's frames reach past the sound


def load_unlabelled(
    paths: Sequence[Path],
    description: ModelDescription,
    check: CheckSettings,
    name: str,
    list_folder: Path | None = None,
) -> CorpusIndex:
    """Of folders, manifests and recordings of any length."""
    paths, check = expand_patterns(paths), replace(check, max_clip_seconds=LONGEST_RECORDING)
    with TemporaryDirectory() as scratch:
        if recordings := {path: 0 for path in paths if path.is_file() and not is_manifest(path)}:
            with manifest_writer(listing := Path(scratch, "recordings.csv")) as add:
                for path in recordings:
                    add(Row(path, 1, Clip(str(path.absolute())), ""))
            paths = [listing, *(path for path in paths if path not in recordings)]
        return load_set(
            paths, description, check, name=name, list_folder=list_folder, labelled=False
        )


def stretch_of(entry: IndexEntry, start: int, samples: int, rate: int) -> IndexEntry:
    clip = entry.row.clip._replace(
        offset=entry.row.clip.offset + start / rate, duration=samples / rate
    )
    return entry._replace(row=entry.row._replace(clip=clip), samples=samples, digest=0)


def in_segments(index: CorpusIndex, seconds: float, rate: int, scratch: Path) -> CorpusIndex:
    """Longer recordings are cut into equal parts."""
    if not (cut := int((index.samples > (longest := int(seconds * rate))).sum())):
        return index

    def entries() -> Iterator[IndexEntry]:
        for entry in map(index.entry, range(len(index))):
            count = math.ceil(entry.samples / longest)
            length = entry.samples // count
            parts = (stretch_of(entry, part * length, length, rate) for part in range(count))
            yield from parts if count > 1 else [entry]

    segments = index_of(entries(), index.name, scratch) or index
    note(f"{index.name}: cut {cut:,} long recordings, which makes {len(segments):,} clips in all.")
    return segments


def outside_of(
    sets: Iterable[CorpusIndex], entries: Iterable[IndexEntry], scored: Sequence[CorpusIndex] = ()
) -> Iterator[IndexEntry]:
    """Those that are no copy of a row of the sets, and overlap none in its recording.

    The rows of `scored` are also sought by their sound, so that they are found when they were cut
    from a recording or joined into one, and in another format.
    """
    transcribed = reduce(Heard.with_rows, {*sets, *scored}, Heard())
    finder = ClipFinder(dict.fromkeys(row.clip for index in scored for row in index.rows()))
    known = by_sound = 0
    remaining = iter(entries)
    while batch := list(islice(remaining, _BATCH)):
        identities = [(each.digest, each.recording, span_of(each.row.clip)) for each in batch]
        others = list(compress(batch, ~transcribed.holds(np.array(identities, np.int64))))
        known += len(batch) - len(others)
        for neighbours in _neighbours(others):
            first, end = neighbours[0].row.clip, _end(neighbours[-1].row.clip)
            duration = None if end == math.inf else end - first.offset
            found = np.reshape(finder.stretches_in(first._replace(duration=duration)), (-1, 2))
            for entry in neighbours:
                overlaps = np.diff(found.clip(entry.row.clip.offset, _end(entry.row.clip)))
                if (overlaps > _EDGE).any():
                    by_sound += 1
                else:
                    yield entry
    if known:
        note(f"unlabelled: left out {count_of(known, 'clip')} that the transcribed sets have.")
    if by_sound:
        note(f"unlabelled: left out {count_of(by_sound, 'clip')} with dev or test speech inside.")


def _neighbours(entries: Iterable[IndexEntry]) -> list[list[IndexEntry]]:
    """Stretches that follow each other are searched as one, since a clip may lie across a cut."""
    groups: list[list[IndexEntry]] = []
    last = Clip("")
    for entry in entries:
        clip = entry.row.clip
        is_same = (clip.file, clip.member, clip.channel) == (last.file, last.member, last.channel)
        if is_same and last.offset <= clip.offset <= _end(last) + _GAP and _end(last) <= _end(clip):
            groups[-1].append(entry)
        else:
            groups.append([entry])
        last = clip
    return groups


def _end(clip: Clip) -> float:
    return clip.offset + (clip.duration or math.inf)
