"""Scorers that spell the words which they lack."""

import math
import random
from dataclasses import astuple

import numpy as np
import pytest

from deepspeech_pt import Alphabet, Decoder, InputError
from deepspeech_pt.scorer.package import write_weights
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.scorer.scorer import Weights
from deepspeech_pt.scorer.spelling import TextSample
from deepspeech_pt.text.error_rates import char_distance
from tests.decoding.cases import (
    LETTERS,
    best_text,
    exhaustive_search,
    mumble,
    noise,
    noisy_speech,
    scores_of,
    speak,
)
from tests.scorer.support import COMMANDS, build, ds_scorer, textbook_model
from tests.support import FIXTURES, KENLM

ABC = Alphabet(tuple(" abc"))
# The last letter and word occur once, without which lmplz departs from the textbook.
TEXT = ["ab a", "ba ab bb", "a ab", "aab b a", "ab ab ba", "b c"]
LINES = (KENLM / "corpus.txt").read_text().splitlines()
SEEN, UNSEEN = LINES[:-25], LINES[-25:]


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    return build(tmp_path_factory.mktemp("spelling"), "\n".join(SEEN))


def backed_off(sentences, order):
    """ln P(word | history), by the definition of a back-off model."""
    model = textbook_model(sentences, [0] * order)

    def log10_prob(ngram):
        if ngram in model:
            return model[ngram][0]
        return model.get(ngram[:-1], (0, 0))[1] + log10_prob(ngram[1:])

    return lambda history, word: math.log(10) * log10_prob(("<s>", *history, word)[-order:])


def text_score(order, weights):
    """The formula of docs/internals.md."""
    alpha, beta, penalty, bonus, prior = astuple(weights)
    known = set(" ".join(TEXT).split())
    spelt = [" ".join(f" {sentence} ".replace(" ", "_")) for sentence in TEXT]
    of_word, of_letter, of_pair = (
        backed_off(TEXT, 3),
        backed_off(spelt, order),
        backed_off(spelt, 2),
    )

    def score(text):
        total, words, letters = 0, [], "_"
        for word in text.split():
            unknown = math.exp(of_word(words, "<unk>"))
            probability, extra = min(unknown * (len(known) + 3), 1), bonus * len(word)
            for letter in word + "_":
                probability *= math.exp(of_letter(letters, letter) - penalty)
                extra += prior * (min(-of_pair(letters, letter), 7) - 2.5)
                letters += letter
            if word in known:
                own = math.exp(of_word(words, word))
                probability += max(own - unknown, 0.05 * own)
            words.append(word if word in known else "<unk>")
            total += alpha * (math.log(probability) + extra) + beta
        return total

    return score


def tiny_scorer(folder, order, weights):
    (folder / "abc.txt").write_text(ABC.to_text())
    flags = "--arpa_order", 3, "--spelling_order", order, "--binary_q_bits", 0
    scorer = build(folder, "\n".join(TEXT), *flags, alphabet=folder / "abc.txt")
    write_weights(scorer, weights)
    return scorer


@pytest.mark.parametrize("order", [2, 3, 6, 9])
def test_every_text_and_score_equals_exhaustive_search(tmp_path, order):
    for seed in range(5):
        weights = Weights(*np.random.default_rng(seed).uniform([0, -2, 0, -1, 0], [2, 3, 1, 3, 1]))
        decoder = Decoder(ABC, tiny_scorer(tmp_path, order, weights), 5000)
        log_probs = noise(seed, 2 + seed, ABC)
        expected = dict(exhaustive_search(log_probs, ABC, text_score(order, weights)))
        assert scores_of(decoder, log_probs) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("file", "order"), [("0.2.0/spelling", 3), ("0.3.0/long-spelling", 9)])
def test_a_stored_scorer_gives_the_scores_of_its_text_and_weights(file, order):
    log_probs, score = noise(0, 5, ABC), text_score(order, Weights(0.7, 0.5, 0.2, 2, 0.5))
    found = scores_of(Decoder(ABC, FIXTURES / "released" / f"{file}.scorer", 5000), log_probs)
    assert found == pytest.approx(dict(exhaustive_search(log_probs, ABC, score)), abs=1e-3)


def test_pruning_keeps_the_best_of_more_prefixes_than_fit(tmp_path):
    weights = Weights(0.7, 0.5, 0, 2, 0.5)
    decoder, score = Decoder(ABC, tiny_scorer(tmp_path, 6, weights), 100), text_score(6, weights)
    for seed in range(4):
        log_probs = noise(seed, 6, ABC, spread=1 + seed)
        text, expected = exhaustive_search(log_probs, ABC, score)[0]
        best = decoder.decode(log_probs)[0]
        assert (best.text, best.score) == (text, pytest.approx(expected, abs=0.05))


def test_a_new_word_is_spelt_as_the_language_spells(scorer):
    heard = mumble("unchangzng", "unchanging", share=0.8)
    assert not open_scorer(scorer).knows("unchanging", LETTERS)
    assert best_text(Decoder(LETTERS), heard) == "unchangzng"
    assert best_text(Decoder(LETTERS, scorer), heard) == "unchanging"


def test_spelling_lowers_the_errors_in_words_that_the_text_lacks(scorer, tmp_path):
    new = sorted(set(" ".join(UNSEEN).split()) - set(" ".join(SEEN).split()))
    outputs = [noisy_speech(seed, word, spread=2.5) for seed, word in enumerate(new)]

    def errors(scorer):
        found = Decoder(LETTERS, scorer, 32).decode_batch(outputs)
        return sum(char_distance(a, b[0].text) for a, b in zip(new, found, strict=True))

    words_alone = build(tmp_path, "\n".join(SEEN), "--spelling_order", 0)
    assert errors(scorer) < min(errors(None), errors(words_alone))


def test_a_stream_and_threads_give_the_whole_clips_result(scorer):
    decoder, heard = Decoder(LETTERS, scorer, 50), noisy_speech(0, " ".join(UNSEEN[:3]), spread=3)
    stream = decoder.stream()
    for start in range(0, len(heard), 7):
        stream.partial(pending=heard[start : start + 3])
        stream.feed(heard[start : start + 7])
    whole = decoder.decode(heard, 3)
    assert stream.finish(3) == whole and decoder.decode_batch([heard] * 2, 3, threads=2)[1] == whole


def test_hot_words_and_zero_weights_work_as_without_spelling(scorer):
    heard = mumble("the file", "the fyle", share=0.6)
    assert best_text(Decoder(LETTERS, scorer), heard) == "the file"
    assert best_text(Decoder(LETTERS, scorer, hot_words={"fyle": 15}), heard) == "the fyle"
    plain, unweighted = Decoder(LETTERS), Decoder(LETTERS, scorer, alpha=0, beta=0)
    assert unweighted.decode(heard)[0].score == pytest.approx(
        plain.decode(heard)[0].score, abs=1e-2
    )


@pytest.mark.parametrize(
    ("text", "flags", "order"),
    [
        ("\n".join(SEEN), [], 6),
        ("\n".join(SEEN * 2), [], None),
        ("\n".join(SEEN), ["--closed_vocabulary"], None),
        ("\n".join(SEEN), ["--bytes_output_mode", "--spelling_order", 3], None),
        (COMMANDS, [], None),
        (COMMANDS, ["--spelling_order", 3], 3),
    ],
    ids=["little text", "no rare words", "closed", "bytes", "commands", "asked for"],
)
def test_a_text_gets_a_character_lm_where_it_needs_one(tmp_path, text, flags, order):
    scorer = build(tmp_path, text, *flags)
    spelling = open_scorer(scorer).spelling
    assert (spelling and spelling.order) == order
    assert b"DSPT-SCR" + bytes([2 if order else 1]) in scorer.read_bytes()


def test_repackaging_keeps_the_character_lm_for_any_order_of_labels(scorer, tmp_path):
    backwards = Alphabet(LETTERS.labels[::-1])
    (alphabet := tmp_path / "backwards.txt").write_text(backwards.to_text())
    ds_scorer("package", "--lm", scorer, "--alphabet", alphabet, "--package", tmp_path / "new")
    before = Decoder(LETTERS, scorer).decode(speak("the quokka"))[0]
    after = Decoder(backwards, tmp_path / "new").decode(speak("the quokka", backwards))[0]
    assert (after.text, after.score) == ("the quokka", pytest.approx(before.score, abs=1e-3))


def test_damage_to_the_character_lm_is_refused(scorer, tmp_path):
    content, draw = scorer.read_bytes(), random.Random(0)
    for place in draw.sample(range(content.index(b"letter_bonus"), len(content)), 20):
        flipped = content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]
        for number, damaged in enumerate([content[:place], flipped]):
            (path := tmp_path / f"{place}-{number}.scorer").write_bytes(damaged)
            with pytest.raises(InputError, match="cannot be used"):
                open_scorer(path)


def test_a_long_text_is_sampled_from_start_to_end():
    sample = TextSample()
    for block in range(10):
        sample.add(f"block{block}\n" * 100_000)
    sentences = sample.sentences()
    counts = [sentences.count(f"block{block}") for block in range(10)]
    assert 400_000 < 7 * len(sentences) <= 1_000_100 and max(counts) - min(counts) < 5
