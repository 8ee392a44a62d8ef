"""Edit distances, from which word and character error rates are summed.

Text is compared in composed form (NFC), so that no rate depends on how an alphabet spells it.
"""

from typing import NamedTuple
from unicodedata import normalize

from rapidfuzz.distance import Levenshtein


class Edits(NamedTuple):
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0

    def __str__(self) -> str:
        return "{:,} substituted, {:,} deleted, {:,} inserted".format(*self)


def word_edits(reference: str, hypothesis: str) -> Edits:
    """Of the alignments with the fewest errors, one with the fewest substitutions, as in sclite."""
    said, written = _composed(reference).split(), _composed(hypothesis).split()
    cost = len(said) + 1  # of an error, so that no number of substitutions outweighs one
    total = Levenshtein.distance(said, written, weights=(cost, cost, cost + 1))
    errors, substitutions = divmod(total, cost)
    deletions = (errors - substitutions + len(said) - len(written)) // 2
    return Edits(substitutions, deletions, errors - substitutions - deletions)


def word_distance(reference: str, hypothesis: str) -> int:
    return Levenshtein.distance(_composed(reference).split(), _composed(hypothesis).split())


def char_distance(reference: str, hypothesis: str) -> int:
    return Levenshtein.distance(_composed(reference), _composed(hypothesis))


def char_length(reference: str) -> int:
    return len(_composed(reference))


def _composed(text: str) -> str:
    return normalize("NFC", text)
