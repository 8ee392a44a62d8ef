"""An open scorer, and the questions that it answers."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import decoder, ngram
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.scorer.settings import DEFAULT_ALPHA, DEFAULT_BETA
from deepspeech_pt.scorer.spelling import Spelling
from deepspeech_pt.scorer.trailer import Trailer
from deepspeech_pt.scorer.vocabulary import (
    Acceptor,
    labels_of,
    scores_characters,
    spellable,
    warn_of_unspellable,
)
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules

_SAMPLED_WORDS = 2000
_REBUILD = "Build it for this model: ds-scorer build --checkpoint_dir DIR."


@dataclass(frozen=True)
class Weights:
    """Those of docs/decoding.md. The last two count only where a scorer spells."""

    alpha: float
    beta: float
    unknown_word_penalty: float
    letter_bonus: float = 0
    letter_prior: float = 0


@dataclass(frozen=True, eq=False)
class Scorer:
    """A package, which has an acceptor; or a bare model, which may have a word list."""

    path: Path
    model_bytes: NDArray[np.uint8] = field(repr=False)  # a KenLM binary, without its word list
    model: ngram.Model
    trailer: Trailer = field(default_factory=lambda: Trailer(closed_vocabulary=False))
    stored_acceptor: Acceptor | None = None
    word_list: list[str] | None = field(default=None, repr=False)
    bytes_mode: bool = False
    alpha: float = DEFAULT_ALPHA
    beta: float = DEFAULT_BETA
    is_arpa: bool = False
    _acceptors: dict[Alphabet, Acceptor] = field(default_factory=dict, repr=False)
    _languages: dict[Alphabet, decoder.Language] = field(default_factory=dict, repr=False)

    @property
    def order(self) -> int:
        return self.model.order

    @property
    def alphabet(self) -> Alphabet | None:
        return None if self.trailer.any_alphabet else self.trailer.alphabet

    @property
    def closed_vocabulary(self) -> bool:
        return self.trailer.closed_vocabulary

    @property
    def unknown_word_penalty(self) -> float | None:
        return self.trailer.unknown_word_penalty

    @property
    def text_rules(self) -> TextRules | None:
        return self.trailer.text_rules

    @property
    def spelling(self) -> Spelling | None:
        return None if self.closed_vocabulary else self.trailer.spelling

    def with_weights(self, weights: Weights) -> "Scorer":
        """A copy that shares the models, and all that has been prepared from them."""
        bonus, prior = weights.letter_bonus, weights.letter_prior
        penalty = None if self.closed_vocabulary else weights.unknown_word_penalty
        trailer = replace(self.trailer, unknown_word_penalty=penalty)
        if self.spelling:
            spelling = replace(self.spelling, letter_bonus=bonus, letter_prior=prior)
            trailer = replace(trailer, spelling=spelling)
        return replace(self, trailer=trailer, alpha=weights.alpha, beta=weights.beta)

    def language(self, alphabet: Alphabet) -> decoder.Language:
        """For the beam search. The vocabulary is indexed on first use."""
        if alphabet not in self._languages:
            if not (acceptor := self.acceptor(alphabet)):
                note(f"{self.path} has no word list, so it is used with an open vocabulary.")
            try:
                self._languages[alphabet] = decoder.Language(
                    self.model_bytes,
                    (acceptor.start, acceptor.states, acceptor.arcs) if acceptor else None,
                    decoder.Labels(alphabet.label_bytes, alphabet.space),
                    scores_characters(alphabet),
                    self.closed_vocabulary,
                    (self.spelling.letters, self.spelling.prior) if self.spelling else None,
                )
            except ngram.FormatError as error:
                raise InputError(f"{self.path}: {error}. Copy or build it again.") from None
        return self._languages[alphabet]

    def check_fits(self, alphabet: Alphabet) -> None:
        """Raise InputError, with the cause, unless a model with this alphabet can use it."""
        self.acceptor(alphabet)

    def acceptor(self, alphabet: Alphabet) -> Acceptor | None:
        """The vocabulary in this alphabet's labels. None for a binary without its word list."""
        if not self.stored_acceptor and self.word_list is None:
            return None
        if alphabet not in self._acceptors:
            self._acceptors[alphabet] = self._fit(alphabet)
        return self._acceptors[alphabet]

    def words(self, alphabet: Alphabet) -> list[str] | None:
        acceptor = self.acceptor(alphabet)
        return acceptor.words(alphabet) if acceptor else None

    def knows(self, word: str, alphabet: Alphabet) -> bool:
        """Whether the word is in the vocabulary; for a character model, all its characters."""
        acceptor = self.acceptor(alphabet)
        units = alphabet.split(word) if scores_characters(alphabet) else [word]
        return spellable(units, alphabet) == units and all(
            self.model.index(unit) and (not acceptor or acceptor.accepts(labels_of(unit, alphabet)))
            for unit in units
        )

    def has_seen(self, sentence: str) -> bool:
        """Whether this normalised sentence was a line of the scorer's text, as far as can be told.

        The answer is exact for the sentences that the file samples, which in a small scorer is all
        of them. For the others it is whether the model holds each of their longest n-grams, which
        misses those that were pruned.
        """
        stored = self.trailer.alphabet
        by_character = self.bytes_mode or bool(stored and scores_characters(stored))
        units = sentence.split()
        if by_character:
            joined = (" " if self.model.index(" ") else "").join(units)
            units = stored.split(joined) if stored else list(joined)
        if (sampled := self.trailer.sentences.holds(units)) is not None:
            return sampled
        # Any long text has all the character n-grams and word pairs of many a new sentence.
        is_telling = len(units) < max(self.order - 1, 2) or (self.order > 2 and not by_character)
        return is_telling and all(
            matched == min(place + 2, self.order)
            for place, (_, matched) in enumerate(self.model.score_sentence(units))
        )

    def respell(self, words: list[str], alphabet: Alphabet) -> Acceptor:
        """An acceptor of those of this model's `words` that the alphabet can spell."""
        if scores_characters(alphabet) and 2 * sum(
            len(alphabet.split(word)) > 1 for word in words
        ) > len(words):
            reason = "uses bytes mode" if alphabet.bytes_mode else "has no space in its alphabet"
            raise InputError(
                f"{self.path} is a model of words, but the acoustic model {reason} and needs a "
                f"model of characters. {_REBUILD}"
            )
        if not (spelt := spellable(words, alphabet)):
            raise InputError(
                f"The model's alphabet spells none of the words in {self.path}, such as "
                f"{', '.join(map(repr, words[:3]))}. {_REBUILD}"
            )
        warn_of_unspellable(words, spelt, str(self.path))
        return Acceptor.of_words(spelt, alphabet)

    def _fit(self, alphabet: Alphabet) -> Acceptor:
        if not self.stored_acceptor:
            return self.respell(self.word_list or [], alphabet)
        if self.bytes_mode != alphabet.bytes_mode:
            modes = ["an alphabet", "bytes mode"]
            raise InputError(
                f"{self.path} was built for {modes[self.bytes_mode]}, but the model uses "
                f"{modes[alphabet.bytes_mode]}. {_REBUILD}"
            )
        stored = self.trailer.alphabet
        if stored is None:
            self._check_spelling(self.stored_acceptor, alphabet)
        elif stored != alphabet and self.trailer.any_alphabet:
            return self.respell(self.stored_acceptor.words(stored), alphabet)
        elif stored != alphabet:
            raise InputError(
                f"{self.path} was built for another alphabet: {_difference(stored, alphabet)}. "
                + _REBUILD
            )
        return self.stored_acceptor

    def _check_spelling(self, acceptor: Acceptor, alphabet: Alphabet) -> None:
        """DeepSpeech records no alphabet, but only the right one spells the model's words."""
        cause = f"it uses {acceptor.labels_needed} labels, and the model has {len(alphabet)}"
        if acceptor.labels_needed <= len(alphabet):
            words = acceptor.words(alphabet, _SAMPLED_WORDS)
            unknown = [word for word in words if not self.model.index(word)]
            if not _is_misspelt(words, unknown):
                return
            cause = "the model's labels, or their order, turn its words into others"
            cause += f", such as {max(unknown[:20], key=len)!r}" if any(unknown[:20]) else ""
        raise InputError(f"{self.path} was built for another alphabet: {cause}. {_REBUILD}")


@dataclass(frozen=True)
class Summary:
    """What `ds-scorer info` tells. None stands for what the file does not record."""

    kind: str
    order: int
    ngrams: list[int]
    layout: str
    quantization_bits: int
    words: int | None
    closed_vocabulary: bool
    bytes_mode: bool
    alphabet: list[str] | None
    alpha: float | None
    beta: float | None
    unknown_word_penalty: float | None
    spelling: dict[str, float] | None
    normalize_text: bool | None
    text_replacements: dict[str, str] | None

    @classmethod
    def of(cls, scorer: Scorer) -> "Summary":
        acceptor, rules, alphabet = scorer.stored_acceptor, scorer.text_rules, scorer.alphabet
        listed = None if scorer.word_list is None else len(scorer.word_list)
        return cls(
            kind="scorer" if acceptor else "ARPA file" if scorer.is_arpa else "KenLM binary",
            order=scorer.order,
            ngrams=scorer.model.counts,
            layout="text" if scorer.is_arpa else "trie" if scorer.model.is_trie else "probing",
            quantization_bits=scorer.model.quantise_bits,
            words=acceptor.word_count if acceptor else listed,
            closed_vocabulary=scorer.closed_vocabulary,
            bytes_mode=scorer.bytes_mode,
            alphabet=list(alphabet.labels) if alphabet and not alphabet.bytes_mode else None,
            alpha=scorer.alpha if acceptor else None,
            beta=scorer.beta if acceptor else None,
            unknown_word_penalty=scorer.unknown_word_penalty,
            spelling=_spelling_summary(scorer.spelling) if scorer.spelling else None,
            normalize_text=rules.normalize if rules else None,
            text_replacements=dict(rules.replacements) if rules else None,
        )

    def __str__(self) -> str:
        precision = f"{self.quantization_bits}-bit" if self.quantization_bits else "exact"
        words = "not listed" if self.words is None else f"{self.words:,}"
        gap = "|" if any(label[1:] for label in self.alphabet or ()) else ""
        labels = repr(gap.join(self.alphabet)) if self.alphabet else "not recorded"
        rules = f"{'normalised' if self.normalize_text else 'as typed'}"
        rules += f", {len(self.text_replacements or ())} replacements"
        spelling = ", ".join(f"{name} {value:g}" for name, value in (self.spelling or {}).items())
        rows = {
            "Kind": self.kind,
            "Order": self.order,
            "N-grams": " + ".join(f"{count:,}" for count in self.ngrams),
            "Layout": f"{self.layout}, {precision} probabilities",
            "Words": words,
            "Vocabulary": "closed" if self.closed_vocabulary else "open",
            "Alphabet": "bytes mode" if self.bytes_mode else labels,
            "Text": "not recorded" if self.normalize_text is None else rules,
            "Alpha": _weight(self.alpha),
            "Beta": _weight(self.beta),
            "Unknown-word penalty": _weight(self.unknown_word_penalty),
            "Spelling model": spelling.replace("_", " ") or "none",
        }
        return "\n".join(f"{name + ':':22}{value}" for name, value in rows.items())


def _is_misspelt(words: list[str], unknown: list[str]) -> bool:
    """A model may lack some of its vocabulary, but not most, nor all words with some letter."""
    if 2 * len(unknown) > len(words):
        return True
    lacking = set(unknown)
    with_letter = Counter(letter for word in words for letter in set(word))
    known_with_letter = Counter(
        letter for word in words if word not in lacking for letter in set(word)
    )
    return any(
        count >= 5 and 10 * known_with_letter[letter] < count
        for letter, count in with_letter.items()
    )


def _difference(stored: Alphabet, given: Alphabet) -> str:
    only_stored = [label for label in stored.labels if label not in given.labels]
    only_given = [label for label in given.labels if label not in stored.labels]
    if not only_stored and not only_given:
        place = next(i for i, label in enumerate(stored.labels) if label != given.labels[i])
        return (
            f"the same labels in another order (label {place} is {stored.labels[place]!r} in the "
            f"scorer and {given.labels[place]!r} in the model)"
        )
    return "; ".join(
        f"only the {owner} has {', '.join(map(repr, labels[:10]))}"
        for owner, labels in (("scorer", only_stored), ("model", only_given))
        if labels
    )


def _spelling_summary(spelling: Spelling) -> dict[str, float]:
    return {name: getattr(spelling, name) for name in ("order", "letter_bonus", "letter_prior")}


def _weight(value: float | None) -> str:
    return "the decoder's default" if value is None else f"{value:g}"
