"""The same scorer and interface, searched by pyctcdecode."""

import copy
import math
import re
import tempfile
import weakref
from pathlib import Path
from typing import Any, Self

import kenlm
import numpy as np
import pyctcdecode

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.checkpoints.exported import DEFAULT_BEAM_WIDTH
from deepspeech_pt.decoding.decoder import choose_weights, normalised_boosts, open_fitting
from deepspeech_pt.decoding.hypothesis import MARK
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.decoding.stream import DecoderStream, SerialDecoder
from deepspeech_pt.scorer.package import model_pieces
from deepspeech_pt.scorer.reader import verify
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules

_FORBIDDING_OFFSET = -1000.0  # log10; the nearest that pyctcdecode has to a closed vocabulary
_RESERVED_LABEL = re.compile(r"[<\[](unk|pad)[>\]]|▁.+", re.IGNORECASE)
_OWN_SEARCH_ONLY = ("cutoff_prob", "cutoff_top_n", "unknown_word_penalty")


class PyctcDecoder(SerialDecoder):
    """pyctcdecode cannot carry a search on, so each partial result decodes all frames again."""

    def __init__(
        self, alphabet: Alphabet, settings: DecoderSettings, text_rules: TextRules | None = None
    ) -> None:
        if alphabet.bytes_mode or alphabet.space is None or "▁" in alphabet.labels:
            raise InputError(
                "--decoder pyctcdecode needs an alphabet of letters with a space label. "
                "Use --decoder beam for this model."
            )
        for label in filter(_RESERVED_LABEL.fullmatch, alphabet.long_labels):
            raise InputError(
                f"--decoder pyctcdecode gives the label {label} a meaning of its own. Use "
                "--decoder beam for this model."
            )
        for name in _OWN_SEARCH_ONLY:
            if getattr(settings, name) != getattr(DecoderSettings(), name):
                warn(f"--{name} has no effect with --decoder pyctcdecode.")
        self.alphabet = alphabet
        self.scorer = open_fitting(settings.scorer, alphabet, text_rules)
        if self.scorer and self.scorer.stored_acceptor and self.scorer.spelling:
            warn(f"--decoder pyctcdecode cannot use the character LM of {self.scorer.path}.")
        self._options = _search_options(settings, alphabet, text_rules)
        self._decoder = pyctcdecode.BeamSearchDecoderCTC(
            pyctcdecode.Alphabet.build_alphabet([*alphabet.labels, ""]),
            _language_model(self.scorer, alphabet, settings) if self.scorer else None,
        )
        weakref.finalize(self, self._decoder.cleanup)  # it keeps models in a class attribute

    def stream(self) -> DecoderStream:
        return DecoderStream(_BufferedSearch(self), self.alphabet)

    def _search(self, frames: Floats, count: int) -> list[tuple[bytes, float]]:
        probs = np.exp(frames - frames.max(axis=1, keepdims=True))
        probs /= probs.sum(axis=1, keepdims=True)
        beams = self._decoder.decode_beams(frames, prune_history=count == 1, **self._options)
        return [
            (_marks(words, probs, self.alphabet), float(score))
            for _, _, words, _, score in beams[:count]
        ]


class _BufferedSearch:
    def __init__(self, decoder: PyctcDecoder) -> None:
        self._decoder = decoder
        self._chunks: tuple[Floats, ...] = ()

    def feed(self, frames: Floats, /) -> None:
        if len(frames):
            self._chunks += (frames.copy(),)

    def take_settled(self) -> bytes:
        return b""

    def best(self, count: int, /) -> list[tuple[bytes, float]]:
        if not self._chunks:
            return [(b"", 0.0)]
        return self._decoder._search(np.concatenate(self._chunks), count)

    def copy(self) -> Self:
        return copy.copy(self)


class _LanguageModel(pyctcdecode.LanguageModel):  # type: ignore[misc]
    def score(self, prev_state: Any, word: str, is_last_word: bool = False) -> Any:
        """Scores no </s>, as our search does, so that a scorer's weights suit both.

        pyctcdecode also asks about an empty last word, which would count as an unknown one.
        """
        return super().score(prev_state, word) if word else (0.0, prev_state)


class _MatchedKenlm:
    """A kenlm.Model that is asked in the acoustic model's spelling, as native WordLm is."""

    def __init__(self, scorer: Scorer) -> None:
        self._model, self._variants = _open_in_kenlm(scorer), scorer.variants
        self.order, self.BeginSentenceWrite = self._model.order, self._model.BeginSentenceWrite

    def __contains__(self, word: str) -> bool:
        return any(each in self._model for each in self._variants(word))

    def BaseScore(self, before: Any, word: str, after: Any) -> float:
        words = [each for each in self._variants(word) if each in self._model] or [word]
        scores: list[float] = [self._model.BaseScore(before, each, after) for each in words]
        if len(words) == 1:
            return scores[0]
        self._model.BaseScore(before, words[scores.index(best := max(scores))], after)
        return best + math.log10(sum(10 ** (score - best) for score in scores))


def _search_options(
    settings: DecoderSettings, alphabet: Alphabet, text_rules: TextRules | None
) -> dict[str, Any]:
    options: dict[str, Any] = {"beam_width": settings.beam_width or DEFAULT_BEAM_WIDTH}
    if settings.beam_margin:
        options["beam_prune_logp"] = -settings.beam_margin
    if boosts := normalised_boosts(settings.boosts(), alphabet, text_rules):
        if len(set(boosts.values())) > 1:
            raise InputError(
                "--decoder pyctcdecode gives all --hot_words one boost. Make them equal, "
                "or use --decoder beam."
            )
        options |= {"hotwords": list(boosts), "hotword_weight": next(iter(boosts.values()))}
    return options


def _language_model(
    scorer: Scorer, alphabet: Alphabet, settings: DecoderSettings
) -> _LanguageModel:
    weights = choose_weights(scorer, settings.lm_alpha, settings.lm_beta, None)
    closing = {"unk_score_offset": _FORBIDDING_OFFSET} if scorer.closed_vocabulary else {}
    return _LanguageModel(
        _MatchedKenlm(scorer), scorer.words(alphabet), weights.alpha, weights.beta, **closing
    )


def _marks(words: list[tuple[str, tuple[int, int]]], probs: Floats, alphabet: Alphabet) -> bytes:
    """pyctcdecode times only words, so each word's letters are spread evenly over its frames."""
    marks: list[tuple[Any, ...]] = []
    for word, (start, end) in words:
        labels = alphabet.encode(word)
        edges = np.linspace(start, end, len(labels) + 1).astype(int)
        peaks = probs[start:end, labels].max(axis=0)
        marks += [*zip(labels, edges, edges[1:], peaks, strict=False)]
        marks.append((alphabet.space, end, end, 1))
    return np.array(marks, MARK).tobytes()


def _open_in_kenlm(scorer: Scorer) -> Any:
    """kenlm trusts any file, so it gets a copy of what has been checked, entry by entry."""
    verify(scorer)
    config = kenlm.Config()
    config.show_progress, config.load_method = False, kenlm.LoadMethod.READ
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        with (binary := Path(folder) / "lm.binary").open("wb") as file:
            file.writelines(model_pieces(scorer))
        return kenlm.Model(str(binary), config)
