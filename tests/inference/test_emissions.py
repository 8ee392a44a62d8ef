from itertools import pairwise

import numpy as np
import pytest

from deepspeech_pt.inference import emissions
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.inference.pauses import SpeechSegment


def test_speech_without_pauses_is_heard_in_windows_that_leave_no_gap(exported, monkeypatch):
    """Segments that were cut only for their length, and then one after a pause."""
    acoustic = open_acoustic_model(exported)
    rate = acoustic.description.features.sample_rate

    def split(blocks, *_):
        (samples,) = blocks
        for start, end in rate * np.array([(0, 29), (29, 30), (30, 50), (52, 54)]):
            yield SpeechSegment(samples[start:end], start, (start, end))

    monkeypatch.setattr(emissions, "split_at_pauses", split)
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 55 * rate).astype(np.float32)
    heard = emissions.Emissions(acoustic, iter([noise]))
    *spans, last = [(first, first + len(part)) for first, part in heard]
    assert (spans[0][0], spans[-1][1], *last) == pytest.approx((0, 2500, 2600, 2700), abs=2)
    assert all(a[0] < b[0] < a[1] - 25 and a[1] - a[0] <= 800 for a, b in pairwise(spans))
    assert (heard.speech, heard.duration) == ([(0, 50), (52, 54)], 55)
