"""An open scorer, and the questions that it answers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple
from unicodedata import combining, normalize

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import decoder, ngram
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.scorer.matching import (
    MatchedWords,
    estimate_character_lm,
    is_of_little_text,
    match_words,
    unnormalised_pair,
    would_change,
)
from deepspeech_pt.scorer.settings import DEFAULT_ALPHA, DEFAULT_BETA
from deepspeech_pt.scorer.spelling import Spelling
from deepspeech_pt.scorer.trailer import SentenceSample, Trailer
from deepspeech_pt.scorer.vocabulary import (
    Acceptor,
    labels_of,
    scores_characters,
    spellable,
    warn_of_unspellable,
)
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules

_SAMPLED_WORDS = 2000
# Shorter sentences recur in any text. Bytes serve for scripts that pack more into a word.
_FEWEST_WORDS_IN_A_LEAK, _FEWEST_BYTES_IN_A_LEAK = 4, 24
_REBUILD = "Build it for this model: ds-scorer build --checkpoint_dir DIR."


@dataclass(frozen=True)
class Weights:
    """Those of docs/decoding.md. The last two count only with a character LM."""

    alpha: float
    beta: float
    unknown_word_penalty: float
    letter_bonus: float = 0
    letter_prior: float = 0


class _Target(NamedTuple):
    """How an acoustic model writes."""

    alphabet: Alphabet
    rules: TextRules


class _Vocabulary(NamedTuple):
    acceptor: Acceptor | None  # in the target's labels; None for a binary without its word list
    variants: dict[str, list[str]]  # as in MatchedWords
    character_lm: Spelling | None = None  # in place of the file's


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
    all_sentences: SentenceSample | None = None  # while its text is at hand; a file holds fewer
    _target: _Target | None = None
    _vocabularies: dict[_Target, _Vocabulary] = field(default_factory=dict, repr=False)
    _languages: dict[_Target, decoder.Language] = field(default_factory=dict, repr=False)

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

    def for_model(self, alphabet: Alphabet, rules: TextRules | None = None) -> "Scorer":
        """A copy whose words are matched to what that model writes. Raises as `check_fits` does."""
        target = _Target(alphabet, rules) if rules else self._target_with(alphabet)
        if target == self._target:
            return self
        fitted = replace(self, _target=target)
        return fitted.with_character_lm(fitted._vocabulary(alphabet).character_lm)

    def with_character_lm(self, estimated: Spelling | None) -> "Scorer":
        """The weights of one that it replaces are kept."""
        if not estimated:
            return self
        if own := self.spelling:
            spelling = replace(own, letters=estimated.letters, prior=estimated.prior)
            return replace(self, trailer=replace(self.trailer, spelling=spelling))
        trailer = replace(self.trailer, spelling=estimated, unknown_word_penalty=0.0)
        return replace(self, trailer=trailer)

    def language(self, alphabet: Alphabet) -> decoder.Language:
        """For the beam search, after `for_model`. The vocabulary is indexed on first use."""
        if (target := self._target_with(alphabet)) not in self._languages:
            acceptor, variants, _ = self._vocabulary(alphabet)
            if not acceptor:
                note(f"{self.path} has no word list, so it is used with an open vocabulary.")
            try:
                self._languages[target] = decoder.Language(
                    self.model_bytes,
                    (acceptor.start, acceptor.states, acceptor.arcs) if acceptor else None,
                    decoder.Labels(alphabet.label_bytes, alphabet.space),
                    scores_characters(alphabet),
                    self.closed_vocabulary,
                    (self.spelling.letters, self.spelling.prior) if self.spelling else None,
                    list(variants.items()),
                )
            except ngram.FormatError as error:
                raise self._damaged(error) from None
        return self._languages[target]

    def check_fits(self, alphabet: Alphabet) -> None:
        """Raise InputError, with the cause, unless a model with this alphabet can use it."""
        self._vocabulary(alphabet)

    def words(self, alphabet: Alphabet) -> list[str] | None:
        """As the acoustic model spells them."""
        acceptor = self._vocabulary(alphabet).acceptor
        return acceptor.words(alphabet) if acceptor else None

    def stored_words(self, alphabet: Alphabet) -> list[str]:
        """As the language model spells them. `alphabet` is that of a package that records none."""
        if not self.stored_acceptor:
            return self.word_list or []
        words = self.stored_acceptor.words(self.trailer.alphabet or alphabet)
        if others := self.trailer.other_words:
            return [*filter(self.model.index, words), *others]
        return words

    def variants(self, word: str) -> list[str]:
        """The language model's words for one that the acoustic model of `for_model` writes."""
        found = self._target and self._vocabularies[self._target].variants.get(word)
        return found or [word]

    def knows(self, word: str, alphabet: Alphabet) -> bool:
        """Whether the word is in the vocabulary; for a character model, all its characters."""
        acceptor, variants, _ = self._vocabulary(alphabet)
        units = alphabet.split(word) if scores_characters(alphabet) else [word]
        return spellable(units, alphabet) == units and all(
            any(map(self.model.index, variants.get(unit, [unit])))
            and (not acceptor or acceptor.accepts(labels_of(unit, alphabet)))
            for unit in units
        )

    def has_seen(self, sentence: str) -> bool:
        """Whether this normalised sentence was a line of the scorer's text, as far as can be told.

        The answer is exact for the sentences that the file samples, which in a small scorer is all
        of them. For the others it is whether the model holds each of their longest n-grams, which
        misses those that were pruned.
        """
        stored = self.trailer.alphabet or (self._target and self._target.alphabet)
        by_character = self.bytes_mode or bool(stored and scores_characters(stored))
        typed = sentence.split()
        if by_character:
            joined = (" " if self.model.index(" ") else "").join(typed)
            typed = stored.split(joined) if stored else list(joined)
        units = self._likeliest_variants(typed)
        if (sampled := (self.all_sentences or self.trailer.sentences).holds(units)) is not None:
            return sampled
        # Any long text has all the character n-grams and word pairs of many a new sentence.
        is_telling = len(units) < max(self.order - 1, 2) or (self.order > 2 and not by_character)
        return is_telling and all(
            matched == min(place + 2, self.order)
            for place, (_, matched) in enumerate(self.model.score_sentence(units))
        )

    def count_leaked(self, sentences: Iterable[str]) -> int:
        """How many it `has_seen`; or 0, if all those are as short as digits or commands."""
        seen = list(filter(self.has_seen, sentences))
        is_telling = any(
            len(each.split()) >= _FEWEST_WORDS_IN_A_LEAK
            or len(each.encode()) >= _FEWEST_BYTES_IN_A_LEAK
            for each in seen
        )
        return len(seen) if is_telling else 0

    def match(self, words: list[str], alphabet: Alphabet, rules: TextRules | None) -> MatchedWords:
        """`match_words` for this language model's `words`, with a word on those that are lost."""
        if scores_characters(alphabet) and 2 * sum(
            len(alphabet.split(word)) > 1 for word in words
        ) > len(words):
            reason = "uses bytes mode" if alphabet.bytes_mode else "has no space in its alphabet"
            raise InputError(
                f"{self.path} is a model of words, but the acoustic model {reason} and needs a "
                f"model of characters. {_REBUILD}"
            )
        matched = match_words(words, alphabet, self._normaliser(alphabet, rules or TextRules()))
        if not matched.spellings:
            raise InputError(
                f"The model's alphabet spells none of the words in {self.path}, such as "
                f"{', '.join(repr(word[:40]) for word in words[:3])}. {_REBUILD}"
            )
        warn_of_unspellable(matched.lost, len(words), str(self.path))
        return matched

    def matched_character_lm(
        self, words: list[str], alphabet: Alphabet, rules: TextRules
    ) -> Spelling | None:
        """For a scorer whose words are respelt: what a build from its text would have given it."""
        if self.closed_vocabulary or scores_characters(alphabet):
            return None
        parts = self.model, words, alphabet, self._normaliser(alphabet, rules)
        try:
            if self.spelling and self.text_rules:
                return estimate_character_lm(*parts, self.spelling.order)
            is_bare = not self.stored_acceptor
            if is_bare and rules.normalize and is_of_little_text(self.model):
                return estimate_character_lm(*parts)
        except ngram.FormatError as error:
            raise self._damaged(error) from None
        return None

    def _damaged(self, error: ngram.FormatError) -> InputError:
        return InputError(f"{self.path}: {error}. Copy or build it again.")

    def _likeliest_variants(self, words: list[str]) -> list[str]:
        chosen: list[str] = []
        for word in words:
            before, variants = chosen[-self.order :], self.variants(word)
            if variants[1:]:
                scores = [self.model.score_sentence([*before, each])[-2] for each in variants]
                variants = [variants[scores.index(max(scores, key=lambda score: score[::-1]))]]
            chosen += variants
        return chosen

    def _target_with(self, alphabet: Alphabet) -> _Target:
        """Until a model's rules are known, they are taken to be the scorer's own."""
        rules = self._target.rules if self._target else self.text_rules
        return _Target(alphabet, rules or TextRules())

    def _normaliser(self, alphabet: Alphabet, rules: TextRules) -> Normaliser:
        """No replacement may run twice."""
        done = self.text_rules.replacements if self.text_rules else ()
        left = tuple(pair for pair in rules.replacements if pair not in done)
        return Normaliser(alphabet, replace(rules, replacements=left))

    def _vocabulary(self, alphabet: Alphabet) -> _Vocabulary:
        if (target := self._target_with(alphabet)) not in self._vocabularies:
            vocabulary = _Vocabulary(self.stored_acceptor, {})
            if self._needs_matching(*target):
                matched = self.match(words := self.stored_words(alphabet), *target)
                vocabulary = _Vocabulary(
                    Acceptor.of_words(matched.spellings, alphabet),
                    matched.variants,
                    self.matched_character_lm(words, *target) if matched.is_respelt else None,
                )
            self._vocabularies[target] = vocabulary
        return self._vocabularies[target]

    def _needs_matching(self, alphabet: Alphabet, rules: TextRules) -> bool:
        """Raises InputError where no matching would help."""
        if not self.stored_acceptor:
            return self.word_list is not None
        self._check_alphabet(self.stored_acceptor, alphabet)
        stored, own = self.trailer.alphabet or alphabet, self.text_rules
        if own and own.normalize != rules.normalize and scores_characters(alphabet):
            self._check_order_of_marks(self.stored_words(alphabet), rules)
        if stored != alphabet or self.trailer.other_words:
            return True
        if own == rules:
            return False
        # Of a scorer that records no rules, a sample is asked: listing every word is slow.
        words = self.stored_acceptor.words(alphabet, None if own else _SAMPLED_WORDS)
        return would_change(words, self._normaliser(alphabet, rules))

    def _check_alphabet(self, acceptor: Acceptor, alphabet: Alphabet) -> None:
        if self.bytes_mode != alphabet.bytes_mode:
            modes = ["an alphabet", "bytes mode"]
            raise InputError(
                f"{self.path} was built for {modes[self.bytes_mode]}, but the model uses "
                f"{modes[alphabet.bytes_mode]}. {_REBUILD}"
            )
        if (stored := self.trailer.alphabet) is None:
            self._check_spelling(acceptor, alphabet)
        elif not self.trailer.any_alphabet and _decomposed(stored) != _decomposed(alphabet):
            raise InputError(
                f"{self.path} was built for another alphabet: {_difference(stored, alphabet)}. "
                + _REBUILD
            )

    def _check_order_of_marks(self, characters: list[str], rules: TextRules) -> None:
        """A model of characters has that order in its n-grams, where it cannot be changed."""
        if not rules.normalize:
            if len(set(map(combining, "".join(characters))) - {0}) > 1:
                warn(
                    f"{self.path} was built from normalised text, and the model was not, so their "
                    f"marks may come in different orders. {_REBUILD}"
                )
        elif pair := unnormalised_pair(self.model, characters):
            raise InputError(
                f"{self.path} was built with --nonormalize_text, and spells {pair!a} where the "
                f"model writes {normalize('NFC', pair)!a}. {_REBUILD}"
            )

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


def _decomposed(alphabet: Alphabet) -> list[str]:
    return [normalize("NFD", label) for label in alphabet.labels]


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
