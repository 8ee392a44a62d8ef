from dataclasses import astuple

import numpy as np
import pytest

from deepspeech_pt import Alphabet, InputError
from tests.decoding.cases import (
    BYTES,
    TINY,
    best_text,
    decoder_for,
    mumble,
    pyctcdecode,
    scores_of,
    silence,
    speak,
    write_random_arpa,
)
from tests.support import KENLM


@pytest.mark.parametrize("vocabulary", ["open_vocabulary", "closed_vocabulary"])
@pytest.mark.parametrize("ending", ["", " "])
def test_pyctcdecode_gives_our_text_score_and_times(request, vocabulary, ending):
    flags = {"scorer": request.getfixturevalue(vocabulary), "lm_alpha": 1.2, "lm_beta": 0.4}
    heard = mumble("the cat sat on the cat" + ending, "the cat sat on the mat" + ending)
    ours, theirs = (make(**flags).decode(heard)[0] for make in (decoder_for, pyctcdecode))
    assert theirs.text == ours.text == "the cat sat on the mat"
    assert theirs.score == pytest.approx(ours.score, abs=0.01)
    for their_word, word in zip(theirs.words, ours.words, strict=True):
        assert astuple(their_word) == pytest.approx(astuple(word), abs=1e-3)
    assert "".join(token.text for token in theirs.tokens) == theirs.text


def test_pyctcdecode_takes_an_arpa_file(tmp_path):
    log_prob = write_random_arpa(tmp_path / "lm.arpa", ["a", "ab"], seed=0)
    decoder = pyctcdecode(TINY, scorer=tmp_path / "lm.arpa", lm_alpha=1, lm_beta=0)
    best = decoder.decode(speak("ab a", TINY, certainty=0.99999))[0]
    assert (best.text, best.score) == ("ab a", pytest.approx(log_prob(["ab", "a"]), abs=1e-3))


@pytest.mark.parametrize("name", ["digits.scorer", "digits.probing.binary"])
def test_pyctcdecode_takes_deepspeechs_files(name):
    decoder = pyctcdecode(scorer=KENLM / name)
    assert best_text(decoder, mumble("sevan", "seven")) == "seven"


def test_pyctcdecode_keeps_a_vocabulary_open_or_closed(open_vocabulary, closed_vocabulary):
    heard = mumble("the cot", "the cat", share=0.99)
    assert best_text(pyctcdecode(scorer=open_vocabulary), speak("the cot")) == "the cot"
    assert best_text(pyctcdecode(scorer=closed_vocabulary, lm_alpha=0.01), heard) == "the cat"


def test_pyctcdecode_gives_n_best_hot_words_batches_and_streams():
    heard = mumble("the cat", "the cot")
    assert list(scores_of(pyctcdecode(), heard, 2)) == ["the cat", "the cot"]
    decoder = pyctcdecode(hot_words="Cot:5")
    batch = decoder.decode_batch([heard, silence(0), silence(9)])
    assert [found[0].text for found in batch] == ["the cot", "", ""]
    stream = decoder.stream()
    stream.feed(heard[:6])
    assert stream.partial()[0].text == "the"
    stream.feed(heard[6:])
    assert stream.finish() == batch[0]


def test_pyctcdecode_names_what_it_cannot_do():
    for alphabet in (BYTES, Alphabet(("a", "b"))):
        with pytest.raises(InputError, match="Use --decoder beam"):
            pyctcdecode(alphabet)
    with pytest.raises(InputError, match="one boost"):
        pyctcdecode(hot_words="cat:1,cot:2")
    with pytest.raises(InputError, match="NaN"):
        pyctcdecode().decode(silence(2) * np.nan)


def test_pyctcdecode_warns_of_flags_that_it_ignores(capsys):
    pyctcdecode(cutoff_top_n=5)
    assert "--cutoff_top_n has no effect" in capsys.readouterr().err
