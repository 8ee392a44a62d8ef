import math
from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt._native import keywords as native
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.keywords import (
    pause_records,
    records_of,
    spoken_keyword,
    spotter_for,
    typed_keywords,
)
from deepspeech_pt.text.alphabet import Alphabet
from tests.support import describe

LATIN = Alphabet(tuple(" abcdefghijklmnopqrstuvwxyz"))


def said(text, alphabet=LATIN):
    """A frame for each label, and two of blank after it."""
    labels = [each for label in alphabet.encode(text) for each in (label, *[alphabet.blank] * 2)]
    scores = np.full((len(labels), len(alphabet) + 1), -14, np.float32)
    scores[np.arange(len(labels)), labels] = 0
    return scores


def hits(query, *parts, alphabet=LATIN, threshold=0.5):
    """Each one's first frame, end and score. A part is a text, or the frames of a pause."""
    model = describe(alphabet)
    (keyword,) = typed_keywords([query], model)
    spotter = spotter_for([keyword], model, threshold)
    for part in (*parts, 0):
        is_pause = isinstance(part, int)
        spotter.feed(
            pause_records(part, alphabet) if is_pause else records_of(said(part, alphabet))
        )
    return [(round(a), round(b), keyword.score(p)) for _, a, b, p in spotter.take(math.inf)]


@given(
    st.lists(st.lists(st.integers(0, 40), min_size=3, max_size=3), min_size=5, max_size=6),
    st.lists(st.integers(0, 1), min_size=1, max_size=3),
)
def test_probability_and_times_are_those_of_all_paths_counted_one_by_one(costs, labels):
    blank, edge, size = 3, 2, native.CLASSES
    rows = [([a, b, 255, c], 1) for a, b, c in costs] + [([255, 255, 0, 255], 0)]
    records = [
        [*(row * size)[:size], 255, span, *(n % 4 for n in range(size))] for row, span in rows
    ]
    spotter = native.Spotter(
        [(0, labels, 1, False, False)],
        [0],
        blank=blank,
        edges=[edge],
        missing_edge=0,
        decay=[1] * 256,
    )
    spotter.feed(np.array(records, np.uint8))
    sums = np.zeros(3)
    for path in product(range(3), repeat=len(costs)):
        if [label for label, _ in groupby(path) if label < 2] == labels:
            written = np.flatnonzero(np.array(path) < 2)
            cost = sum(row[label] for row, label in zip(costs, path, strict=True))
            sums += math.exp(-cost / native.COSTS_PER_NAT) * np.array(
                [1, written[0], written[-1] + 1]
            )
    _, start, end, probability = max(spotter.take(math.inf).tolist(), key=lambda hit: hit[3])
    assert (probability, start, end) == pytest.approx((sums[0], *sums[1:] / sums[0]), 0.02, 0.02)


def test_each_occurrence_is_one_hit_with_its_times():
    found = hits("canoe", "a canoe canoe", 100, "canoe")
    assert [hit[:2] for hit in found] == [(6, 19), (24, 37), (139, 152)]
    assert min(hit[2] for hit in found) > 0.99


def test_a_whole_word_outranks_a_part_of_one_unless_a_star_opens_that_end():
    whole, start, inside = (hit[2] for hit in hits("can", "can canoe scant", threshold=0.005))
    assert whole > 0.9 and 0.5 > start > inside
    assert [len(hits(query, "can canoe scant")) for query in ("can*", "*can*")] == [2, 3]


def test_a_phrase_spans_a_short_pause_and_no_long_one():
    assert [len(hits("fish trap", "fish", pause, "trap")) for pause in (25, 150, 5000)] == [1, 0, 0]


def test_a_wrong_letter_costs_a_short_word_more_than_a_long_phrase():
    assert not hits("cat", "cut") and hits("the old fishing trap", "the old fishing trup")


@pytest.mark.parametrize(
    ("labels", "query", "text"),
    [
        (" abcé", "E\u0301Ba!", "éba"),
        (" abcCA,", "cab", "a Cab, a"),
        ((" ", "a", "ng", "n", "g"), "nga", "a nga"),
        (" ae\u0301", "aéa", "ae\u0301a"),
        ([chr(0x4E00 + n) for n in range(3000)], "\u5000\u5100", "\u5101\u5000\u5100\u5001"),
        (None, "вечер", "добрый Вечер."),
        (None, "晚上", "他晚上好"),
    ],
    ids=["composed", "cases", "long labels", "marks", "ideographs", "bytes", "unspaced bytes"],
)
def test_any_spelling_that_the_alphabet_allows_is_found(labels, query, text):
    alphabet = Alphabet(tuple(labels)) if labels else Alphabet.of_bytes()
    assert len(hits(query, text, alphabet=alphabet)) == 1
    assert not hits(query, text[:2], alphabet=alphabet)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["naïve"], "U\\+00EF"),
        (["route 66"], "DIGIT SIX"),
        (["?!"], "no letters"),
        (["*"], "no letters"),
        ([""], "no letters"),
        (["a" * 201], "200 characters"),
        ("canoe", "list of texts"),
        ([], "list of texts"),
        ([7], "list of texts"),
    ],
)
def test_what_cannot_be_searched_for_is_refused(texts, message):
    with pytest.raises(InputError, match=message):
        typed_keywords(texts, describe(LATIN))


def test_an_example_is_found_in_either_of_its_doubtful_spellings():
    example = np.logaddexp(said("kanoes"), said("canoes")) - np.float32(math.log(2))
    spotter = spotter_for([spoken_keyword("a.wav", example, LATIN)], describe(LATIN), 0.5)
    spotter.feed(records_of(said("canoes tanks kanoes ")))
    assert spotter.take(math.inf)[:, 1].round().tolist() == [0, 39]
