"""CTC prefix beam search, with or without a scorer and hot words."""

import copy
import math
import os
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from deepspeech_pt._native import decoder as native
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.checkpoints.exported import DEFAULT_BEAM_WIDTH
from deepspeech_pt.decoding.hypothesis import Hypothesis, SettledText
from deepspeech_pt.decoding.settings import DEFAULT_CUTOFF_TOP_N
from deepspeech_pt.decoding.stream import (
    DecoderStream,
    as_count,
    as_frames,
    as_number,
    refusing_bad_frames,
)
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.scorer.scorer import Scorer, Weights
from deepspeech_pt.scorer.settings import LARGEST_WEIGHT
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules

DEFAULT_UNKNOWN_WORD_PENALTY = 3.0
_SMALLEST = 1e-9  # for values that must be above zero
_LARGEST_BOOST = 1e9
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "KHMER", "LAO", "MYANMAR", "THAI", "TIBETAN")

ScorerSource = str | os.PathLike[str] | Scorer | None


class Decoder:
    """Turns log-probabilities, [frames, labels + 1] with the blank last, into text.

    A hypothesis scores ln P_ctc + alpha ln P_lm + beta * words. Weights left as None are the
    scorer's. A decoder never changes, so threads and streams can share one. docs/decoding.md
    describes each argument.
    """

    def __init__(
        self,
        alphabet: Alphabet,
        scorer: ScorerSource = None,
        beam_width: int = DEFAULT_BEAM_WIDTH,
        alpha: float | None = None,
        beta: float | None = None,
        *,
        unknown_word_penalty: float | None = None,
        beam_margin: float | None = None,
        cutoff_prob: float = 1.0,
        cutoff_top_n: int = DEFAULT_CUTOFF_TOP_N,
        hot_words: Mapping[str, float] | None = None,
        text_rules: TextRules | None = None,
    ) -> None:
        if not isinstance(alphabet, Alphabet):
            raise InputError("alphabet must be an Alphabet, such as Alphabet.from_file(path).")
        self._alphabet = alphabet
        self._scorer = open_fitting(scorer, alphabet, text_rules)
        self._beam_width = as_count("beam_width", beam_width)
        self._weights = choose_weights(self._scorer, alpha, beta, unknown_word_penalty)
        boosts = normalised_boosts(hot_words, alphabet, text_rules) if hot_words else {}
        if beam_margin is None:
            # Only a whole word's score or a boost brings a hypothesis back from far behind. A
            # character LM scores each label as it comes.
            by_word = not self._scorer.spelling if self._scorer else bool(boosts)
            breadth = math.log(self._beam_width)
            beam_margin = 6 + breadth / 2 if by_word else 3.5 + breadth / 3
            if self._scorer:  # a heavier language model overturns larger leads
                beam_margin *= max((1 + self._weights.alpha) / 2, 1)
        self._pruning = (
            self._beam_width,
            as_number("beam_margin", beam_margin, _SMALLEST),
            as_number("cutoff_prob", cutoff_prob, _SMALLEST, 1),
            as_count("cutoff_top_n", cutoff_top_n),
        )
        self._start_with(boosts)

    @property
    def alphabet(self) -> Alphabet:
        return self._alphabet

    @property
    def scorer(self) -> Scorer | None:
        return self._scorer

    @property
    def beam_width(self) -> int:
        return self._beam_width

    @property
    def weights(self) -> Weights:
        return self._weights

    def decode(self, log_probs: ArrayLike, n_best: int = 1) -> list[Hypothesis]:
        """At least one hypothesis and at most `n_best`, with distinct texts, best first."""
        return self.decode_batch([log_probs], n_best, threads=1)[0]

    def decode_batch(
        self, batch: Iterable[ArrayLike], n_best: int = 1, *, threads: int | None = None
    ) -> list[list[Hypothesis]]:
        """`decode` for each item, on every available core unless `threads` says otherwise."""
        items = [as_frames(log_probs, self._alphabet) for log_probs in batch]
        count = as_count("n_best", n_best)
        threads = core_count() if threads is None else as_count("threads", threads)
        with refusing_bad_frames():
            results = native.search_batch(self._fresh_search, items, count, threads)
        empty = SettledText(self._alphabet)
        return [empty.hypotheses(endings) for endings in results]

    def stream(self) -> DecoderStream:
        return DecoderStream(self._fresh_search.copy(), self._alphabet)

    def _favouring(self, boosts: dict[str, float]) -> "Decoder":
        """A decoder like this one, with these normalised hot words too."""
        other = copy.copy(self)
        other._start_with(self._boosts | boosts)
        return other

    def _start_with(self, boosts: dict[str, float]) -> None:
        self._boosts = boosts
        self._fresh_search = native.BeamSearch(self._text_model(boosts), *self._pruning)

    def _text_model(self, boosts: Mapping[str, float], scale: float = 1) -> native.TextModel:
        """`scale` multiplies the scorer's part, and not the boosts."""
        return native.TextModel(
            native.Labels(self._alphabet.label_bytes, self._alphabet.space),
            self._scorer.language(self._alphabet) if self._scorer and scale else None,
            scale * self._weights.alpha,
            scale * self._weights.beta,
            self._weights.unknown_word_penalty,
            [(_spell_phrase(phrase, self._alphabet), boost) for phrase, boost in boosts.items()],
            self._weights.letter_bonus,
            self._weights.letter_prior,
        )


def open_fitting(
    source: ScorerSource, alphabet: Alphabet, rules: TextRules | None
) -> Scorer | None:
    if source is None:
        return None
    if not isinstance(source, str | os.PathLike | Scorer):
        raise InputError(f"scorer must be the path of a language model, or None, not {source!r}.")
    scorer = source if isinstance(source, Scorer) else open_scorer(Path(source))
    return scorer.for_model(alphabet, rules)


def choose_weights(
    scorer: Scorer | None, alpha: float | None, beta: float | None, penalty: float | None
) -> Weights:
    """Each weight as given, or else as the scorer records it."""
    if alpha is None:
        alpha = scorer.alpha if scorer else 0
    if beta is None:
        beta = scorer.beta if scorer else 0
    if penalty is None:
        recorded = scorer.unknown_word_penalty if scorer else None
        penalty = DEFAULT_UNKNOWN_WORD_PENALTY if recorded is None else recorded
    spelling = scorer.spelling if scorer else None
    return Weights(
        as_number("alpha", alpha, 0, LARGEST_WEIGHT),
        as_number("beta", beta, -LARGEST_WEIGHT, LARGEST_WEIGHT),
        as_number("unknown_word_penalty", penalty, 0, LARGEST_WEIGHT),
        *((spelling.letter_bonus, spelling.letter_prior) if spelling else ()),
    )


def normalised_boosts(
    hot_words: Mapping[str, float], alphabet: Alphabet, rules: TextRules | None
) -> dict[str, float]:
    """Of phrases that normalise alike, the last one's boost holds."""
    if not isinstance(hot_words, Mapping):
        raise InputError("hot_words must map each phrase to its boost, as in {'paris': 7.5}.")
    normalise = Normaliser(alphabet, rules)
    boosts: dict[str, float] = {}
    for given, boost in hot_words.items():
        phrase = normalise(given).strip() if isinstance(given, str) else ""
        if not phrase:
            raise InputError(f"The hot word {given!r} has no letters. Remove it.")
        try:
            alphabet.encode(phrase)
        except InputError as error:
            raise InputError(
                f"The model cannot write the hot word {given!r}. {error} Spell it as it is spoken."
            ) from None
        name = f"The boost of {given!r}"
        number = as_number(name, boost, -_LARGEST_BOOST, _LARGEST_BOOST)
        boosts |= dict.fromkeys(normalise.spellings(phrase), number)
    return boosts


def is_unspaced(character: str) -> bool:
    """Whether its script runs words together."""
    return unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def _spell_phrase(phrase: str, alphabet: Alphabet) -> list[int]:
    """Its labels, with a space at each end that must meet a word boundary."""

    def boundary(character: str) -> list[int]:
        return [] if alphabet.space is None or is_unspaced(character) else [alphabet.space]

    return [*boundary(phrase[0]), *alphabet.encode(phrase), *boundary(phrase[-1])]
