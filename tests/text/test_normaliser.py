import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import Alphabet
from deepspeech_pt.text.normaliser import LostSpelling, Normaliser
from deepspeech_pt.text.rules import TextRules, read_replacements

LOWER = " abcdefghijklmnopqrstuvwxyz'"


def normaliser(labels, **rules):
    return Normaliser(Alphabet(tuple(labels)), TextRules(**rules))


@pytest.mark.parametrize(
    ("labels", "typed", "expected"),
    [
        (LOWER, "\ufeff  It’s\u00a0WELL-known,\tright?\u200e ", "it's well known right"),
        (LOWER, "‘Wait...what’ (U.S.A.)", "wait what usa"),
        (LOWER + "-.", "Well-known.", "well-known."),
        (LOWER + "é", "CAFE\u0301", "café"),
        (LOWER, "50% of a & b @ #1 / naïve", "50% of a & b @ #1 / naïve"),
        (LOWER.upper(), "it's", "IT'S"),
        (LOWER + "A", "Ab", "Ab"),
        (LOWER + "ı", "IRMAK İki", "ırmak iki"),
        (" οδς", "ΟΔΟΣ", "οδος"),
        ("你好", "你 好。", "你好"),
        (" \u095b", "\u095b", "\u095b"),
    ],
)
def test_text_is_brought_to_the_alphabet(labels, typed, expected):
    assert normaliser(labels)(typed) == expected


def test_bytes_mode_keeps_case_and_punctuation():
    assert Normaliser(Alphabet.of_bytes())("\ufeffCafe\u0301,  Да!") == "Café, Да!"


def test_it_can_be_turned_off():
    assert normaliser(LOWER, normalize=False)("A,  b") == "A,  b"


@given(st.text(st.characters(max_codepoint=0x2FFF)))
def test_no_letter_mark_or_digit_is_ever_removed(text):
    def spoken(text):
        decomposed = unicodedata.normalize("NFD", text)
        return sorted(c for c in decomposed if unicodedata.category(c)[0] in "LMN")

    normalise = normaliser(" aA")
    assert spoken(normalise(text)) == spoken(text)
    assert normalise(normalise(text)) == normalise(text)


def test_replacements_run_first_in_one_pass_and_longest_first(tmp_path):
    rules = (
        '# numbers\r\n1 -> one\r\n12\ttwelve\r\n% -> " percent"\r\n\\bDr\\b => doctor\r\none → 1'
    )
    (path := tmp_path / "rules.txt").write_text(rules, encoding="utf-16")
    normalise = normaliser(LOWER, replacements=read_replacements(path))
    assert normalise("Dr Drew: 1, 12% or 15") == "doctor drew one twelve percent or 15"


def lost(labels, *transcripts, **rules):
    spelling = LostSpelling(Alphabet(tuple(labels)), TextRules(**rules))
    for transcript in transcripts:
        spelling.add(transcript)
    return spelling.remarks()


@pytest.mark.parametrize(
    ("typed", "mark", "finding"),
    [
        ("ka:ra ke\u0331:ton kara: no", ":", "inside 2 words (ka:ra, ke\u0331:ton)"),
        ("!nona ti !gai ge!", "!", "the start of 2 words (!nona, !gai)"),
        ("‘o wai kou inoa", "‘", "the start of 1 word"),
        ("ha' ta", "'", "the end of 1 word"),
        ("?a ma?o", "?", "inside 1 word and the start of 1 word"),
        ("col·legi", "·", "inside 1 word"),
    ],
)
def test_a_mark_that_may_be_a_letter_is_named_and_both_remedies_keep_it(typed, mark, finding):
    letters = LOWER[:-1] + "\u0331"
    (remark,) = lost(letters, typed)
    assert remark.startswith(repr(mark)) and f"removed from {finding}" in remark

    assert not lost(letters + mark, typed)
    assert normaliser(letters + mark)(typed) == typed
    old, new = remark.split("`")[1].split(" -> ")
    assert not lost(letters + new, typed, replacements=((old, new),))
    assert normaliser(letters + new, replacements=((old, new),))(typed) == typed.replace(old, new)


def test_ordinary_punctuation_and_a_few_names_draw_no_remark():
    prose = ["He said: ‘Go!’ or 'stay', e.g. in the U.S.A.", "¿Well-known?", "“What?” (no...yes)"]
    assert not lost(LOWER[:-1], *prose * 20, "McDonald at 10:30", "你好:我")


def test_capitals_inside_words_are_named_only_where_case_is_folded():
    (remark,) = lost(LOWER, "sAlam Talib", "HarAm", "darb")
    assert "2 of 3 rows (sAlam, HarAm)" in remark
    assert not lost(LOWER + "AHT", "sAlam") and not lost(LOWER, "sAlam ka:ra", normalize=False)
