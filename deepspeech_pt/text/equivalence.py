"""Finds the ways in which an alphabet spells text, among those that Unicode holds equivalent.

`ậ` may be one label, `ạ` or `â` and a mark, or `a` and both marks in either order. A Hangul
syllable may be its jamo. All have one canonical decomposition (NFD), where the search runs.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice, product
from unicodedata import combining, is_normalized, normalize

from deepspeech_pt.text.alphabet import Alphabet

MOST_SPELLINGS = 64
_LONGEST_CLUSTER, _MOST_MARKS = 64, 8  # the search grows as two to the power of the marks
_WORDS_REMEMBERED = 100_000


class Respeller:
    def __init__(self, alphabet: Alphabet) -> None:
        self._alphabet = alphabet
        self._words: dict[str, str] = {}
        self._searched: dict[str, tuple[str, ...]] = {}

    def __call__(self, text: str) -> str:
        """`text`, changed only where the alphabet cannot spell it but can spell an equivalent."""
        if text.isascii() and not self._has_twin_of_ascii:
            return text
        unknown = self._alphabet.unknown(text)
        if not any(self._parts.issuperset(normalize("NFD", each)) for each in unknown):
            return text
        return " ".join(self._words.get(word) or self._respelt(word) for word in text.split(" "))

    def spellings(self, text: str) -> list[str]:
        """Up to MOST_SPELLINGS of them, the most composed first. None if it cannot be spelt."""
        choices = map(self._spellings, self._clusters(text))
        return list(map("".join, islice(product(*choices), MOST_SPELLINGS)))

    @cached_property
    def is_ambiguous(self) -> bool:
        """Whether two sequences of labels can be equivalent."""
        characters = frozenset(self._alphabet.characters)
        if len(set(map(combining, characters)) - {0}) > 1:
            return True
        composed = (normalize("NFD", each) for each in characters if not is_normalized("NFD", each))
        return any(not characters.isdisjoint(parts[1:] or parts) for parts in composed)

    def _respelt(self, word: str) -> str:
        if len(self._words) > _WORDS_REMEMBERED:
            self._words.clear()
        self._words[word] = respelt = "".join(
            (self._spellings(cluster) or [cluster])[0]
            if self._alphabet.unknown(cluster)
            else cluster
            for cluster in self._clusters(word)
        )
        return respelt

    def _clusters(self, text: str) -> Iterator[str]:
        """Stretches that no label spans and no mark can leave: mostly a letter and its marks."""
        start = 0
        for place in range(1, len(text)):
            first = normalize("NFD", text[place])[0]
            if not (combining(first) or first in self._inner_parts):
                yield text[start:place]
                start = place
        yield text[start:]

    def _spellings(self, cluster: str) -> tuple[str, ...]:
        parts = normalize("NFD", cluster)
        if parts[_LONGEST_CLUSTER:] or sum(map(bool, map(combining, parts))) > _MOST_MARKS:
            return () if self._alphabet.unknown(cluster) else (cluster,)
        if len(self._searched) > _WORDS_REMEMBERED:
            self._searched.clear()
        return self._search(parts)

    def _search(self, parts: str) -> tuple[str, ...]:
        if not parts:
            return ("",)
        if (found := self._searched.get(parts)) is None:
            steps = [
                (label, rest)
                for first in dict.fromkeys(parts)
                for label, its_parts in self._labels_by_first_part.get(first, ())
                if (rest := _after(its_parts, parts)) is not None
            ]
            steps.sort(key=lambda step: (not is_normalized("NFC", step[0]), len(step[1])))
            spelt = (label + ending for label, rest in steps for ending in self._search(rest))
            found = self._searched[parts] = tuple(dict.fromkeys(spelt))[:MOST_SPELLINGS]
        return found

    @cached_property
    def _decomposed(self) -> list[tuple[str, str]]:
        """Each label with its parts, in the order of those: the first mark is composed first."""
        pairs = [(label, normalize("NFD", label)) for label in self._alphabet.labels]
        return sorted(pairs, key=lambda pair: list(map(combining, pair[1])))

    @cached_property
    def _labels_by_first_part(self) -> dict[str, list[tuple[str, str]]]:
        found: dict[str, list[tuple[str, str]]] = {}
        for label, parts in self._decomposed:
            found.setdefault(parts[0], []).append((label, parts))
        return found

    @cached_property
    def _parts(self) -> frozenset[str]:
        return frozenset("".join(parts for _, parts in self._decomposed))

    @cached_property
    def _has_twin_of_ascii(self) -> bool:
        """Such as the Greek question mark, which is a semicolon."""
        return any(parts.isascii() and parts != label for label, parts in self._decomposed)

    @cached_property
    def _inner_parts(self) -> frozenset[str]:
        return frozenset("".join(parts[1:] for _, parts in self._decomposed))


def _after(start: str, text: str) -> str | None:
    """The rest of `text`, if it can begin with `start`. Both are NFD.

    A mark may come forward past marks of other combining classes, and nothing else may move.
    """
    for part in start:
        place, kind = 0, combining(part)
        while kind and place < len(text) and combining(text[place]) not in (0, kind):
            place += 1
        if text[place : place + 1] != part:
            return None
        text = text[:place] + text[place + 1 :]
    return text
