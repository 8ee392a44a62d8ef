"""KenLM's own reader scores each text's model and their mixture."""

import random
from collections import Counter

import numpy as np
import pytest

from deepspeech_pt import Decoder
from deepspeech_pt._native import ngram
from deepspeech_pt.corpus.transcripts import read_sentences
from deepspeech_pt.scorer import building, mixture, spelling
from deepspeech_pt.scorer.interpolation import interpolation_weights
from deepspeech_pt.scorer.mixture import MixedText
from deepspeech_pt.scorer.package import write_scorer
from deepspeech_pt.scorer.private import PrivateText
from deepspeech_pt.scorer.reader import open_verified
from deepspeech_pt.scorer.word_lists import WordList, unigram_table
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from tests.scorer.support import chains, kenlm_of, misheard, random_sentences
from tests.support import ENGLISH

LETTERS = Alphabet.from_file(ENGLISH)
GENERAL = random_sentences(3000)
JARGON = ["fit the stent", "fit the stent now", "take the stent out"]
SECRET = "ana owes the clinic money"


def table_of(sentences, order, size):
    (corpus := ngram.Corpus(ngram.Units.WORDS)).add("\n".join(sentences))
    return ngram.KneserNey(corpus, [0] * order, range(corpus.word_count), 0, size).estimate()


def scores(model, sentence):
    return [(10**log, length) for log, length, _ in model.full_scores(sentence)]


def test_the_mixture_is_the_weighted_sum_and_a_distribution(tmp_path):
    shared = random_sentences(400, words=40)
    texts = shared[:200], shared[200:] + JARGON
    counts = Counter({"stent": 5, "valve": 1})
    words = sorted({*" ".join(shared + JARGON).split(), *counts})
    size, weights = len(words) + 2, [0.5, 0.3, 0.2]
    tables = [table_of(texts[0], 3, size), table_of(texts[1], 2, size), unigram_table(counts, size)]
    *parts, mixed = (
        kenlm_of(t.to_trie(0, 0), tmp_path) for t in [*tables, ngram.mix(tables, weights)]
    )

    for sentence in texts[0]:  # whose n-grams are all listed
        own = np.array([[prob for prob, _ in scores(part, sentence)] for part in parts])
        assert [prob for prob, _ in scores(mixed, sentence)] == pytest.approx(weights @ own, 1e-4)
    for context in ["", "valve", "fit the", "unheard of", *shared[:10], *shared[-10:]]:
        place = len(context.split())
        following = (scores(mixed, f"{context} {word}")[place][0] for word in [*words, "zz", ""])
        assert sum(following) == pytest.approx(1, abs=1e-3)


def test_the_weights_are_the_shares_of_the_dev_text_but_never_nothing():
    tables = [unigram_table({word: 1}, 100) for word in "abc"]
    weights = interpolation_weights(tables, [["a", "a", "a", "b"]] * 5)
    assert weights == pytest.approx([0.735, 0.245, 0.02], abs=0.005)


def mixed_text(folder, dev=(), transcripts=("so it goes",), alphabet=LETTERS, **texts):
    for name, lines in texts.items():
        (folder / name).write_text("\n".join(lines), encoding="utf-8")
    found = {folder / name: WordList.at(folder / name) for name in texts}
    files, lists = [f for f in found if not found[f]], list(filter(None, found.values()))
    parts = read_sentences(files), files, lists, dev, transcripts, alphabet, TextRules(), "text"
    return MixedText(*parts, folder)


def scorer_of(text, folder, estimate=MixedText.estimate):
    write_scorer(
        text.scorer(folder / "lm.scorer", text.trie_of(estimate(text, 3)), text.spelling())
    )
    return open_verified(folder / "lm.scorer")


def heard_as(scorer, heard, said):
    frames = np.array(misheard(LETTERS, heard, said))
    return Decoder(LETTERS, scorer).decode(np.log(frames / frames.sum(1, keepdims=True)))[0].text


def test_a_little_jargon_and_a_large_text_both_count(tmp_path):
    general = GENERAL + [f"{line} stint" for line in GENERAL[:30]] + ["a quick look"] * 8
    dev = [*random_sentences(3020)[3000:], "take the stent now", "fit the stent out"]
    text = mixed_text(tmp_path, dev, general=general, jargon=JARGON)
    joined = scorer_of(text, tmp_path, PrivateText.estimate)
    assert heard_as(joined, "a stint", "a stent") == "a stint"
    mixed = scorer_of(text, tmp_path)
    assert heard_as(mixed, "a stint", "a stent") == "a stent"
    assert heard_as(mixed, "a quack look", "a quick look") == "a quick look"


def test_the_dev_text_decides_the_weights(tmp_path):
    for dev, low, high in (JARGON, 0.8, 1), (GENERAL[:20], 0.01, 0.03):
        scorer_of(text := mixed_text(tmp_path, dev, general=GENERAL, jargon=JARGON), tmp_path)
        assert low < text.weights[str(tmp_path / "jargon")] < high


@pytest.mark.parametrize("others", [{}, {"general": GENERAL}])
def test_counts_rank_words_and_a_list_makes_them_known(tmp_path, others):
    lists = {"counts": ["stent 900", "stint 3"], "names": ["Okafor", "naïve"]}
    scorer = scorer_of(mixed_text(tmp_path, ["stent okafor"], **lists, **others), tmp_path)
    model = kenlm_of(scorer.model_bytes, tmp_path)
    assert model.score("stent") > model.score("stint") + 0.3
    assert scorer.knows("okafor", LETTERS) and "naïve" not in model
    assert heard_as(scorer, "okafer", "okafor") == "okafor"


def test_transcripts_stay_private_in_whichever_file_they_lie(tmp_path):
    own = [*random_sentences(50, seed=1), SECRET]
    text = mixed_text(tmp_path, own[:5], own, general=GENERAL, copy=own, jargon=[*JARGON, SECRET])
    scorer = scorer_of(text, tmp_path)
    words = kenlm_of(scorer.model_bytes, tmp_path)
    assert text.weights["the transcripts"] > 0.5 and chains(words, JARGON[0].split())
    assert {length for _, length in scores(words, SECRET)} == {1}
    letters = kenlm_of(scorer.spelling.letters, tmp_path)
    assert not chains(letters, [letter.encode().hex() for letter in f" {SECRET} "])


def test_a_scorer_of_characters_is_mixed_too(tmp_path):
    draw, han = random.Random(0), [chr(0x4E00 + number) for number in range(30)]
    general = ["".join(draw.choices(han, k=9)) for _ in range(300)]
    texts = {"general": general, "terms": ["支架 5", "瓣膜 2"]}
    text = mixed_text(tmp_path, ["支架"], alphabet=Alphabet.of_bytes(), **texts)
    model = kenlm_of(scorer_of(text, tmp_path).model_bytes, tmp_path)
    assert text.weights[str(tmp_path / "terms")] > 0.9 and "5" not in model
    assert model.score("支 架") > -1.5


@pytest.mark.parametrize("is_large", [True, False])
def test_a_large_text_spells_new_words_from_further_back(tmp_path, monkeypatch, is_large):
    """The last letter follows from one that lies seven before it. No word is the one to spell."""
    if is_large:
        monkeypatch.setattr(building, "_CHARACTERS_OF_A_LARGE_SAMPLE", 100)
        monkeypatch.setattr(spelling, "_MOST_UNPRUNED", 100)
    general = [f"{start}{rest}" for start in "cdefg" for rest in ("amnopqra", "bmnopqrb")] * 4
    text = mixed_text(tmp_path, general[:2], general=[f"{w} {w}" for w in general], jargon=JARGON)
    scorer = scorer_of(text, tmp_path)
    assert scorer.spelling.order == (9 if is_large else 6)
    assert (heard_as(scorer, "zamnopqrb", "zamnopqra") == "zamnopqra") == is_large


def test_too_much_text_to_mix_is_joined(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(mixture, "_BYTES_TO_MIX", 10**15)
    text = mixed_text(tmp_path, JARGON, general=GENERAL, jargon=JARGON, names=["okafor"])
    assert heard_as(scorer_of(text, tmp_path), "fit the stint", "fit the stent") == "fit the stent"
    assert not text.weights and "only joined" in capsys.readouterr().err
