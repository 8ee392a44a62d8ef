from itertools import pairwise

import numpy as np
import pytest

from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.inference.emissions import Emissions


def test_speech_without_pauses_is_heard_in_windows_that_leave_no_gap(exported):
    acoustic = open_acoustic_model(exported)
    rate = acoustic.description.features.sample_rate
    syllables = np.sin(np.arange(70 * rate) * 5 * np.pi / rate) ** 2
    sound = np.random.default_rng(0).uniform(-0.5, 0.5, len(syllables)) * syllables
    emissions = Emissions(acoustic, iter([sound.astype(np.float32)]))
    spans = [(first, first + len(part)) for first, part in emissions]
    assert spans[0][0] < 15 and spans[-1][1] > 3485
    assert all(a[0] < b[0] < a[1] - 25 and a[1] - a[0] <= 800 for a, b in pairwise(spans))
    assert emissions.duration == 70
    assert emissions.speech == [pytest.approx((0, 70), abs=0.4)]
