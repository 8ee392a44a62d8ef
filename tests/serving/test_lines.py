import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.serving.lines import EditorLine, PeakMeter

HEARD = [("we", 1, 1.5, 0.9, True), ("fall", 2, 2.6, 0.4, True), ("you", 3, 3.5, 0.8, True)]


def timed(text, words=HEARD, start=0.5, end=4):
    found = EditorLine(start, end, text, words).segment().words
    return [(word.text, round(word.start_time, 3), round(word.end_time, 3)) for word in found]


def test_words_that_stay_keep_their_times_and_new_ones_share_those_that_they_replace():
    assert timed("we do call you") == [
        ("we", 1, 1.5),
        ("do", 2, 2.2),
        ("call", 2.2, 2.6),
        ("you", 3, 3.5),
    ]
    assert timed("a bc", []) == [("a", 0.5, 1.667), ("bc", 1.667, 4)]
    assert timed("you", start=2.8) == [("you", 3, 3.5)]


def test_a_script_without_spaces_goes_by_letter():
    heard = [("語", 1, 2, 1, True), ("言", 2, 3, 1, False)]
    assert EditorLine(0, 4, "語言学 x", heard).segment().text == "語言学 x"
    assert timed("語言学", heard)[:2] == [("語", 1, 2), ("言", 2, 3)]


@given(st.lists(st.sampled_from(["we", "fall", "you", "10\u00a0km"])), st.floats(0, 3))
def test_any_text_comes_back_in_order_within_its_line(words, start):
    found = timed(" ".join(words), start=start)
    times = [round(start, 3), *(time for _, *span in found for time in span), 4]
    assert [text for text, *_ in found] == words and times == sorted(times)


@pytest.mark.parametrize("rate", [8000, 11025, 22050])
@given(cuts=st.lists(st.integers(0, 5000), max_size=6))
def test_peaks_do_not_depend_on_the_blocks(rate, cuts):
    samples = np.random.default_rng(0).uniform(-1, 1, 5000).astype("f4") ** 101
    meter = PeakMeter(rate)
    list(meter.measuring(np.split(samples, sorted(cuts))))
    owners = np.arange(5000) * 100 // rate
    expected = [int(255 * np.sqrt(abs(samples[owners == n]).max())) for n in np.unique(owners)]
    assert list(meter.peaks) == expected
