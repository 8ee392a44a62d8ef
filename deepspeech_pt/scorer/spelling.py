"""The character LM, by which a scorer spells the words that it lacks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import ngram
from deepspeech_pt.scorer.interpolation import interpolation_weights
from deepspeech_pt.scorer.settings import CHARACTER_LM_ORDER, LARGEST_WEIGHT
from deepspeech_pt.text.alphabet import Alphabet

_PRIOR_ORDER = 2
SAMPLED_CHARACTERS = 1_000_000  # spelling is learnt from less, and more would swell the file
# A model above the usual order, of more labels than that, drops its rare long n-grams.
_MOST_UNPRUNED, _THRESHOLDS = 200_000, [0, 0, 0, 0, 1, 1] + [2] * ngram.MAX_STORED_ORDER


class SpeltText(NamedTuple):
    sentences: Sequence[str]
    private: int = 0  # that many of the last sentences lose the n-grams that no other has


@dataclass(frozen=True, eq=False)
class Spelling:
    """Two KenLM binaries, whose words are labels in hexadecimal."""

    letters: NDArray[np.uint8] = field(repr=False)
    prior: NDArray[np.uint8] = field(repr=False)
    letter_bonus: float = 2.0
    letter_prior: float = 0.5

    @classmethod
    def estimate(cls, sentences: Iterable[str], alphabet: Alphabet, order: int) -> "Spelling":
        return cls.mixed([SpeltText(list(sentences))], alphabet, order)

    @classmethod
    def mixed(
        cls, texts: Sequence[SpeltText], alphabet: Alphabet, order: int, dev: Sequence[str] = ()
    ) -> "Spelling":
        """With weights that suit `dev`. Words that the alphabet cannot spell are passed over."""
        corpora = []
        for sentences, private in texts:
            corpora.append((corpus := ngram.Corpus(ngram.Units.WORDS), private))
            for labels in _in_hexadecimal(sentences, alphabet):
                corpus.add(" ".join(labels))
        size = len(alphabet) + 2 if texts[1:] else 0  # with <unk> and </s>

        def tables(n: int) -> list[ngram.Table]:
            return [
                ngram.KneserNey(
                    corpus, _thresholds(corpus, n), range(3, corpus.word_count), private, size
                ).estimate()
                for corpus, private in corpora  # whose labels follow <unk>, <s> and </s>
            ]

        letters, prior = tables(order), tables(_PRIOR_ORDER)
        if texts[1:]:
            weights = interpolation_weights(letters, list(_in_hexadecimal(dev, alphabet)))
            letters, prior = [ngram.mix(letters, weights)], [ngram.mix(prior, weights)]
        return cls(letters[0].to_trie(8, 0), prior[0].to_trie(0, 0))

    @classmethod
    def read(cls, models: NDArray[np.uint8], bonus: float, prior: float) -> "Spelling":
        """From the two binaries, end to end. Raises ValueError."""
        size = ngram.Model(models, ngram.MAX_STORED_ORDER).size
        is_sound = abs(bonus) <= LARGEST_WEIGHT and 0 <= prior <= LARGEST_WEIGHT
        if not is_sound or size + ngram.Model(models[size:]).size != len(models):
            raise ValueError
        return cls(models[:size], models[size:], bonus, prior)

    @property
    def order(self) -> int:
        return ngram.Model(self.letters, ngram.MAX_STORED_ORDER).order


def _in_hexadecimal(sentences: Iterable[str], alphabet: Alphabet) -> Iterator[list[str]]:
    hex_of = {label: label.encode().hex() for label in alphabet.labels}
    for sentence in sentences:
        words = sentence.split()
        if alphabet.unknown(" ".join(words)):
            words = [word for word in words if not alphabet.unknown(word)]
        yield list(map(hex_of.__getitem__, alphabet.split(" ".join(["", *words, ""]))))


def _thresholds(corpus: ngram.Corpus, order: int) -> list[int]:
    is_pruned = order > CHARACTER_LM_ORDER and corpus.token_count > _MOST_UNPRUNED
    return _THRESHOLDS[:order] if is_pruned else [0] * order


class TextSample:
    """All of a short text, and of a long one the same share of each block."""

    def __init__(self, limit: int = SAMPLED_CHARACTERS) -> None:
        self._limit = limit  # characters
        self._parts: list[str] = []
        self._size, self._share = 0, 1.0

    @classmethod
    def of_words(cls, counts: Mapping[str, float]) -> list[str]:
        """An even sample of a list, which may be in the order of the alphabet."""
        return list(counts)[:: sum(map(len, counts)) // SAMPLED_CHARACTERS + 1]

    def add(self, block: str) -> None:
        self._parts.append(_first_share(block, self._share))
        self._size += len(self._parts[-1])
        while self._size > self._limit:
            self._parts = [_first_share(part, 0.5) for part in self._parts]
            self._size, self._share = sum(map(len, self._parts)), self._share / 2

    def sentences(self) -> list[str]:
        return [line for part in self._parts for line in part.split("\n") if line.strip()]


def _first_share(text: str, share: float) -> str:
    """Whole lines, unless the first is longer than that."""
    part = text[: int(len(text) * share)]
    return part if share == 1 else part[: part.rfind("\n") + 1] or part
