"""Our files in KenLM and DeepSpeech, and theirs here."""

import kenlm
import numpy as np
import pytest

from deepspeech_pt import Alphabet
from deepspeech_pt.scorer.package import write_weights
from deepspeech_pt.scorer.reader import open_verified
from deepspeech_pt.scorer.scorer import Weights
from tests.scorer.support import (
    DECODE,
    build,
    in_deepspeech,
    misheard,
    random_sentences,
)
from tests.support import ENGLISH, KENLM

TEXT = random_sentences(3000, words=1000)
QUERIES = [
    *TEXT[:100],
    *(" ".join([*line.split()[::-1], "unseen", line]) for line in TEXT[100:200]),
]


def kenlm_scores(path, sentences):
    """[words, 2]: each word's log10 probability, and the order of the n-gram that gave it."""
    model = kenlm.Model(str(path))
    return np.array([score[:2] for line in sentences for score in model.full_scores(line)])


def our_scores(path, sentences):
    model = open_verified(path).model
    return np.array([score for line in sentences for score in model.score_sentence(line.split())])


@pytest.mark.parametrize(("order", "prune"), [(2, "0"), (3, "0"), (5, "0|0|1"), (6, "0|1")])
@pytest.mark.parametrize(("q_bits", "a_bits"), [(0, 0), (0, 255), (8, 0), (8, 255), (16, 3)])
def test_kenlm_scores_our_binary_as_it_does_our_arpa(tmp_path, order, prune, q_bits, a_bits):
    scorer = build(
        *(tmp_path, "\n".join(TEXT), "--arpa_order", order, "--arpa_prune", prune),
        *("--binary_q_bits", q_bits, "--binary_a_bits", a_bits, "--output_dir", tmp_path),
    )
    expected = kenlm_scores(tmp_path / "lm.arpa", QUERIES)
    for binary in (scorer, tmp_path / "lm.binary"):
        found = kenlm_scores(binary, QUERIES)
        np.testing.assert_allclose(found, expected, rtol=0, atol=0.03 if q_bits == 8 else 0)
    np.testing.assert_allclose(our_scores(scorer, QUERIES), found, rtol=0, atol=1e-5)
    np.testing.assert_allclose(our_scores(tmp_path / "lm.arpa", QUERIES), expected, atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        *("bytes.scorer", "digits.scorer", "order5_pruned.scorer", "digits.probing.binary"),
        *("order3.trie.binary", "order3.with_words.binary", "order5_pruned.a255q8.binary"),
        "digits.arpa",
    ],
)
def test_reference_models_score_as_in_kenlm(name):
    lines = (KENLM / "corpus.txt").read_text().splitlines()
    lines += [" ".join(line.split()[::-1]) for line in lines] + ["one", "six two", "早 上 好"]
    expected = kenlm_scores(KENLM / name, lines)
    np.testing.assert_allclose(our_scores(KENLM / name, lines), expected, rtol=0, atol=1e-5)


def test_reference_scorers_spell_their_words():
    english = Alphabet.from_file(ENGLISH)
    digits = open_verified(KENLM / "digits.scorer")
    assert sorted(digits.words(english)) == sorted((KENLM / "digits.txt").read_text().split())
    assert digits.closed_vocabulary and digits.alphabet is None
    words = set((KENLM / "corpus.txt").read_text().split())
    assert set(open_verified(KENLM / "order5_pruned.scorer").words(english)) == words
    assert set(open_verified(KENLM / "order3.with_words.binary").words(english)) == words
    characters = open_verified(KENLM / "bytes.scorer").words(Alphabet.of_bytes())
    assert {len(character) for character in characters} == {1}


def test_an_exact_trie_is_the_one_that_build_binary_writes(tmp_path):
    ours = open_verified(KENLM / "order3.arpa.gz").model_bytes
    assert bytes(ours) == (KENLM / "order3.trie.binary").read_bytes()


def test_quantising_loses_no_more_than_build_binary(tmp_path):
    lines = (KENLM / "corpus.txt").read_text().splitlines()
    ours = build(tmp_path, KENLM / "corpus.txt", "--arpa_prune", "0|0|1")
    exact = kenlm_scores(tmp_path / "lm.arpa", lines)
    our_error = np.square(kenlm_scores(ours, lines) - exact).mean()
    assert (
        our_error <= np.square(kenlm_scores(KENLM / "order5_pruned.scorer", lines) - exact).mean()
    )


@pytest.mark.parametrize(
    ("alphabet", "text", "heard", "said"),
    [
        (ENGLISH, "open the door\nthe deer ran\n", "open the deer", "open the door"),
        (None, "добрый вечер\nдоброе утро\n", "доброй вечер", "добрый вечер"),
        (None, "早上好\n晚上见\n", "早上见", "早上好"),
    ],
    ids=["alphabet", "bytes", "bytes without spaces"],
)
def test_deepspeech_decodes_with_our_scorer(tmp_path, alphabet, text, heard, said):
    flags = ["--spelling_order", 4] if alphabet else ["--bytes_output_mode"]
    scorer = build(tmp_path, text * 3, *flags, alphabet=alphabet)
    write_weights(scorer, Weights(0.5, 2.25, 4))
    probs = misheard(Alphabet.from_file(alphabet) if alphabet else Alphabet.of_bytes(), heard, said)
    result = in_deepspeech(DECODE, alphabet=alphabet, scorer=scorer, probs=probs)
    assert result == [heard, said, 0.5, 2.25]


def test_our_vocabulary_is_as_small_as_openfsts(tmp_path):
    ours = open_verified(build(tmp_path, KENLM / "corpus.txt"))
    theirs = open_verified(KENLM / "order5_pruned.scorer")
    for part in ("states", "arcs"):
        assert len(getattr(ours.stored_acceptor, part)) == len(
            getattr(theirs.stored_acceptor, part)
        )
