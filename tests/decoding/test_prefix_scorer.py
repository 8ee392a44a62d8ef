from itertools import groupby, product

import numpy as np
import pytest

from deepspeech_pt._native import decoder as native
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.text.alphabet import Alphabet
from tests.decoding.support import frames_spelling
from tests.support import ENGLISH, KENLM


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_the_sums_over_every_alignment(seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(3), 6)
    texts = {}
    for path in product(range(3), repeat=6):
        text = tuple(label for label, _ in groupby(path) if label != 2)
        texts[text] = texts.get(text, 0) + probabilities[range(6), path].prod()
    model = Decoder(Alphabet(("a", "b")))._text_model({})
    scorer = native.PrefixScorer(model, np.log(probabilities, dtype=np.float32))
    for labels in (each for size in range(8) for each in product(range(2), repeat=size)):
        begun = sum(p for text, p in texts.items() if text[: len(labels)] == labels)
        assert np.exp(scorer.score(labels, False)[0]) == pytest.approx(begun, rel=1e-4)
        assert np.exp(scorer.score(labels, True)[0]) == pytest.approx(texts.get(labels, 0), 1e-4)
    with pytest.raises(ValueError, match="No such label"):
        scorer.score([2], False)


@pytest.mark.parametrize("scorer", [None, "order5_pruned.scorer", "order3.arpa.gz"])
def test_a_whole_text_scores_as_in_the_beam_search(scorer):
    alphabet, text = Alphabet.from_file(ENGLISH), "the model is trained"
    decoder = Decoder(alphabet, scorer and KENLM / scorer, hot_words={"model is": 3})
    frames = frames_spelling(text, alphabet, 3 * len(text), doubt=1e-6)
    (best,) = decoder.decode(frames)
    judge = native.PrefixScorer(decoder._text_model(decoder._boosts), frames)
    ctc, by_text, last_frame = judge.score(alphabet.encode(text), True)
    assert (best.text, best.tokens[-1].frame) == (text, last_frame)
    assert ctc + by_text == pytest.approx(best.score, abs=1e-3)
