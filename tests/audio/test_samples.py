"""The scale of floats follows the mass of the samples."""

import numpy as np
import pytest

from deepspeech_pt.audio.clip import AudioError
from deepspeech_pt.audio.samples import as_floats
from deepspeech_pt.base.errors import InputError
from tests.audio.support import salvaged, stored, sweep


@pytest.mark.parametrize("format", ["WAV", "AIFF", "CAF"])
@pytest.mark.parametrize("bits", [15, 23, 31])
def test_integers_saved_as_floats_are_scaled(read, format, bits):
    samples = read(stored(sweep(16000) * 2**bits, format=format))
    np.testing.assert_array_equal(samples, sweep(16000))


def test_quiet_integers_are_scaled_but_a_loud_float_recording_is_not(read):
    quiet = np.round(sweep(16000) * 50)
    np.testing.assert_array_equal(read(stored(quiet)), quiet / 32768)
    np.testing.assert_array_equal(read(stored(sweep(16000) * 50)), sweep(16000) * 50)


@pytest.mark.parametrize("spike", [20, 300, -32768, 1e12])
@pytest.mark.parametrize("at", [0, 30 * 16000, 40 * 16000, -1])  # in silence, and in each block
def test_a_wild_sample_spoils_no_other(read, tmp_path, spike, at):
    expected = np.concatenate([np.zeros(33 * 16000, np.float32), *3 * [sweep(16000)]])
    (samples := expected.copy())[at], expected[at] = spike, 0
    heard, sound = salvaged(tmp_path, stored(samples))
    np.testing.assert_array_equal(heard, expected)
    assert not sound.faults and ["far beyond" in remark for remark in sound.remarks] == [True]
    np.testing.assert_array_equal(as_floats(samples), expected)


def test_a_wild_sample_does_not_change_the_scale_of_integers(read):
    (samples := sweep(16000) * 2**15)[0] = 1e7
    np.testing.assert_array_equal(read(stored(samples)), sweep(16000))


def test_a_burst_of_wild_samples_is_damage_and_the_rest_survives(read, tmp_path):
    (samples := sweep(16000))[1000:3000] = 300
    with pytest.raises(AudioError, match="vast samples"):
        read(stored(samples))
    np.testing.assert_array_equal(salvaged(tmp_path, stored(samples))[0][3000:], samples[3000:])


def test_an_array_on_the_scale_of_integers_is_refused():
    with pytest.raises(InputError, match="Divide them by 32768"):
        as_floats(sweep(16000)[:320] * 2**15)
