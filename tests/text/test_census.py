import pytest

from deepspeech_pt import Alphabet
from deepspeech_pt.text.census import Census, Suggester
from deepspeech_pt.text.rules import TextRules
from tests.support import ENGLISH


def examine(*transcripts):
    """The derived alphabet, the remarks, and the drafted rules."""
    census = Census(TextRules())
    for transcript in transcripts:
        census.add(transcript)
    suggester = Suggester(census.alphabet(), TextRules())
    for transcript in transcripts:
        suggester.add(transcript)
    rules = [line for line in suggester.draft(9).splitlines() if "->" in line]
    return census.alphabet(), " ".join(census.remarks()), rules


def test_english_gets_the_alphabet_of_deepspeechs_scorers():
    alphabet, _, _ = examine("The quick brown fox doesn't jump over the lazy dogs")
    assert alphabet == Alphabet.from_file(ENGLISH)


def test_no_text_draws_no_remark():
    assert Census(TextRules()).remarks() == []


def test_letters_that_an_orthography_borrows_are_not_mistakes():
    rows = ["otωmbili ma nga emitubha", "Εbvέ wa adi ε la mbώsi", "omambisi nga ikati nda lεngi"]
    assert examine(*rows * 9, *["nga ikati nda"] * 30)[1:] == ("", [])


def test_a_look_alike_from_another_script_and_a_foreign_word_still_are():
    _, remarks, rules = examine(*["добрый вечер всем соседям"] * 9, "cлово wifi")
    assert "mix scripts: cлово" in remarks
    assert rules == ["\\bcлово\\b -> слово", "# \\bwifi\\b ->"]


@pytest.mark.parametrize(
    ("text", "rule"), [("м’ясо м'ясо мʼясо", "ʼ -> '"), ("bəla bǝla", "ǝ -> ə")]
)
def test_two_labels_for_one_letter_are_named_with_the_rule_that_merges_them(text, rule):
    _, remarks, rules = examine(text)
    assert f"`{rule}`" in remarks and f"# {rule}" in rules


def test_marks_in_braces_are_drafted_as_those_in_brackets():
    assert examine("{laugh} we [noise] go")[2] == ["# {laugh} ->", "# [noise] ->"]
