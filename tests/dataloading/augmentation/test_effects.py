import numpy as np
import pytest

from deepspeech_pt import mfcc
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.audio.features import FeatureExtractor
from tests.support import describe

KEY = (0, 0)
power_of = FeatureExtractor(FeatureSettings()).spectrogram


@pytest.fixture
def waveform(augmenter):
    def apply(spec, samples, key=KEY, min_frames=1, **options):
        return augmenter(spec, **options).waveform(samples, key, 0, min_frames)

    return apply


@pytest.fixture
def power(augmenter):
    def apply(spec, samples, min_frames=1):
        return augmenter(spec).spectrogram(samples, KEY, 0, min_frames)

    return apply


def amplitudes(samples):
    """Indexed by hertz, for one second of audio."""
    return np.abs(np.fft.rfft(samples)) * 2 / len(samples)


def test_overlay_sets_the_peak_ratio_and_keeps_the_peak(waveform, tone, manifest):
    mixed = waveform(f"overlay[source={manifest(tone(3000, 0.3) / 9)},snr=20]", tone(440))
    assert np.abs(mixed).max() == pytest.approx(0.5)
    assert amplitudes(mixed)[3000] / amplitudes(mixed)[440] == pytest.approx(0.1, rel=0.01)


@pytest.mark.parametrize("lengths", [(900, 1100, 700), (170_000, 165_000)], ids=["short", "long"])
def test_overlay_joins_consecutive_clips_in_a_cycle(waveform, manifest, lengths):
    ramp = np.arange(1, sum(lengths) + 1, dtype="f") / 2**19
    spec = f"overlay[source={manifest(*np.split(ramp, np.cumsum(lengths)[:-1]))},snr=-200]"
    starts = set()
    for row in range(6):
        noise = waveform(spec, np.ones(100_000, "f"), key=(0, row)).astype(float)
        places = np.round(noise / np.diff(noise).clip(0)[np.diff(noise) > 0].mean()).astype(int)
        jumps = np.diff(places)
        assert set(np.round(jumps[jumps < 0] / len(ramp), 2)) <= {-1}
        assert jumps.max() == 1
        starts.add(places[0])
    assert len(starts) == 6


def test_overlay_sums_its_layers(waveform, tone, manifest):
    source = manifest(*(tone(hertz, 5) for hertz in (1000, 2000, 3000)))
    mixed = waveform(f"overlay[source={source},layers=20]", tone(440))
    assert amplitudes(mixed)[[1000, 2000, 3000]].min() > 0.005


@pytest.mark.parametrize("delay", [0.5, 20])
def test_reverb_is_five_feedback_combs(waveform, speech, delay):
    expected = speech.astype(float)
    for prime in 17, 19, 23, 29, 31:
        spacing, comb = max(int(delay * prime / 17 * 16), 16), speech.astype(float)
        for i in range(spacing, len(comb)):
            comb[i] += 10 ** (-6 / 20) * comb[i - spacing]
        expected += comb
    expected *= np.abs(speech).max() / np.abs(expected).max()
    np.testing.assert_allclose(
        waveform(f"reverb[delay={delay},decay=6]", speech), expected, atol=1e-5
    )


@pytest.mark.parametrize("rate", [8000, 7919])
def test_resample_removes_only_what_the_rate_cannot_hold(waveform, tone, rate):
    narrow = waveform(f"resample[rate={rate}]", tone(1000) + tone(5000))
    assert len(narrow) == 16000
    np.testing.assert_allclose(narrow[200:-200], tone(1000)[200:-200], atol=2e-3)


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
def test_codec_keeps_the_timing_and_loses_more_at_a_low_bitrate(waveform, speech, rate):
    def error(bitrate):
        coded = waveform(f"codec[bitrate={bitrate}]", speech, description=describe(None, rate))
        return np.linalg.norm(coded - speech) / np.linalg.norm(speech)

    assert error(64000) < 0.15 < error(6000)


def test_volume_sets_the_peak_and_clips(waveform, speech):
    assert np.abs(waveform("volume", speech)).max() == pytest.approx(1)
    assert np.abs(waveform("volume[dbfs=-16.9897]", speech)).max() == pytest.approx(0.1)
    loud = waveform("volume[dbfs=23.0103]", speech)
    np.testing.assert_allclose(loud, (speech * 10 / np.abs(speech).max()).clip(-1, 1), atol=1e-5)


def test_speed_changes_length_and_pitch_together(waveform, tone):
    fast = waveform("speed[factor=1.25]", tone(400, 1.25))
    assert len(fast) == 16000
    assert amplitudes(fast).argmax() == 500


def test_pitch_moves_a_tone(power, tone):
    assert power_of(tone(2000))[0].argmax() == 64
    assert power("pitch[pitch=1.25]", tone(2000))[0].argmax() == 80
    lowered = power("pitch[pitch=0.5]", tone(2000))
    assert lowered.shape == (49, 257)
    assert lowered[0].argmax() == 32
    assert not lowered[:, 128:].any()


def test_tempo_stretches_time_within_its_limits(power, speech):
    plain = power_of(speech)
    assert np.array_equal(power("tempo[factor=2]", speech[:-320]), plain[:-1:2])
    np.testing.assert_allclose(power("tempo[factor=0.5]", speech)[1], plain[:2].mean(axis=0), 1e-5)
    assert len(power("tempo[factor=0.5,max_time=1000]", speech)) == 50
    assert len(power("tempo[factor=0.5,max_time=1000]", speech, min_frames=60)) == 60


def test_tempo_also_stretches_features_and_samples(augmenter):
    ramp, faster = np.arange(4000, dtype="f"), "tempo[factor=2,domain={}]".format
    frames = augmenter(faster("features")).from_features(ramp[:, None], KEY, 0)
    assert np.array_equal(frames[:, 0], ramp[::2])
    assert len(augmenter(faster("features")).from_features(ramp[:, None], KEY, 0, 3000)) == 3000
    assert np.array_equal(augmenter(faster("signal")).waveform(ramp, KEY, 0, 1), ramp[::2])


def test_warp_moves_the_inside_along_the_chosen_axis(power, speech, tone):
    plain, warped = power_of(speech), power("warp[nt=3,nf=2,wt=0.5,wf=0.5]", speech)
    assert np.array_equal(warped[[0, -1]], plain[[0, -1]])
    assert np.array_equal(warped[:, [0, -1]], plain[:, [0, -1]])
    assert not np.allclose(warped, plain)
    assert set(power("warp[wt=1]", tone(4000)).argmax(axis=1)) == {128}
    assert len(set(power("warp[wt=0,wf=1]", tone(4000)).argmax(axis=1))) > 3


def test_warp_deviates_by_a_share_of_half_the_grid_spacing(augmenter, tone):
    warp = augmenter("warp[wt=0,wf=0.25]")
    centres = [warp.spectrogram(tone(4000, 0.08), (0, row), 0, 1)[1].argmax() for row in range(300)]
    assert np.std(centres) == pytest.approx(0.25 * 257 / 2 / 2, rel=0.2)


def test_masks_zero_spans_of_the_given_size(augmenter, waveform, power, tone):
    samples = tone(440) + np.random.default_rng(0).normal(0, 0.1, 16000).astype("f")
    assert (power("frequency_mask[n=1,size=9]", samples) == 0).all(axis=0).sum() == 9
    assert power("frequency_mask[size=999,n=1]", samples).any(axis=0).sum() == 1
    assert (power("time_mask[n=1]", samples) == 0).all(axis=1).sum() == 1
    assert (power("time_mask[n=1,size=100]", samples) == 0).all(axis=1).sum() == 5
    assert (waveform("time_mask[n=1,size=100,domain=signal]", samples) == 0).sum() == 1600
    masked = augmenter("time_mask[n=2,size=40,domain=features]").from_features(
        mfcc(samples), KEY, 0
    )
    assert (masked == 0).all(axis=1).sum() == 4


def test_dropout_add_and_multiply_have_their_distributions(augmenter):
    def on_twos(spec):
        return augmenter(spec).from_features(np.full((2000, 26), 2, "f"), KEY, 0)

    dropped = on_twos("dropout[domain=features,rate=0.1]")
    assert set(dropped.flat) == {0, 2}
    assert (dropped == 0).mean() == pytest.approx(0.1, abs=0.01)
    for spec, deviation in ("add[stddev=0.5]", 0.5), ("multiply[stddev=0.5]", 1):
        assert (on_twos(spec).mean(), on_twos(spec).std()) == pytest.approx(
            (2, deviation), abs=0.02
        )
