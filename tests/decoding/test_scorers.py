"""The search with a language model."""

import math

import kenlm
import numpy as np
import pytest

from deepspeech_pt import Alphabet, Decoder, InputError
from deepspeech_pt.decoding.decoder import DEFAULT_UNKNOWN_WORD_PENALTY
from deepspeech_pt.scorer.reader import open_scorer
from tests.decoding.cases import (
    BYTES,
    LETTERS,
    TINY,
    best_text,
    build_scorer,
    exhaustive_search,
    frames_of,
    mumble,
    noise,
    normalised,
    package,
    scores_of,
    silence,
    speak,
    write_random_arpa,
)
from tests.support import KENLM

WORDS = ["a", "b", "ab", "ba", "aab", "bb"]


def text_score(log_prob, known, alpha, beta, penalty, split=str.split):
    """The formula of docs/decoding.md. A penalty of None closes the vocabulary."""

    def score(text):
        units = split(text)
        unknown = [unit for unit in units if unit not in known]
        if unknown and penalty is None:
            return -math.inf
        spelling = sum(max(0, penalty * (len(u) + 1) - math.log(len(known) + 3)) for u in unknown)
        return alpha * (log_prob(units) - spelling) + beta * len(units)

    return score


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("order", [2, 3, 4])
def test_every_text_and_score_equals_exhaustive_search(tmp_path, order, closed):
    for seed in range(6):
        log_prob = write_random_arpa(tmp_path / "lm.arpa", WORDS, seed, order)
        scorer = package(tmp_path / "lm.arpa", TINY) if closed else tmp_path / "lm.arpa"
        alpha, beta, penalty = np.random.default_rng(seed).uniform([0, -2, 0], [2, 3, 4])
        decoder = Decoder(TINY, scorer, 2000, alpha, beta, unknown_word_penalty=penalty)
        log_probs = noise(seed, 1 + seed, TINY)
        score = text_score(log_prob, WORDS, alpha, beta, None if closed else penalty)
        expected = dict(exhaustive_search(log_probs, TINY, score))
        assert scores_of(decoder, log_probs) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("closed", [False, True])
def test_the_defaults_find_the_best_of_more_prefixes_than_fit(tmp_path, closed):
    for seed in range(6):
        log_prob = write_random_arpa(tmp_path / "lm.arpa", WORDS, seed)
        scorer = package(tmp_path / "lm.arpa", TINY) if closed else tmp_path / "lm.arpa"
        penalty = None if closed else DEFAULT_UNKNOWN_WORD_PENALTY
        log_probs = noise(seed, 9, TINY, spread=0.3 + seed)
        score = text_score(log_prob, WORDS, 0.93, 1.18, penalty)
        text, expected = exhaustive_search(log_probs, TINY, score)[0]
        best = Decoder(TINY, scorer).decode(log_probs)[0]
        assert (best.text, best.score) == (text, pytest.approx(expected, abs=1e-2))


@pytest.mark.parametrize("alphabet", [BYTES, Alphabet(("a", "é"))], ids=["bytes", "no space"])
def test_a_character_model_equals_exhaustive_search(tmp_path, alphabet):
    classes = [*alphabet.encode("aé"), alphabet.blank]
    for seed in range(5):
        log_prob = write_random_arpa(tmp_path / "lm.arpa", ["a", "é"], seed)
        decoder = Decoder(alphabet, package(tmp_path / "lm.arpa", alphabet), alpha=0.5, beta=2)
        logits = np.full((7, len(alphabet) + 1), -80.0)
        logits[:, classes] = np.random.default_rng(seed).normal(0, 1, (7, len(classes)))
        logits[-1, alphabet.encode("é")[:-1]] = -80
        log_probs = normalised(logits)
        score = text_score(log_prob, ["a", "é"], 0.5, 2, None, split=list)
        expected = dict(exhaustive_search(log_probs, alphabet, score, classes)[:3])
        found = scores_of(decoder, log_probs)
        assert {text: found[text] for text in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "digits.arpa",
        "digits.probing.binary",
        "digits.scorer",
        "order3.arpa.gz",
        "order3.trie.binary",
        "order3.with_words.binary",
        "order5_pruned.a255q8.binary",
        "order5_pruned.scorer",
    ],
)
def test_kenlms_own_files_score_as_kenlm_scores_them(name):
    path = KENLM / name
    text = "one two nine" if name.startswith("digits") else "one of the two"
    oracle = path.with_name("order3.trie.binary") if name.endswith(".gz") else path
    log_prob = math.log(10) * kenlm.Model(str(oracle)).score(text, bos=True, eos=False)
    best = Decoder(LETTERS, path, alpha=0.8, beta=0.5).decode(speak(text, certainty=1 - 1e-7))[0]
    assert best.text == text
    assert best.score == pytest.approx(0.8 * log_prob + 0.5 * len(text.split()), abs=1e-3)


def test_deepspeechs_scorers_stay_closed():
    decoder = Decoder(LETTERS, KENLM / "digits.scorer")
    assert best_text(decoder, speak("sevan ate nine")).split()[::2] == ["seven", "nine"]
    digits = (KENLM / "digits.txt").read_text().split()
    assert set(best_text(decoder, noise(0, 300, spread=4)).split()) <= set(digits)


def test_deepspeechs_bytes_scorer_decides_between_characters():
    scorer, heard = KENLM / "bytes.scorer", mumble("h#d", "had", BYTES)
    assert best_text(Decoder(BYTES), heard) == "h#d"
    assert best_text(Decoder(BYTES, scorer), heard) == "had"


def test_context_decides_between_known_words(open_vocabulary):
    heard = mumble("the cat sat on the cat", "the cat sat on the mat")
    assert best_text(Decoder(LETTERS), heard) == "the cat sat on the cat"
    assert best_text(Decoder(LETTERS, open_vocabulary), heard) == "the cat sat on the mat"
    assert best_text(Decoder(LETTERS, open_vocabulary, alpha=0), heard) == "the cat sat on the cat"


def test_weights_default_to_the_scorers_and_zero_is_a_weight(open_vocabulary):
    scorer = open_scorer(open_vocabulary)
    weights = Decoder(LETTERS, open_vocabulary).weights
    assert (weights.alpha, weights.beta) == (scorer.alpha, scorer.beta)
    heard = speak("call me")
    plain = Decoder(LETTERS, beam_margin=9).decode(heard)[0].score
    assert Decoder(LETTERS, scorer, alpha=0, beta=0).decode(heard)[0].score == pytest.approx(
        plain, abs=1e-3
    )


@pytest.mark.parametrize("certainty", [0.9, 0.99, 0.9999])
@pytest.mark.parametrize(
    "text", ["zebra quiz jumps", "call kyiv gdansk ljubljana now", "hydrodynamics by ivy"]
)
def test_clear_words_that_the_scorer_lacks_come_out_apart(open_vocabulary, text, certainty):
    assert best_text(Decoder(LETTERS, open_vocabulary), speak(text, certainty=certainty)) == text


def test_the_penalty_decides_between_an_unknown_word_and_a_known_one(open_vocabulary):
    heard = mumble("the offica", "the office", share=0.999)
    for penalty, text in [(0, "the offica"), (5, "the office")]:
        decoder = Decoder(LETTERS, open_vocabulary, alpha=0.5, unknown_word_penalty=penalty)
        assert best_text(decoder, heard) == text


def test_a_closed_vocabulary_gives_only_its_words(closed_vocabulary):
    decoder = Decoder(LETTERS, closed_vocabulary, beam_width=50)
    words = set(decoder.scorer.words(LETTERS))
    for heard in [speak("zebra quiz"), speak("call the offi"), *(noise(n, 99) for n in range(9))]:
        for hypothesis in decoder.decode(heard, n_best=20):
            assert set(hypothesis.text.split()) <= words


def test_a_closed_vocabulary_recovers_after_words_that_it_lacks(closed_vocabulary):
    heard = speak("please xylophone quiz jukebox call the doctor", certainty=0.99999)
    assert best_text(Decoder(LETTERS, closed_vocabulary), heard).endswith("call the doctor")


@pytest.mark.parametrize("frames", [0, 1, 5000])
def test_silence_is_empty_text(open_vocabulary, closed_vocabulary, frames):
    for scorer in (open_vocabulary, closed_vocabulary):
        assert best_text(Decoder(LETTERS, scorer), silence(frames)) == ""


def test_a_bytes_scorer_mends_a_character_and_keeps_spaces_and_new_ones(tmp_path):
    scorer = build_scorer(tmp_path, ["добрый вечер", "добрый день", "вечер добрый"], BYTES)
    decoder = Decoder(BYTES, scorer)
    assert best_text(decoder, mumble("добрый вечир", "добрый вечер", BYTES)) == "добрый вечер"
    assert best_text(decoder, speak("добрый 晚上 ok", BYTES)) == "добрый 晚上 ok"
    assert best_text(decoder, speak("добрый день", BYTES)[:-2]) == "добрый ден"
    stray = frames_of([0x80 - 1, BYTES.blank], BYTES)
    assert best_text(decoder, np.concatenate([stray, speak("день", BYTES)])) == "день"


def test_a_scorer_for_other_labels_is_refused_with_the_cause(tmp_path, open_vocabulary):
    with pytest.raises(InputError, match="built for bytes mode"):
        Decoder(LETTERS, build_scorer(tmp_path, ["call me"], BYTES))
    with pytest.raises(InputError, match="built for an alphabet"):
        Decoder(BYTES, open_vocabulary)
    with pytest.raises(InputError, match="another order"):
        Decoder(Alphabet(LETTERS.labels[::-1]), open_vocabulary)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_cut_off_scorer_is_named(tmp_path, open_vocabulary, share):
    content = open_vocabulary.read_bytes()
    (tmp_path / "cut.scorer").write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=r"cut\.scorer"):
        Decoder(LETTERS, tmp_path / "cut.scorer")


def test_a_missing_scorer_is_named(tmp_path):
    with pytest.raises(InputError, match=r"nowhere\.scorer"):
        Decoder(LETTERS, tmp_path / "nowhere.scorer")


def test_a_batch_on_threads_equals_its_items(open_vocabulary):
    decoder = Decoder(LETTERS, open_vocabulary, beam_width=30)
    batch = [noise(seed, 20 * seed, spread=3) for seed in range(8)]
    assert decoder.decode_batch(batch, 3, threads=3) == [decoder.decode(x, 3) for x in batch]
