import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import Alphabet, InputError
from deepspeech_pt.text.normaliser import Normaliser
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


@pytest.mark.parametrize("second", ["no arrow", "a -> c", " -> b"])
def test_a_faulty_rule_is_named_by_its_line(tmp_path, second):
    (path := tmp_path / "rules.txt").write_text(f"a -> b\n{second}\n")
    with pytest.raises(InputError, match=r"rules\.txt, line 2: "):
        read_replacements(path)
