import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.inference import vad
from tests.inference.support import RATE, SPEECH, STEADY_SOUNDS, cut, joined, steady

VOICE = SPEECH / np.float32(32768)


@pytest.mark.parametrize("rate", [4000, 8000, 22050, 48000])
def test_white_noise_has_its_power_per_hertz_in_every_band(rate):
    powers = vad.band_powers(steady("hiss", 10 * rate, rate, 0.1), rate)
    np.testing.assert_allclose(powers.mean(axis=0), 0.1**2 / (rate / 2), rtol=0.1)
    assert len(powers) == pytest.approx(10 * vad.FRAMES_PER_SECOND, abs=2)


@given(sizes=st.lists(st.integers(0, 3000), max_size=10))
def test_pieces_give_the_same_bits_as_the_whole(sizes):
    meter = vad.BandMeter(RATE)
    pieces = np.concatenate([meter.feed(piece) for piece in cut(VOICE, sizes)])
    np.testing.assert_array_equal(pieces, vad.band_powers(VOICE, RATE))


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("level", [1e-3, 0.3])
@pytest.mark.parametrize("kind", STEADY_SOUNDS)
def test_a_steady_sound_is_not_active_however_loud(kind, level, is_live):
    powers = vad.band_powers(steady(kind, 20 * 8000, 8000, level), 8000)
    activity = vad.detect(powers, is_live=is_live)
    assert not activity.active.any() and not activity.speech.any()


def test_the_floor_follows_a_fan_that_is_switched_on_and_off():
    sound = steady("pink noise", 24 * 8000, 8000, 1e-3)
    sound[8 * 8000 : 16 * 8000] *= 30
    assert vad.detect(vad.band_powers(sound, 8000)).speech.sum() < 0.3 * vad.FRAMES_PER_SECOND


@pytest.mark.parametrize("kind", STEADY_SOUNDS)
def test_speech_is_found_under_a_louder_steady_sound(kind):
    clean, spans = joined([VOICE] * 2, [3, 4], RATE)
    noisy = clean + steady(kind, len(clean), RATE, 1.2 * VOICE.std())
    active = vad.detect(vad.band_powers(noisy, RATE)).active
    energies = vad.band_powers(clean, RATE).sum(axis=1)
    assert energies[active].sum() > 0.9 * energies.sum()
    assert not active[: int((spans[0][0] - 1.2) * vad.FRAMES_PER_SECOND)].any()


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("bands", [2, 12])
def test_a_burst_is_found_in_audio_of_any_length(bands, is_live):
    for length in (*range(64), 249, 250, 251, 300):
        powers = np.full((length, bands), 1e-9, np.float32)
        powers[-14:] *= np.resize([1e4, 3e4], len(powers[-14:]))[:, None]
        activity = vad.detect(powers, is_live=is_live)
        assert [len(each) for each in activity] == [length] * 3
        if length >= vad.SHORTEST_STEADY:
            assert activity.speech[-14:].all() and not activity.speech[:-16].any()
            np.testing.assert_allclose(activity.loudness[:-16], 1, rtol=1e-5)
