"""Untranscribed audio as clips, and a teacher's labels for them as a manifest."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.audio.reading import blocks
from deepspeech_pt.base.atomic import all_or_none, back_up, remove_atomically, write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex, IndexEntry, index_of
from deepspeech_pt.corpus.unlabelled import outside_of, stretch_of
from deepspeech_pt.corpus.writing import manifest_writer
from deepspeech_pt.inference.pauses import split_at_pauses
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.training.sets import Sets


class PseudoLabel(NamedTuple):
    confidence: float
    clip: int
    text: str


def untranscribed_speech(sets: Sets, description: ModelDescription, scratch: Path) -> CorpusIndex:
    """Long recordings are cut at their pauses. Audio that one of the sets has is left out."""
    recordings, pauses, rate = sets.unlabelled, PauseSettings(), description.features.sample_rate
    assert recordings

    def stretches(entry: IndexEntry) -> Iterator[IndexEntry]:
        if entry.samples <= pauses.longest_whole * rate:
            yield entry
            return
        for segment in split_at_pauses(blocks(entry.row.clip, rate), rate, pauses):
            if description.output_frames(len(segment.samples)):
                yield stretch_of(entry, segment.start, len(segment.samples), rate)

    entries = chain.from_iterable(map(stretches, map(recordings.entry, range(len(recordings)))))
    transcribed = filter(None, [sets.train, *sets.scored])
    if clips := index_of(outside_of(transcribed, entries, sets.scored), recordings.name, scratch):
        return clips
    raise InputError("--unlabelled_files has no speech beyond that of the other sets. Add some.")


class LabelFile(NamedTuple):
    """A manifest, or a shard if the clips lie in one. A hidden key says what it was made from."""

    folder: Path
    stem: str

    @property
    def path(self) -> Path | None:
        files = (self.folder / f"{self.stem}.{kind}" for kind in ("csv", "tar"))
        return next(filter(Path.is_file, files), None)

    @property
    def key(self) -> str | None:
        return self._key_file.read_text() if self._key_file.exists() else None

    def write(
        self, labels: Sequence[PseudoLabel], share: float, clips: CorpusIndex, key: str
    ) -> None:
        """That `share` of the labels, the most confident."""
        kept = sorted(labels, reverse=True)[: max(round(share * len(labels)), 1)]
        kind = "tar" if any(row.clip.member for row in clips.rows()) else "csv"
        with all_or_none():
            if earlier := self.path:
                if self.key and earlier.stat().st_mtime > self._key_file.stat().st_mtime:
                    back_up(earlier, "labels that have been edited")
                remove_atomically(earlier)
            with manifest_writer(file := self.folder / f"{self.stem}.{kind}") as add:
                for label in sorted(kept, key=lambda label: label.clip):
                    add(clips.row(label.clip)._replace(transcript=label.text))
            write_atomically(self._key_file, key)
        note(
            f"Kept the {len(kept):,} most confident of {len(labels):,} model-labelled clips, in "
            f"{file}."
        )

    @property
    def _key_file(self) -> Path:
        return self.folder / f".{self.stem}"
