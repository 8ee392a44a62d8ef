"""Edit distances, from which word and character error rates are summed.

Text is compared in composed form (NFC), so that no rate depends on how an alphabet spells it.
"""

from unicodedata import normalize

from rapidfuzz.distance import Levenshtein


def word_distance(reference: str, hypothesis: str) -> int:
    return Levenshtein.distance(_composed(reference).split(), _composed(hypothesis).split())


def char_distance(reference: str, hypothesis: str) -> int:
    return Levenshtein.distance(_composed(reference), _composed(hypothesis))


def char_length(reference: str) -> int:
    return len(_composed(reference))


def _composed(text: str) -> str:
    return normalize("NFC", text)
