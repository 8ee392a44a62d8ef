"""Whole files of every kind are read, and no damaged one passes for whole."""

import os

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import Resampler, blocks, load, resample
from tests.audio.support import (
    LOSSLESS,
    LOSSY,
    SECONDS,
    encoded,
    error_between,
    pitch_at,
    salvaged,
    stored,
    sweep,
)

pytestmark = pytest.mark.filterwarnings("error")  # PyAV warns of what it is about to remove


@pytest.mark.parametrize("kind", LOSSLESS + LOSSY)
def test_every_format_gives_the_signal_whole_and_in_segments(read, kind):
    tolerance = 1e-4 if kind in LOSSLESS else 0.04
    samples = read(encoded(kind))
    assert 0 <= len(samples) - SECONDS * 16000 <= 1600
    assert error_between(samples, sweep(16000)) < tolerance

    segment = read(encoded(kind), offset=2.5, duration=1.0)
    assert len(segment) == 16000
    shifts = range(-16, 17) if "webm" in kind else [0]  # its times are whole milliseconds
    assert (
        min(error_between(segment, sweep(16000)[40000 + n :][:16000]) for n in shifts) < tolerance
    )


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_any_rate_and_channel_count_become_the_models(tmp_path, rate):
    channels = np.stack([sweep(rate), 2 * sweep(rate), 0 * sweep(rate)], axis=1)
    soundfile.write(path := tmp_path / "a.wav", channels, rate)
    samples = load(Clip(path), 16000)
    np.testing.assert_allclose(samples[200:-200], sweep(16000)[200:-200], atol=1e-3)
    np.testing.assert_array_equal(np.concatenate(list(blocks(path, 16000))), samples)


@given(st.lists(st.integers(0, 5000), max_size=6).map(sorted))
def test_resampling_in_pieces_equals_resampling_whole(cuts):
    samples, resampler = sweep(44100)[:5000], Resampler(44100, 16000)
    pieces = [resampler.feed(piece) for piece in np.split(samples, cuts)]
    whole = resample(samples, 44100, 16000)
    np.testing.assert_array_equal(np.concatenate([*pieces, resampler.finish()]), whole)


def test_a_segment_past_the_end_is_named(read):
    with pytest.raises(AudioError, match=r"ends at 4\.00 s"):
        read(encoded("WAV PCM_16"), offset=3.0, duration=2.0)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "a.wav")
    with pytest.raises(AudioError, match="pipe or device"):
        load(Clip(tmp_path / "a.wav"), 16000)


# This MP4's index is at its end, and this Vorbis file has one page of sound.
@pytest.mark.parametrize("kind", sorted({*LOSSLESS, *LOSSY} - {"mp4 aac", "OGG VORBIS"}))
def test_what_survives_a_cut_can_be_salvaged(tmp_path, kind):
    content = encoded(kind)
    samples, sound = salvaged(tmp_path, content[: int(0.85 * len(content))])
    assert [fault.problem for fault in sound.faults] == ["truncated"]
    assert pitch_at(samples, 0.7) == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize("kind", ["FLAC PCM_16", "ogg libopus", "mp3 libmp3lame"])
def test_damage_in_the_middle_is_named_and_what_follows_keeps_its_time(read, tmp_path, kind):
    content = bytearray(encoded(kind))
    content[(at := len(content) * 2 // 5) : at + 512] = bytes(512)
    with pytest.raises(AudioError, match="damaged"):
        read(content)
    samples, sound = salvaged(tmp_path, content)
    assert sound.faults
    assert pitch_at(samples, 3.5) == pytest.approx(3.5, abs=0.25 if "mp3" in kind else 0.03)


@pytest.mark.parametrize(
    ("right", "mixed", "remark"),
    [
        (-sweep(16000), sweep(16000), "cancel"),
        (sweep(16000)[::-1], (sweep(16000) + sweep(16000)[::-1]) / 2, "different sound"),
        (sweep(16000) / 2, sweep(16000) * 0.75, None),
        (sweep(16000) * 0, sweep(16000) / 2, None),
    ],
    ids=["opposite", "two speakers", "quieter", "silent"],
)
def test_channels(read, tmp_path, right, mixed, remark):
    content = stored(np.stack([sweep(16000), right], axis=1))
    samples, sound = salvaged(tmp_path, content)
    np.testing.assert_allclose(samples, mixed, atol=1e-6)
    assert [remark in found for found in sound.remarks] == ([True] if remark else [])
    np.testing.assert_array_equal(read(content, channel=1), right)
    with pytest.raises(AudioError, match="no channel 2"):
        read(content, channel=2)
