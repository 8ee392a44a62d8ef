"""CTC prefix beam search, with or without a scorer."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from deepspeech_pt._native import decoder as native
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.checkpoints.exported import DEFAULT_BEAM_WIDTH
from deepspeech_pt.decoding import language
from deepspeech_pt.decoding.arguments import as_count, as_frames, as_number, refusing_bad_frames
from deepspeech_pt.decoding.hot_words import normalised_boosts, spell_phrase
from deepspeech_pt.decoding.hypothesis import Hypothesis
from deepspeech_pt.decoding.settings import DEFAULT_CUTOFF_TOP_N
from deepspeech_pt.decoding.stream import DecoderStream
from deepspeech_pt.decoding.transcript import Transcript
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules

if TYPE_CHECKING:
    from deepspeech_pt.scorer.reader import Scorer

_SMALLEST = 1e-9  # for values that must be above zero


class Decoder:
    """Turns log-probabilities, [frames, labels + 1] with the blank last, into text.

    A hypothesis scores ln P_ctc + alpha ln P_lm + beta * words. Weights left as None are the
    scorer's. A decoder never changes, so threads and streams can share one. docs/decoding.md
    describes each argument.
    """

    def __init__(
        self,
        alphabet: Alphabet,
        scorer: language.ScorerSource = None,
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
        self._scorer = language.open_fitting(scorer, alphabet)
        self._beam_width = as_count("beam_width", beam_width)
        self._weights = language.choose_weights(self._scorer, alpha, beta, unknown_word_penalty)
        boosts = normalised_boosts(hot_words, alphabet, text_rules) if hot_words else {}
        if beam_margin is None:
            beam_margin = _default_margin(self._beam_width)
        self._fresh_search = native.BeamSearch(
            self._text_model(boosts),
            self._beam_width,
            as_number("beam_margin", beam_margin, _SMALLEST),
            as_number("cutoff_prob", cutoff_prob, _SMALLEST, 1),
            as_count("cutoff_top_n", cutoff_top_n),
        )

    @property
    def alphabet(self) -> Alphabet:
        return self._alphabet

    @property
    def scorer(self) -> "Scorer | None":
        return self._scorer

    @property
    def beam_width(self) -> int:
        return self._beam_width

    @property
    def weights(self) -> language.Weights:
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
        empty = Transcript(self._alphabet)
        return [empty.hypotheses(endings) for endings in results]

    def stream(self) -> DecoderStream:
        return DecoderStream(self._fresh_search.copy(), self._alphabet)

    def _text_model(self, boosts: Mapping[str, float]) -> native.TextModel:
        return native.TextModel(
            language.native_labels(self._alphabet),
            language.native_language(self._scorer, self._alphabet) if self._scorer else None,
            self._weights.alpha,
            self._weights.beta,
            self._weights.unknown_word_penalty,
            [(spell_phrase(phrase, self._alphabet), boost) for phrase, boost in boosts.items()],
        )


def _default_margin(beam_width: int) -> float:
    return 5 + math.log(beam_width)
