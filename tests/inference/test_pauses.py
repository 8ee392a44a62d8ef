import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_pt.inference.pauses import ends_in_pause, split_at_pauses
from deepspeech_pt.inference.settings import PauseSettings
from tests.inference.support import cut, joined

RATE = 8000
ALWAYS = PauseSettings(split_above=0)


def utterance(seconds, level=0.2):
    """A tone in syllables, with dips that are too short to be pauses."""
    time = np.arange(int(seconds * RATE)) / RATE
    syllables = 0.03 + np.abs(np.cos(np.pi * 4 * time)) ** 2
    return (level * syllables * np.cos(2 * np.pi * 700 * time)).astype(np.float32)


def noise(length, level):
    return level * np.random.default_rng(0).standard_normal(length, np.float32)


def speech_in(recording, pauses=ALWAYS):
    segments = split_at_pauses([recording], RATE, pauses)
    return [(segment.speech[0] / RATE, segment.speech[1] / RATE) for segment in segments]


@pytest.mark.parametrize("background", ["silence", "hiss", "hum"])
def test_each_utterance_is_found_beside_much_louder_ones(background):
    rng = np.random.default_rng(1)
    clips = [utterance(rng.integers(2, 30) / 4, level) for level in [0.8, 0.008] * 20]
    recording, spans = joined(clips, rng.uniform(0.45, 3, len(clips)), RATE)
    if background != "silence":
        recording += noise(len(recording), 3e-4)
    if background == "hum":
        recording += 0.05 * np.sin(2 * np.pi * 60 / RATE * np.arange(len(recording))).astype("f4")
    np.testing.assert_allclose(speech_in(recording), spans, atol=0.06)


@settings(max_examples=15)
@given(
    lengths=st.lists(st.floats(0.3, 70), min_size=1, max_size=4),
    gap=st.floats(0.05, 70),
    sizes=st.lists(st.integers(0, 600_000), max_size=5),
)
def test_no_speech_is_lost_or_repeated_however_the_blocks_fall(lengths, gap, sizes):
    recording, _ = joined(list(map(utterance, lengths)), [gap] * len(lengths), RATE)
    segments = list(split_at_pauses(cut(recording, sizes), RATE, ALWAYS))
    rebuilt = np.zeros_like(recording)
    for segment in segments:
        assert len(segment.samples) <= 30.2 * RATE
        rebuilt[segment.start : segment.start + len(segment.samples)] += segment.samples
    assert np.abs(rebuilt - recording).max() < 0.03  # only the depth of a dip
    assert all(a.start + len(a.samples) <= b.start for a, b in pairwise(segments))
    whole = split_at_pauses([recording], RATE, ALWAYS)
    assert [(s.start, s.speech) for s in segments] == [(s.start, s.speech) for s in whole]


def test_a_short_recording_is_taken_whole():
    recording, _ = joined([utterance(1)] * 3, [1, 1, 1], RATE)
    (segment,) = split_at_pauses(cut(recording, [5, 9000]), RATE, PauseSettings())
    np.testing.assert_array_equal(segment.samples, recording)


def test_min_pause_decides_what_is_split():
    recording, _ = joined([utterance(1)] * 3, [1, 0.5, 1.5], RATE)
    counts = [
        len(speech_in(recording, PauseSettings(split_above=0, min_pause=pause)))
        for pause in (0.4, 0.6, 2)
    ]
    assert counts == [3, 2, 1]


@pytest.mark.parametrize("level", [0, 0.05])
def test_a_steady_background_and_a_click_hold_no_speech(level):
    recording = noise(130 * RATE, level)
    recording[5 * RATE + 80] = 1
    assert speech_in(recording) == []


def test_a_live_recording_ends_in_a_pause_only_after_speech():
    recording = np.concatenate([np.zeros(RATE, np.float32), utterance(1), np.zeros(RATE, "f4")])
    recording += noise(len(recording), 1e-3)
    found = [ends_in_pause(recording[: int(end * RATE)], RATE, 0.3) for end in (0, 1, 2, 2.2, 2.4)]
    assert found == [False, False, False, False, True]


def test_memory_does_not_grow_with_the_recording():
    block, _ = joined([utterance(4)], [1], RATE)

    def peak(minutes):
        tracemalloc.start()
        try:
            blocks = (block.copy() for _ in range(12 * minutes))
            assert sum(1 for _ in split_at_pauses(blocks, RATE, ALWAYS)) == 12 * minutes
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(30) < 1.1 * peak(3)
