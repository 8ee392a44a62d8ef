import random

import pytest

from deepspeech_pt import Alphabet
from deepspeech_pt.scorer.reader import open_scorer
from tests.scorer.support import (
    COMMANDS,
    build,
    ds_scorer,
    kenlm_of,
    parse_arpa,
    random_sentences,
    vocabulary_of,
    write_alphabet,
)
from tests.support import ENGLISH, KENLM

ALPHABET = Alphabet.from_file(ENGLISH)


def package(folder, model, *flags, status=0):
    ds_scorer("package", "--lm", model, "--package", folder / "new.scorer", *flags, status=status)
    return None if status else open_scorer(folder / "new.scorer")


def test_package_an_arpa_file_with_part_of_its_words(tmp_path, capsys):
    build(tmp_path, COMMANDS)
    (vocab := tmp_path / "vocab.txt").write_text("\ufeff<s>\r\nopen door\r\nwindow\r\nopen")
    scorer = package(tmp_path, tmp_path / "lm.arpa", "--alphabet", ENGLISH, "--vocab", vocab)
    assert "lacks 1 of the words" in capsys.readouterr().err
    assert scorer.words(ALPHABET) == ["door", "open", "window"] and not scorer.closed_vocabulary


def backed_off(model, words):
    if words in model:
        return model[words][0]
    return model.get(words[:-1], (0, 0))[1] + backed_off(model, words[1:])


@pytest.mark.parametrize("memory", ["1K", "80%"])
def test_a_shuffled_arpa_file_with_gaps_scores_as_back_off_is_defined(tmp_path, memory):
    build(tmp_path, "\n".join(sentences := random_sentences(1000)), "--arpa_order", 6)
    draw, whole = random.Random(0), parse_arpa(tmp_path / "lm.arpa")
    model = {words: each for words, each in whole.items() if not words[1:] or draw.random() < 0.7}
    orders = [[words for words in model if len(words) == n] for n in range(1, 7)]
    lines = ["\\data\\", *(f"ngram {n}={len(each)}" for n, each in enumerate(orders, 1))]
    for n, ngrams in enumerate(orders, 1):
        draw.shuffle(ngrams)
        lines += [f"\\{n}-grams:", *(f"{model[w][0]} {' '.join(w)} {model[w][1]}" for w in ngrams)]
    (arpa := tmp_path / "gaps.arpa").write_text("\n".join([*lines, "\\end\\"]))
    flags = "--alphabet", ENGLISH, "--max_arpa_memory", memory, "--binary_q_bits", 0
    packaged = package(tmp_path, arpa, *flags).model
    for sentence in [*sentences[:200], *random_sentences(1200)[-200:]]:
        words = ("<s>", *(w if (w,) in model else "<unk>" for w in sentence.split()), "</s>")
        expected = [backed_off(model, words[:end][-6:]) for end in range(2, len(words) + 1)]
        found = [score for score, _ in packaged.score_sentence(sentence.split())]
        assert found == pytest.approx(expected, abs=1e-4)


def test_an_arpa_file_becomes_a_quantised_trie_that_kenlm_reads(tmp_path):
    build(tmp_path, "\n".join(sentences := random_sentences(1000)))
    exact = open_scorer(tmp_path / "lm.arpa")
    scorer = package(tmp_path, tmp_path / "lm.arpa", "--alphabet", ENGLISH)
    assert scorer.model.quantise_bits == 8 and scorer.model.size < 0.7 * exact.model.size
    theirs = kenlm_of(scorer.model_bytes, tmp_path)
    for sentence in sentences[:100]:
        expected = sum(score for score, _ in exact.model.score_sentence(sentence.split()))
        assert theirs.score(sentence) == pytest.approx(expected, abs=0.1)


def test_an_ngram_that_is_listed_twice_is_named_however_far_apart(tmp_path, capsys):
    text = build(tmp_path, "\n".join(random_sentences(1000))).with_suffix(".arpa").read_text()
    head, bigrams = text.split("\\2-grams:\n")
    first, *others = bigrams.split("\n")
    others[500] = first
    (arpa := tmp_path / "lm.arpa").write_text("\n".join([f"{head}\\2-grams:", first, *others]))
    package(tmp_path, arpa, "--alphabet", ENGLISH, "--max_arpa_memory", "1K", status=2)
    assert "'{}' is listed twice".format(first.split("\t")[1]) in capsys.readouterr().err


def test_package_strips_a_binarys_word_list(tmp_path):
    source = KENLM / "order3.with_words.binary"
    scorer = package(tmp_path, source, "--alphabet", ENGLISH)
    assert scorer.words(ALPHABET) == open_scorer(source).words(ALPHABET)
    assert not scorer.model.has_words


def test_package_changes_only_what_is_asked_of_a_scorer(tmp_path):
    source = build(tmp_path, COMMANDS, "--default_alpha", 2)
    package(tmp_path, source)
    assert (tmp_path / "new.scorer").read_bytes() == source.read_bytes()
    other = write_alphabet(tmp_path / "other.txt", ALPHABET.labels[::-1])
    scorer = package(tmp_path, source, "--alphabet", other, "--closed_vocabulary")
    assert set(scorer.words(Alphabet.from_file(other))) == vocabulary_of(tmp_path)
    assert scorer.closed_vocabulary and scorer.alpha == 2


def test_package_infers_bytes_mode_from_the_vocabulary(tmp_path):
    build(tmp_path, "да нет\n", "--bytes_output_mode", "--output_dir", tmp_path)
    scorer = package(tmp_path, tmp_path / "lm.binary", "--vocab", tmp_path / "vocab.txt")
    assert scorer.bytes_mode and set(scorer.words(Alphabet.of_bytes())) == set("да нет")


@pytest.mark.parametrize(
    ("model", "flags", "complaint"),
    [
        ("lm.binary", ["--alphabet", ENGLISH], "Give them with --vocab"),
        ("lm.arpa", [], "--alphabet is required"),
        ("lm.arpa", ["--force_bytes_output_mode", "True"], "needs a model of characters"),
        ("lm.arpa", ["--alphabet", ENGLISH, "--vocab", "other.txt"], "has none of the words"),
        ("lm.arpa", ["--alphabet", ENGLISH, "--package", "lm.arpa"], "would overwrite"),
    ],
)
def test_package_says_what_is_missing(tmp_path, monkeypatch, capsys, model, flags, complaint):
    monkeypatch.chdir(tmp_path)
    build(tmp_path, COMMANDS, "--output_dir", tmp_path)
    (tmp_path / "other.txt").write_text("oui non")
    package(tmp_path, model, *flags, status=2)
    assert complaint in capsys.readouterr().err
