"""The decoders that the flags choose."""

import sys

import numpy as np
import pytest

from deepspeech_pt import InputError
from deepspeech_pt.scorer.scorer import Weights
from tests.decoding.cases import (
    TINY,
    best_text,
    decoder_for,
    mumble,
    pyctcdecode,
    scores_of,
)


def test_flags_reach_the_search(open_vocabulary):
    flags = {"lm_alpha": "0", "lm_beta": "-1", "unknown_word_penalty": "2", "beam_width": "7"}
    decoder = decoder_for(scorer_path=open_vocabulary, hot_words="cot:9,cup:1", **flags)
    assert (decoder.weights, decoder.beam_width) == (Weights(0, -1, 2), 7)
    assert best_text(decoder, mumble("the cat", "the cot")) == "the cot"
    frame = np.log([[0.05, 0.5, 0.15, 0.3]])
    assert list(scores_of(decoder_for(TINY, cutoff_top_n=2), frame)) == ["a", ""]
    assert list(scores_of(decoder_for(TINY, cutoff_prob=0.75), frame)) == ["a", ""]


@pytest.mark.parametrize("flag", ["scorer", "hot_words"])
def test_greedy_refuses_what_it_would_ignore(flag):
    with pytest.raises(InputError, match=f"greedy cannot use --{flag}"):
        decoder_for(decoder="greedy", **{flag: "word"})


@pytest.mark.parametrize("package", ["kenlm", "pyctcdecode"])
def test_a_missing_package_gets_the_command_that_installs_it(monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, "deepspeech_pt.decoding.pyctcdecode_backend", raising=False)
    with pytest.raises(InputError, match=f"package {package}.*kenlm.*--no-deps pyctcdecode"):
        pyctcdecode()
