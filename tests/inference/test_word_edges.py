import pytest

from deepspeech_pt.inference.word_edges import Pauses


def between(speech, letters, last, following):
    return Pauses(speech, 20, letters).between(last, following)


def test_a_cut_lies_in_the_pause_after_an_echo():
    end, start = between([(1, 4.5), (6, 8)], [2, 2.9, 6.1], 3, 6.1)
    assert (end.cut, start.cut) == pytest.approx((4.9, 5.6))
    assert end.pause == start.pause == pytest.approx(1.5, abs=0.02)


def test_where_noise_hides_the_pauses_a_stretch_without_letters_is_one():
    end, start = between([(0, 20)], [2, 2.9, 6], 3, 6)
    assert 3.5 <= end.cut <= start.cut <= 5.7 and end.pause and start.pause


def test_speech_that_the_text_omits_is_no_pause():
    end, start = between([(0, 20)], [2.9, *(3.1 + n / 10 for n in range(29)), 6], 3, 6)
    assert end.pause == start.pause == 0


@pytest.mark.parametrize(("pause", "is_clear"), [(0.2, False), (0.5, True)])
def test_only_a_clear_pause_parts_a_word_from_such_speech(pause, is_clear):
    speech, letters = [(1, 3), (3 + pause, 5), (6, 8)], [2.9, 3.6, 4, 4.4, 4.8, 6.1]
    end, start = between(speech, letters, 3, 6.1)
    assert bool(end.pause) == is_clear and start.pause
