import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.text.sentences import WILDCARD, sentences_of
from tests.support import ENGLISH

ALPHABET = Alphabet.from_file(ENGLISH)


def cut(line, alphabet=ALPHABET, rules=None):
    """Each sentence's typed words, and its spelling."""
    return [
        (
            [line[word.start : word.stop] for word in sentence.words],
            "".join("*" if n == WILDCARD else alphabet.labels[n] for n in sentence.labels),
        )
        for sentence in sentences_of([line], alphabet, rules or TextRules())
    ]


@pytest.mark.parametrize(
    ("line", "words", "spelling"),
    [
        ("  Don’t,\tSIR! ", ["Don’t,", "SIR!"], "don't sir"),
        ("— Oui ! « Non » ?", ["— Oui !", "« Non » ?"], "oui non"),
        ("# Chapter 12: a café", ["# Chapter", "12:", "a", "café"], "chapter * a caf*"),
        ("well-known & 5%", ["well-known", "&", "5%"], "well known * *"),
    ],
)
def test_words_keep_their_typing(line, words, spelling):
    assert cut(line) == [(words, spelling)]


def test_punctuation_alone_is_no_sentence():
    assert cut("* * *") == cut("...") == cut(" ") == []


def test_the_models_replacements_apply():
    assert cut("No 1", rules=TextRules(replacements=(("1", "one"),))) == [(["No", "1"], "no one")]


def test_a_paragraph_is_cut_at_sentence_ends_but_not_into_scraps():
    line = "Mr. Li went to the old market. “Is there any fish today?” He got none, as usual. No."
    assert [words[0] for words, _ in cut(line)] == ["Mr.", "“Is", "He"]


def test_a_script_without_spaces_is_taken_letter_by_letter():
    alphabet = Alphabet(tuple("今日は晴れ"))
    assert cut("「今日は、晴れ。」", alphabet) == [
        (["「今", "日", "は、", "晴", "れ。」"], "今日は晴れ")
    ]


@given(st.lists(st.text("ab,.! 1é—", min_size=1, max_size=90), max_size=40).map(" ".join))
def test_no_text_is_lost_and_no_sentence_is_endless(line):
    sentences = cut(f"a {line}")
    assert "".join("".join(words) for words, _ in sentences).replace(" ", "") == "a" + line.replace(
        " ", ""
    )
    assert all(0 < len(spelling) < 300 for _, spelling in sentences)
