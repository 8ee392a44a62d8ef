from unicodedata import normalize

import pytest

from deepspeech_pt.text.error_rates import char_distance, char_length, word_distance


@pytest.mark.parametrize("text", ["한국 말", "việt nam", "\u0631\u0628\u0651\u064f"])
def test_equivalent_spellings_are_no_error(text):
    other = normalize("NFD", text)
    assert other != text and word_distance(text, other) == char_distance(other, text) == 0


def test_characters_are_counted_composed():
    reference, heard = normalize("NFD", "한국 말"), normalize("NFD", "한굴 말")
    assert (char_distance(reference, heard), char_length(reference)) == (1, 4)
    assert word_distance(reference, heard) == 1
