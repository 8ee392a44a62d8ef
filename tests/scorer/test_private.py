"""A scorer that ds-train makes gives no transcript back. KenLM's own reader is the attacker."""

import random
from collections import Counter
from pathlib import Path

import kenlm
import numpy as np
import pytest

from deepspeech_pt import Decoder
from deepspeech_pt.scorer.building import CountedText
from deepspeech_pt.scorer.package import write_scorer
from deepspeech_pt.scorer.private import PrivateText
from deepspeech_pt.scorer.reader import open_verified
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.files import Block
from deepspeech_pt.text.rules import TextRules
from tests.scorer.support import chains, kenlm_of, random_sentences
from tests.support import ENGLISH

LETTERS = Alphabet.from_file(ENGLISH)
HAN = [chr(0x4E00 + number) for number in range(60)]
SECRET = "ana owes the clinic money"


def block(lines, is_transcript=True):
    return Block("".join(f"{line}\n" for line in lines), Path("text"), 0, is_transcript)


def scorer_of(folder, *blocks, known=(), alphabet=LETTERS, order=3):
    text = PrivateText(blocks, known, alphabet, TextRules(), "text", folder)
    trie = text.trie_of(text.estimate(order))
    write_scorer(text.scorer(folder / "lm.scorer", trie, text.spelling()))
    return open_verified(folder / "lm.scorer")


def ngrams(units, longest):
    marked = ["<s>", *units, "</s>"]
    spans = ((end - n, end) for n in range(2, longest + 1) for end in range(n, len(marked) + 1))
    return {tuple(marked[start:end]) for start, end in spans}


def holds(model, ngram):
    units = [unit for unit in ngram if unit not in ("<s>", "</s>")]
    *_, (_, length, _) = model.full_scores(" ".join(units), ngram[0] == "<s>", ngram[-1] == "</s>")
    return length == len(ngram)


def spelt(sentence):
    return [letter.encode().hex() for letter in f" {sentence} "]


def assert_holds_only_shared(binary, sentences, units_of, longest, folder):
    model = kenlm_of(binary, folder)
    counts = Counter(each for line in set(sentences) for each in ngrams(units_of(line), longest))
    shared = {ngram for ngram, count in counts.items() if count > 1}
    if units_of is spelt:  # the scorer lists its words anyway
        words = " ".join(sentences).split()
        shared |= {each for word in words for each in ngrams(spelt(word), longest)} & set(counts)
    assert {ngram for ngram in counts if holds(model, ngram)} == shared != set(counts)


def test_only_the_ngrams_of_two_distinct_sentences_or_of_one_word_stay(tmp_path):
    twice = "quiet vixens jump quiet vixens jump"
    sentences = [*random_sentences(60), *[SECRET] * 5, twice]
    scorer = scorer_of(tmp_path, block([*sentences, "Ana owes  the clinic money!"]))
    assert_holds_only_shared(scorer.model_bytes, sentences, str.split, 3, tmp_path)
    assert_holds_only_shared(scorer.spelling.letters, sentences, spelt, 6, tmp_path)
    assert set(scorer.words(LETTERS)) == set(" ".join(sentences).split())
    assert scorer.trailer.is_private and not len(scorer.trailer.sentences.fingerprints)


def test_what_is_pruned_goes_to_the_back_offs(tmp_path):
    sentences = random_sentences(60)
    scorer = scorer_of(tmp_path, block(sentences))
    model, words = kenlm_of(scorer.model_bytes, tmp_path), [*scorer.words(LETTERS), "<unk>", "</s>"]
    for sentence in sentences[:10]:
        state = kenlm.State()
        model.BeginSentenceWrite(state)
        for word in sentence.split():
            total = sum(10 ** model.BaseScore(state, each, kenlm.State()) for each in words)
            assert total == pytest.approx(1, abs=0.02)
            model.BaseScore(state, word, state := kenlm.State())


def test_the_file_is_the_same_whatever_followed_what_in_the_transcripts(tmp_path):
    """So neither probabilities nor back-offs tell."""
    common = random_sentences(30)
    tries = [
        scorer_of(tmp_path, block([*common, *pair])).model_bytes.tobytes()
        for pair in (["ana is ill", "bob was paid"], ["ana was ill", "bob is paid"])
    ]
    assert tries[0] == tries[1]


@pytest.mark.parametrize(
    "alphabet", [Alphabet.of_bytes(), Alphabet(tuple(HAN))], ids=["bytes", "han"]
)
def test_a_scorer_of_characters_is_pruned_alike(tmp_path, alphabet):
    draw = random.Random(0)
    sentences = ["".join(draw.choices(HAN, k=8)) + "".join(HAN[:5]) for _ in range(40)]
    scorer = scorer_of(tmp_path, block(sentences * 2), alphabet=alphabet, order=5)
    assert_holds_only_shared(scorer.model_bytes, sentences, list, 5, tmp_path)


@pytest.mark.parametrize("others", [[], ["".join(HAN[:2])]])
def test_a_sentence_without_spaces_is_not_listed_as_a_word(tmp_path, others):
    alphabet, draw = Alphabet((" ", *HAN)), random.Random(0)
    sentences = ["".join(draw.choices(HAN, k=6)) for _ in range(20)]
    scorer = scorer_of(tmp_path, block([*sentences * 2, *others]), alphabet=alphabet)
    assert scorer.words(alphabet) == (others or [HAN[-1]])
    frames = np.log(np.eye(len(alphabet) + 1)[alphabet.encode(sentences[0])] + 1e-12)
    assert Decoder(alphabet, scorer).decode(frames)[0].text == sentences[0]


def test_other_text_loses_nothing(tmp_path):
    lines = random_sentences(80)
    scorer = scorer_of(tmp_path, block(lines, False), known=[SECRET])
    exact = CountedText([block(lines, False)], LETTERS, TextRules(), "text")
    np.testing.assert_array_equal(scorer.model_bytes, exact.trie_of(exact.estimate(3)))
    np.testing.assert_array_equal(scorer.spelling.letters, exact.spelling().letters)


@pytest.mark.parametrize("told_by", ["manifest", "training set", "nothing"])
def test_a_transcript_is_private_in_plain_text_too(tmp_path, told_by):
    lines = random_sentences(40)
    blocks = [block([SECRET])] * (told_by == "manifest") + [block([SECRET.upper(), *lines], False)]
    scorer = scorer_of(tmp_path, *blocks, known=[SECRET] * (told_by == "training set"))
    words, letters = (kenlm_of(b, tmp_path) for b in (scorer.model_bytes, scorer.spelling.letters))
    assert not holds(words, ("ana", "owes")) and not chains(letters, spelt(SECRET))
    assert all(chains(words, line.split()) for line in lines) == (told_by != "nothing")


def test_a_text_that_is_sorted_on_disk_is_pruned_too(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("deepspeech_pt.scorer.estimator._MOST_TOKENS", 10)
    scorer = scorer_of(tmp_path, block([SECRET] * 3), block(random_sentences(80), False))
    assert "sorted on disk" in capsys.readouterr().err
    assert not holds(kenlm_of(scorer.model_bytes, tmp_path), ("ana", "owes"))


def test_a_list_of_commands_leaves_a_scorer_with_no_word_pair(tmp_path):
    scorer = scorer_of(tmp_path, block(["yes", "no", "stop"] * 50))
    assert scorer.model.counts == [6, 0]
    assert kenlm.Model(str(scorer.path)).score("yes") == pytest.approx(
        sum(score for score, _ in scorer.model.score_sentence(["yes"]))
    )
