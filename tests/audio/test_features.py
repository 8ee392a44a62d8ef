import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import InputError, mfcc
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.audio.features import FeatureExtractor
from tests.support import FIXTURES

REFERENCES = [
    ("silence_then_speech_16000", 32, 20),
    ("speech_8000", 32, 20),
    ("speech_16000", 25, 10),
    ("speech_16000", 32, 20),
    ("speech_22050", 40, 20),
    ("speech_48000", 32, 20),
]

spectral_settings = st.builds(
    FeatureSettings,
    st.sampled_from(["mfcc", "log_mel"]),
    st.sampled_from([1000, 8000, 11025, 16000, 22050, 44100]),
    st.floats(2, 70),
    st.floats(1, 70),
)


def noise(length, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, length).astype(np.float32)


def numpy_power(samples, settings):
    size = settings.window_samples
    windows = np.lib.stride_tricks.sliding_window_view(samples.astype(float), size)
    tapered = windows[:: settings.step_samples] * np.hanning(size + 1)[:-1]
    return np.abs(np.fft.rfft(tapered, 1 << (size - 1).bit_length())) ** 2


def numpy_mfcc(power, rate, upper_frequency=None):
    def mel(hertz):
        return 1127 * np.log1p(hertz / 700)

    hertz = np.linspace(0, rate / 2, power.shape[1])
    edges = np.linspace(mel(20), mel(upper_frequency or rate / 2), 42)
    filters = np.array([np.interp(mel(hertz), edges[b : b + 3], [0, 1, 0]) for b in range(40)])
    filters[:, : int(1.5 + 20 / hertz[1])] = 0
    cosines = np.cos(np.pi / 40 * np.outer(np.arange(40) + 0.5, np.arange(26)))
    return np.log(np.maximum(np.sqrt(power) @ filters.T, 1e-12)) @ cosines * np.sqrt(2 / 40)


@pytest.mark.parametrize(("name", "win_len", "win_step"), REFERENCES)
def test_both_paths_match_tensorflow(name, win_len, win_step):
    samples, rate = soundfile.read(FIXTURES / "mfcc" / f"{name}.wav", dtype="float32")
    expected = np.load(FIXTURES / "mfcc" / f"{name}.win{win_len}.step{win_step}.npy")
    portable = FeatureExtractor(FeatureSettings("mfcc", rate, win_len, win_step), portable=True)
    assert portable.instruction_set == "portable"
    for features in mfcc(samples, rate, win_len, win_step), portable(samples):
        assert (features.shape, features.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(features, expected, rtol=0, atol=1e-3)


@given(spectral_settings, st.integers(0, 20))
def test_any_rate_window_and_step_match_numpy(settings, extra_frames):
    samples = noise(settings.window_samples + extra_frames * settings.step_samples)
    extractor = FeatureExtractor(settings)
    power = numpy_power(samples, settings)
    np.testing.assert_allclose(extractor.spectrogram(samples), power, atol=1e-5 * power.max())
    if settings.kind == "mfcc":
        expected = numpy_mfcc(power, settings.sample_rate)
        np.testing.assert_allclose(extractor(samples), expected, rtol=0, atol=1e-3)


def test_the_filters_can_stop_below_half_the_rate():
    settings, samples = FeatureSettings(upper_frequency=4000), noise(4000)
    expected = numpy_mfcc(numpy_power(samples, settings), 16000, 4000)
    np.testing.assert_allclose(FeatureExtractor(settings)(samples), expected, rtol=0, atol=1e-3)


@given(spectral_settings, st.integers(0, 6000))
def test_stages_and_instruction_sets_give_the_same_bits(settings, length):
    samples = noise(length)
    extractor = FeatureExtractor(settings)
    whole = extractor(samples)
    assert whole.shape == (settings.frames_in(length), settings.width)
    assert np.array_equal(extractor.from_spectrogram(extractor.spectrogram(samples)), whole)
    assert np.array_equal(FeatureExtractor(settings, portable=True)(samples), whole)


@given(
    spectral_settings | st.just(FeatureSettings("waveform")),
    st.lists(st.integers(0, 6000), max_size=30),
    st.booleans(),
)
def test_streamed_equals_whole(settings, cuts, portable):
    samples = noise(6000)
    extractor = FeatureExtractor(settings, portable)
    stream = extractor.stream()
    frames = [stream.feed(chunk) for chunk in np.split(samples, sorted(cuts))]
    assert np.array_equal(np.concatenate(frames), extractor(samples))


def test_a_stream_keeps_nothing_of_a_buffer_that_the_caller_reuses():
    samples, buffer = noise(3000), np.empty(300, np.float32)
    stream, frames = FeatureExtractor(FeatureSettings()).stream(), []
    for chunk in samples.reshape(10, 300):
        buffer[:] = chunk
        frames.append(stream.feed(buffer))
    assert np.array_equal(np.concatenate(frames), mfcc(samples))


@given(spectral_settings.filter(lambda settings: settings.kind == "log_mel"))
def test_no_log_mel_band_is_empty(settings):
    extractor = FeatureExtractor(settings)
    flat = np.ones_like(extractor.spectrogram(noise(settings.window_samples)))
    assert extractor.from_spectrogram(flat).min() > -1e-5


@pytest.mark.parametrize("rate", [8000, 16000])
def test_log_mel_puts_a_tone_in_its_band_and_silence_near_quiet_noise(rate):
    extractor = FeatureExtractor(FeatureSettings("log_mel", rate, 20, 10))
    peaks = 700 * np.expm1(np.linspace(np.log1p(20 / 700), np.log1p(rate / 1400), 66))[1:-1]
    for band in 20, 40, 60:
        tone = np.sin(2 * np.pi * peaks[band] / rate * np.arange(rate)).astype(np.float32)
        loud, soft = extractor(tone).mean(axis=0), extractor(tone / 10).mean(axis=0)
        assert loud.argmax() == band
        assert loud[band] - soft[band] == pytest.approx(np.log(100), abs=1e-4)
    silence = extractor(np.zeros(rate, np.float32))
    assert 0 < extractor(noise(rate) / 1000).mean() - silence.mean() < 4


def test_a_waveform_is_its_own_feature():
    samples = noise(50)
    features = FeatureExtractor(FeatureSettings("waveform"))(samples)
    assert np.array_equal(features, samples[:, None])
    assert not np.shares_memory(features, samples)


def test_an_extractor_pickles_and_serves_threads():
    extractor = pickle.loads(pickle.dumps(FeatureExtractor(FeatureSettings())))
    clips = [noise(40000, seed) for seed in range(32)]
    with ThreadPoolExecutor(4) as pool:
        for clip, features in zip(clips, pool.map(extractor, clips), strict=True):
            assert np.array_equal(features, mfcc(clip))


def test_mfcc_converts_what_has_one_meaning():
    pcm = (noise(2000) * 32768).astype(np.int16)
    floats = pcm.astype(np.float32) / 32768
    read_only = np.frombuffer(floats.tobytes(), np.float32)
    strided = np.repeat(floats, 2)[::2]
    forms = pcm, pcm.astype(">i2"), floats.astype(float), floats.tolist(), read_only, strided
    for samples in (*forms, floats[None], floats[:, None]):
        assert np.array_equal(mfcc(samples, np.int64(16000)), mfcc(floats, 16000.0))
    assert mfcc([]).shape == mfcc(floats[:511]).shape == (0, 26)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros((900, 2), np.float32), r"shape \(900, 2\)"),
        (np.zeros(900, np.int32), "int32"),
        (np.zeros(900, np.complex64), "complex64"),
        (b"RIFF", "int16"),
        (0.5, "shape"),
        (np.insert(noise(900), 100, np.nan), "NaN"),
        (np.insert(noise(900), 100, np.inf), "infinite"),
    ],
)
def test_mfcc_refuses_other_samples(samples, message):
    with pytest.raises(InputError, match=message):
        mfcc(samples)


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"sample_rate": 16}, "--audio_sample_rate"),
        ({"sample_rate": 8000.5}, "--audio_sample_rate"),
        ({"sample_rate": "8000"}, "--audio_sample_rate"),
        ({"sample_rate": 6000, "upper_frequency": 4000}, "--audio_sample_rate"),
        ({"win_len": 0.032}, "--feature_win_len"),
        ({"win_len": float("nan")}, "--feature_win_len"),
        ({"win_step": 0.02}, "--feature_win_step"),
        ({"win_step": -20}, "--feature_win_step"),
    ],
)
def test_bad_settings_name_their_flag(settings, flag):
    with pytest.raises(InputError, match=flag):
        FeatureSettings(**settings)


def test_a_spectrogram_of_another_size_is_refused():
    with pytest.raises(ValueError, match="bins"):
        FeatureExtractor(FeatureSettings()).from_spectrogram(np.ones((3, 129), np.float32))
