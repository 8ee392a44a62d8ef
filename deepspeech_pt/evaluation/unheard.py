"""What a model has learnt from, and so which rows may count in its figures."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from deepspeech_pt.base.progress import warn
from deepspeech_pt.checkpoints.checkpoint import Arrays
from deepspeech_pt.checkpoints.heard import SETS, SPEAKERS, WEIGHTS, read_heard
from deepspeech_pt.corpus.heard import Heard
from deepspeech_pt.corpus.index import CorpusIndex, speaker_digest
from deepspeech_pt.corpus.row import MODEL_LABELLED
from deepspeech_pt.evaluation.results import Standing


@dataclass(frozen=True)
class Learnt:
    """The audio and the speakers of a model and of all its ancestors, as digests."""

    audio: Heard = field(default_factory=Heard)
    speakers: frozenset[int] = frozenset()
    sets: frozenset[int] = frozenset()

    @classmethod
    def by(cls, model: Path) -> "Learnt":
        """`model` is a `StoredModel`'s source. Nothing is known of DeepSpeech's or of 0.2.0's."""
        arrays = {key: array for key, array in read_heard(model).items() if key != WEIGHTS}
        speakers, sets = (frozenset(map(int, arrays.pop(key, ()))) for key in (SPEAKERS, SETS))
        return cls(Heard.from_arrays(arrays), speakers, sets) if arrays else cls()

    def to_arrays(self) -> Arrays:
        return {
            **self.audio.to_arrays(),
            SPEAKERS: np.array(sorted(self.speakers), np.uint32),
            SETS: np.array(sorted(self.sets), np.uint64),
        }

    def __or__(self, other: "Learnt") -> "Learnt":
        audio = self.audio.union(other.audio)
        return Learnt(audio, self.speakers | other.speakers, self.sets | other.sets)

    def with_rows(self, index: CorpusIndex) -> "Learnt":
        if (digest := index.set_digest()) in self.sets:
            return self
        speakers = frozenset(np.unique(index.speaker_digests).tolist()) - {0}
        return self | Learnt(Heard.of(index.identities), speakers, frozenset([digest]))

    def unheard(self, index: CorpusIndex) -> tuple[CorpusIndex, Standing]:
        """The rows that count. If none does they all stay, and give the training error."""
        is_heard = self.audio.holds(index)
        heard, is_all = int(is_heard.sum()), bool(is_heard.all())
        if is_all:
            warn(f"{index.name}: the model learns from all of it, so its figure is training error.")
        elif heard:
            warn(
                f"{index.name}: left out {heard:,} of {len(index):,} rows, as the model learns "
                "from their audio."
            )
            index = index.only(np.flatnonzero(~is_heard))
        named = {row.speaker for row in index.rows() if row.speaker} if self.speakers else set()
        known = frozenset(name for name in named if speaker_digest(name) in self.speakers)
        is_agreement = any(row.manifest.name.startswith(MODEL_LABELLED) for row in index.rows())
        return index, Standing(0 if is_all else heard, is_all, len(named), known, is_agreement)
