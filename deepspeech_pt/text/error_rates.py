"""Edit distances, from which word and character error rates are summed."""

from rapidfuzz.distance import Levenshtein


def word_distance(reference: str, hypothesis: str) -> int:
    return Levenshtein.distance(reference.split(), hypothesis.split())


def char_distance(reference: str, hypothesis: str) -> int:
    return Levenshtein.distance(reference, hypothesis)
