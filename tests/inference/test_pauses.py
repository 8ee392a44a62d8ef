import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_pt.inference.pauses import Endpointer, split_at_pauses
from deepspeech_pt.inference.settings import PauseSettings
from tests.inference.support import STEADY_SOUNDS, cut, joined, read_aloud, steady, syllables

RATE = 8000
ALWAYS = PauseSettings(split_above=0)


def utterance(seconds, level=0.2):
    return syllables(seconds, RATE, level)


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


def live(blocks, pauses=ALWAYS):
    """Each utterance's start and samples, and the seconds that had been fed when it ended."""
    endpointer, found, pieces, fed = Endpointer(RATE, pauses), [], [], 0
    for block in [*blocks, None]:
        fed += 0 if block is None else len(block)
        for piece in (
            filter(None, [endpointer.finish()]) if block is None else endpointer.feed(block)
        ):
            pieces.append(piece)
            if piece.is_last:
                samples = np.concatenate([each.samples for each in pieces])
                found.append((pieces[0].start, samples, fed / RATE))
                pieces = []
    return found


def in_ticks(recording):
    return np.split(recording, range(RATE // 10, len(recording), RATE // 10))


@pytest.mark.parametrize("level", [0, 3e-4])
def test_live_utterances_end_soon_after_their_speech_and_leave_the_silence_out(level):
    clips = [utterance(1, loudness) for loudness in (0.8, 0.01, 0.3, 0.3)]
    recording, spans = joined([*clips, clips[0][:0]], [3, 0.6, 40, 1, 9], RATE)
    found = live(in_ticks(recording + noise(len(recording), level)))
    for (start, samples, heard), (first, last) in zip(found, spans[:-1], strict=True):
        assert first - 0.15 <= start / RATE <= first
        assert last - 0.01 <= (start + len(samples)) / RATE <= last + (0.35 if level else 0)
        assert last + 0.29 <= heard <= last + 0.45


@settings(max_examples=15)
@given(
    lengths=st.lists(st.floats(0.3, 35), min_size=1, max_size=3),
    gap=st.floats(0.05, 8),
    sizes=st.lists(st.integers(0, 30_000), max_size=8),
    split_above=st.sampled_from([0, 0, 3]),
)
def test_no_live_speech_is_lost_or_repeated_however_it_arrives(lengths, gap, sizes, split_above):
    recording, _ = joined(list(map(utterance, lengths)), [gap] * len(lengths), RATE)
    pauses, rebuilt = PauseSettings(split_above=split_above), np.zeros_like(recording)
    found = live(cut(recording, sizes), pauses)
    for start, samples, _ in found:
        assert len(samples) <= (30.2 + split_above) * RATE
        rebuilt[start : start + len(samples)] += samples
    assert np.abs(rebuilt - recording).max() < 0.03
    assert [(a, len(b)) for a, b, _ in found] == [
        (a, len(b)) for a, b, _ in live([recording], pauses)
    ]


@pytest.mark.parametrize("speech", [0, 1], ids=["no speech found", "speech"])
def test_a_live_clip_without_a_pause_is_heard_whole(speech):
    recording = noise(3 * RATE + 17, 1e-3)
    recording[-RATE:] += speech * utterance(1)
    ((start, samples, _),) = live(in_ticks(recording[RATE:]))
    assert start == 0 and np.array_equal(samples, recording[RATE:])


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    path = tmp_path_factory.mktemp("talk") / "talk.wav"
    _, spans = read_aloud(path, 8)
    return soundfile.read(path, dtype="float32")[0][::2].copy(), spans


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("kind", STEADY_SOUNDS)
def test_speech_under_a_louder_steady_sound_is_cut_at_its_pauses_and_heard(talk, kind, is_live):
    clean, spans = talk
    noisy = clean + steady(kind, len(clean), RATE, 1.5 * clean.std())
    if is_live:
        parts = [(start, len(samples)) for start, samples, _ in live([noisy])]
    else:
        parts = [(each.start, len(each.samples)) for each in split_at_pauses([noisy], RATE, ALWAYS)]
    heard = sum(np.square(clean[start : start + length]).sum() for start, length in parts)
    assert heard > 0.97 * np.square(clean).sum()
    assert len(spans) / 2 <= len(parts) <= 2 * len(spans)


def test_a_faint_sound_beside_loud_speech_is_heard_with_it():
    recording, spans = joined(
        [utterance(1), utterance(0.4, 0.001), utterance(1)], [2, 0.4, 3], RATE
    )
    first, _ = split_at_pauses([recording + noise(len(recording), 1e-3)], RATE, ALWAYS)
    assert (
        first.speech[1] / RATE
        < spans[1][0]
        < spans[1][1]
        < (first.start + len(first.samples)) / RATE
    )


def test_a_microphone_that_starts_muted_still_has_pauses():
    recording, spans = joined([utterance(1)] * 2, [1.5, 1], RATE)
    recording[RATE // 2 :] += noise(len(recording) - RATE // 2, 1e-3)
    assert [heard < spans[1][0] for *_, heard in live(in_ticks(recording))] == [True, False]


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
