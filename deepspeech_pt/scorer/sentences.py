"""A sample of a scorer's sentences, by which a test report notices a leak."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import ngram

_SHARE_OF_FILE = 0.006
_FEWEST, _MOST = 600, 1_000_000
_LOW_HALF = 0xFFFF_FFFF


@dataclass(frozen=True, eq=False)
class SentenceSample:
    """Every sentence whose 64-bit hash is below `bound`, each by the low half of that hash."""

    bound: int = 0
    fingerprints: NDArray[np.uint32] = field(default_factory=lambda: np.empty(0, np.uint32))

    @classmethod
    def of(cls, corpus: ngram.Corpus, file_bytes: int) -> "SentenceSample":
        room = min(max(int(file_bytes * _SHARE_OF_FILE / 4), _FEWEST), _MOST)
        hashes = corpus.lowest_sentence_hashes(room + 1)
        bound = int(hashes[room]) if len(hashes) > room else 2**64
        return cls(bound, np.sort(hashes[:room].astype(np.uint32)))

    def holds(self, units: list[str]) -> bool | None:
        """None for a sentence that the sample would not hold in any case."""
        full_hash = ngram.hash_sentence(units)
        if full_hash >= self.bound:
            return None
        fingerprint = np.uint32(full_hash & _LOW_HALF)
        place = np.searchsorted(self.fingerprints, fingerprint)
        return fingerprint in self.fingerprints[place : place + 1]
