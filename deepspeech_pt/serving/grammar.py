"""Vosk's `phrase_list`: any sequence of the listed words, with the listed orders favoured.

As in Vosk, the phrases are the text of a bigram model. With `[unk]` among them other speech comes
out as `[unk]`; without it, as the nearest listed words. The usual beam search does the decoding.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from deepspeech_pt._native import decoder as native
from deepspeech_pt._native import ngram
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.vocabulary import MARKERS
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.normaliser import Normaliser

UNKNOWN = "[unk]"

_LONGEST_WORD = 200  # characters
# Chosen on the dev sets of FSDD, AN4 and Czech.
_ALPHA, _BETA, _UNKNOWN_WORD_PENALTY = 0.5, 0.5, 2.0
_BEAM_WIDTH = 100


class WordGrammar:
    """In a script without spaces, its units are characters rather than words."""

    def __init__(self, phrases: Sequence[str], model: ModelDescription) -> None:
        self._alphabet = alphabet = model.alphabet
        self.takes_unknown = any(UNKNOWN in phrase for phrase in phrases)
        normalise = Normaliser(alphabet, model.text_rules)
        lines = [normalise(part).split() for phrase in phrases for part in phrase.split(UNKNOWN)]
        words = dict.fromkeys(chain(*lines))
        self.left_out = [word for word in words if not _is_writable(word, alphabet)]
        if not (kept := words.keys() - self.left_out):
            raise InputError("The model can write no word of the phrase_list. Spell them out.")
        is_wide = all(unicodedata.east_asian_width(word[0]) == "W" for word in kept)
        self._by_character = alphabet.space is None or (alphabet.bytes_mode and is_wide)
        lines = [[unit for w in line if w in kept for unit in self._split(w)] for line in lines]
        self._units = set(chain(*lines))
        self.decoder = Decoder(
            alphabet,
            self._scorer(lines),
            _BEAM_WIDTH,
            _ALPHA,
            _BETA,
            unknown_word_penalty=_UNKNOWN_WORD_PENALTY,
        )

    def masked(self, word: str) -> str:
        """A word of the decoder's, which spells out what is not listed."""
        runs = groupby(self._split(word), self._units.__contains__)
        return " ".join("".join(units) if is_listed else UNKNOWN for is_listed, units in runs)

    def _split(self, word: str) -> list[str]:
        return self._alphabet.split(word) if self._by_character else [word]

    def _scorer(self, lines: list[list[str]]) -> Scorer:
        corpus, alphabet = ngram.Corpus(ngram.Units.WORDS), self._alphabet
        corpus.add("".join(f"{' '.join(line)}\n" for line in lines if line))
        vocabulary = [number for number, unit in enumerate(corpus.words()) if unit not in MARKERS]
        trie = ngram.KneserNey(corpus, [0, 0], vocabulary).estimate().to_trie(0, 0)
        ending = "" if self._by_character else " "
        spellings = [alphabet.encode(unit + ending) for unit in self._units]
        labels = np.concatenate(spellings, dtype=np.int32)
        language = native.Language(
            trie,
            ngram.build_acceptor(labels, list(map(len, spellings))),
            native.Labels(alphabet.label_bytes, alphabet.space),
            self._by_character,
            not self.takes_unknown,
        )
        return _ListScorer(Path("phrase_list"), trie, ngram.Model(trie), ready=language)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ListScorer(Scorer):
    """In bytes mode a scorer's units are always characters, and a list's are mostly words."""

    ready: native.Language

    def language(self, alphabet: Alphabet) -> native.Language:
        return self.ready


def _is_writable(word: str, alphabet: Alphabet) -> bool:
    return len(word) <= _LONGEST_WORD and word not in MARKERS and not alphabet.unknown(word)
