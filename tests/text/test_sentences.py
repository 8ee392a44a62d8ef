import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.text.sentences import WILDCARD, labels_of, sentences_of
from tests.support import ENGLISH

ALPHABET = Alphabet.from_file(ENGLISH)


def cut(line, alphabet=ALPHABET, rules=None):
    """Each sentence's typed words, and its spelling."""
    return [
        (
            [word.text for word in sentence.words],
            "".join(
                "*" if n == WILDCARD else alphabet.labels[n]
                for n in labels_of(sentence.words, alphabet.space)[0]
            ),
        )
        for sentence in sentences_of(line.split("\n"), alphabet, rules or TextRules())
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


@pytest.mark.slow
@given(st.lists(st.text("ab,.! é—", min_size=1, max_size=90), max_size=40).map(" ".join))
def test_no_text_is_lost_and_no_sentence_is_endless(line):
    sentences = cut(f"a {line}")
    assert "".join("".join(words) for words, _ in sentences).replace(" ", "") == "a" + line.replace(
        " ", ""
    )
    assert all(0 < len(spelling) < 300 for _, spelling in sentences)


@pytest.mark.parametrize("hyphen", "-‐‑\u00ad¬⸗")
@pytest.mark.parametrize("end", ["\n", " \r\n  ", "\u2028", "\n\n12\n\f"])
def test_a_word_that_a_line_breaks_is_mended(hyphen, end):
    assert cut(f"Five ze{hyphen}{end}ro two.") == [(["Five", "zero", "two."], "five zero two")]


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("a well-known well-\nknown man", "well-known"),
        ("is twenty or one twenty-\none", "twenty-one"),
        ("go with out without with-\nout", "without"),
        ("I was go-\nWhat?", "go-"),
        ("ANA: I was go-\nBO: what?", "go-"),
        ("so--\nand", "so--"),
    ],
)
def test_a_hyphen_that_breaks_no_word_stays(text, word):
    words = [each for words, _ in cut(text) for each in words]
    assert words.count(word) == text.count(word) + (word[-1] != "-")


def test_a_column_of_prefixes_does_not_become_one_endless_word():
    assert max(len(word) for words, _ in cut("pre-\n" * 100) for word in words) < 70


def test_wrapped_lines_are_cut_into_sentences_and_a_list_is_not_joined():
    said = [f"The {word} stood by the old market and sold no fish at all." for word in "abcdefgh"]
    assert [" ".join(words) for words, _ in cut(textwrap.fill(" ".join(said), 72))] == said
    lines = [sentence[: 20 + 4 * number] for number, sentence in enumerate(said)]
    assert len(cut("\n".join(lines))) == len(lines)


@pytest.mark.parametrize(
    ("typed", "letters", "bare"),
    [
        ("كَتَبَ الدَّرْسَ", "كتبالدرس", "كتب الدرس"),
        ("كَتـبُ", "كتب\u064e", "كَتب"),
        ("בְּרֵאשִׁ֖ית", "בראשית", "בראשית"),
        ("за\u0301мок", "замок", "замок"),
    ],
)
def test_optional_marks_that_the_alphabet_lacks_are_dropped(typed, letters, bare):
    assert cut(typed, Alphabet((" ", *set(letters)))) == [(bare.split(), bare)]


def test_a_mark_that_is_spelling_is_never_dropped():
    assert cut("काम", Alphabet(tuple("कम"))) == [(["काम"], "क*म")]


def test_asides_keep_their_places_and_leave_the_punctuation():
    line = "7 The man went to the old market[1]. 8 He got none, as is usual there.*"
    first, second = sentences_of([line], ALPHABET, TextRules())
    assert first.words[-1].text == "market."
    found = [[(each.position, each.word.text) for each in s.asides] for s in (first, second)]
    assert found == [[(0, "7")], [(0, "[1]"), (0, "8")]]
    assert second.words[-1].text == "there."
