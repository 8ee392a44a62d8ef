"""Scorer packages, KenLM binaries and ARPA files, each through to a beam search."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from deepspeech_pt import Alphabet, Decoder
from deepspeech_pt._native import ngram
from deepspeech_pt.scorer import reader
from deepspeech_pt.scorer.package import write_scorer
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.spelling import Spelling
from deepspeech_pt.scorer.trailer import SentenceSample, Trailer
from deepspeech_pt.scorer.vocabulary import MARKERS, Acceptor
from deepspeech_pt.text.rules import TextRules
from tests.fuzzing.formats import edited_arpa, edited_scorer, sometimes_compressed
from tests.fuzzing.parsers import Sample
from tests.support import ENGLISH, FIXTURES

_SENTENCES = ["one two three", "two three four five", "one two one two", "four", "three one two"]
_LARGEST_SAMPLE = 20_000
# Of each package: order, bits of quantisation, bits of pointer compression, bytes mode.
_LAYOUTS = [(2, 0, 0, False), (3, 2, 255, False), (4, 0, 255, False), (5, 3, 0, True)]


def packages(folder):
    files = [_write_package(folder / f"{n}.scorer", *layout) for n, layout in enumerate(_LAYOUTS)]
    found = sorted([*FIXTURES.rglob("*.scorer"), *FIXTURES.rglob("*.binary")])  # others' writers
    files += [file for file in found if file.stat().st_size <= _LARGEST_SAMPLE]
    return [
        Sample(folder / "lm.scorer", file.read_bytes(), edited_scorer, _reader_like(file))
        for file in files
    ]


def arpa_files(folder):
    read = partial(_use, _speech(Alphabet.from_file(ENGLISH)))
    texts = []
    for order in (2, 3, 5):
        pieces = []
        _estimate(order, ngram.Units.WORDS)[1].write_arpa(pieces.append)
        texts.append(b"".join(pieces))
    edited = sometimes_compressed(edited_arpa)
    return [Sample(folder / "lm.arpa", text, edited, read) for text in texts]


def _estimate(order, units):
    corpus = ngram.Corpus(units)
    corpus.add("".join(f"{sentence}\n" for sentence in _SENTENCES))
    vocabulary = [number for number, word in enumerate(corpus.words()) if word not in MARKERS]
    return corpus, ngram.KneserNey(corpus, [0] * order, vocabulary).estimate()


def _write_package(file, order, quantise_bits, pointer_bits, bytes_mode):
    alphabet = Alphabet.of_bytes() if bytes_mode else Alphabet.from_file(ENGLISH)
    corpus, table = _estimate(order, ngram.Units.CHARACTERS if bytes_mode else ngram.Units.WORDS)
    acceptor = Acceptor.of_words(set(table.words()) - MARKERS, alphabet)
    rules = TextRules(replacements=(("2", "two"),))
    trailer = Trailer(alphabet, order == 4, order == 2, 3.0, rules, SentenceSample.of(corpus, 0))
    if order == 3:
        trailer = replace(trailer, spelling=Spelling.estimate(_SENTENCES, alphabet, 3))
    trie = table.to_trie(quantise_bits, pointer_bits)
    write_scorer(Scorer(file, trie, ngram.Model(trie), trailer, acceptor, bytes_mode=bytes_mode))
    return file


def _reader_like(file):
    scorer = reader.open_scorer(file)
    english = Alphabet.from_file(ENGLISH)
    alphabet = Alphabet.of_bytes() if scorer.bytes_mode else scorer.alphabet or english
    return partial(_use, _speech(alphabet))


def _speech(alphabet):
    labels = alphabet.encode("".join(c for c in "one two thre four" if not alphabet.unknown(c)))
    scores = np.random.default_rng(0).normal(size=(len(labels), len(alphabet) + 1))
    scores[range(len(labels)), labels] += 6
    return alphabet, (scores - np.logaddexp.reduce(scores, 1, keepdims=True)).astype(np.float32)


def _use(speech, path):
    alphabet, log_probs = speech
    scorer = reader.open_scorer(path)
    with suppress(ngram.FormatError):
        scorer.model.verify()
    for sentence in _SENTENCES:
        scorer.has_seen(sentence)
    scorer.knows("two", alphabet)
    best = Decoder(alphabet, scorer, beam_width=16).decode(log_probs, n_best=3)[0]
    assert not np.isnan(best.score)
