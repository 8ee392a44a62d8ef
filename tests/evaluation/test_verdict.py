import csv
import random

import pytest

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.evaluation.results import RowResult, SetResult
from deepspeech_pt.evaluation.verdict import is_deaf, is_no_worse
from tests.support import DEMO

with (DEMO / "test.csv").open() as file:
    SAID = [row["transcript"] for row in csv.DictReader(file)]


def result(write, said=SAID):
    rows = (Row(DEMO, line, Clip(""), text) for line, text in enumerate(said))
    return SetResult("test", [RowResult.compare(row, write(row.transcript), 0) for row in rows])


def with_errors(share):
    chance = random.Random(0)
    return lambda text: "".join("#" if chance.random() < share else letter for letter in text)


@pytest.mark.parametrize(
    ("write", "deaf"),
    [
        (lambda _: "", True),
        (lambda _: "e", True),
        (lambda text: ("the a to an " * 9)[: len(text) * 3 // 4], True),
        (with_errors(0.75), False),
        (with_errors(0.3), False),
    ],
    ids=["empty", "one letter", "common letters", "poor", "fair"],
)
def test_a_model_is_deaf_if_its_text_does_not_follow_the_audio(write, deaf):
    assert is_deaf(result(write)) == deaf


def test_more_wrong_letters_are_always_worse_and_more_wrong_words_sometimes():
    said = ["aaaaaaaaaa bbbbbbbbbb"]
    one_word, both_words = (result(lambda _, t=t: t, said) for t in ("x bbbbbbbbbb", said[0][1:-1]))
    one_letter = result(lambda text: text[1:], said)
    assert is_no_worse(both_words, one_word) and not is_no_worse(one_word, both_words)
    assert is_no_worse(one_letter, one_letter) and not is_no_worse(both_words, one_letter)
