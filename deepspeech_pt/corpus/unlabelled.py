"""Audio without transcripts, as sets: whole recordings, and stretches of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex, IndexEntry, index_of
from deepspeech_pt.corpus.manifests import expand_patterns, is_manifest
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import LONGEST_RECORDING, CheckSettings
from deepspeech_pt.corpus.writing import manifest_writer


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


def outside_of(sets: Iterable[CorpusIndex], entries: Iterable[IndexEntry]) -> Iterator[IndexEntry]:
    """Those that no row of the sets overlaps."""
    spans: dict[object, list[tuple[float, float]]] = {}
    for row in (row for index in sets for row in index.rows()):
        spans.setdefault(_source(row.clip), []).append(_span(row.clip))
    overlaps = 0
    for entry in entries:
        start, end = _span(entry.row.clip)
        if any(a < end and start < b for a, b in spans.get(_source(entry.row.clip), ())):
            overlaps += 1
        else:
            yield entry
    if overlaps:
        note(f"unlabelled: left out {overlaps:,} clips that the transcribed sets have.")


def _source(clip: Clip) -> object:
    return clip.path.resolve(), clip.member


def _span(clip: Clip) -> tuple[float, float]:
    return clip.offset, clip.offset + (clip.duration or math.inf)
