import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import InputError, mfcc
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.dataloading.augmentation.operations import DOMAINS, OPERATIONS
from tests.support import DEMO, FIXTURES, ROOT, describe

KEY = (3, 5)
NOISE = DEMO / "dev.csv"


def spec_of(name, **values):
    if OPERATIONS[name].takes_source:
        values["source"] = NOISE
    return f"{name}[{','.join(f'{key}={value}' for key, value in {'p': 1, **values}.items())}]"


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_changes_the_features_repeatably(augmenter, speech, name):
    features = augmenter(spec_of(name)).from_samples(speech, KEY, 0, 1)
    assert features.dtype == np.float32
    assert not np.array_equal(features, mfcc(speech))
    np.random.seed(1)
    assert np.array_equal(augmenter(spec_of(name)).from_samples(speech, KEY, 0, 1), features)
    assert np.array_equal(
        augmenter(spec_of(name, p=0)).from_samples(speech, KEY, 0, 1), mfcc(speech)
    )


@pytest.mark.parametrize("name", OPERATIONS)
def test_extreme_values_silence_and_one_frame_stay_finite(augmenter, speech, name):
    operation = OPERATIONS[name]
    limits = {"layers": "0~3", "n": "0~50"}
    wide = {
        key: limits.get(key, parameter.default.partition("~")[0] + "~999999")
        for key, parameter in operation.parameters.items()
        if parameter.takes_range
    }
    for domain in DOMAINS if operation.takes_domain else [None]:
        augment = augmenter(spec_of(name, **wide, **({"domain": domain} if domain else {})))
        for row, samples in enumerate([speech[4000:9000], np.zeros(3000, "f"), speech[:512]] * 3):
            features = augment.from_samples(samples, (0, row), 0, 1)
            assert len(features) and np.isfinite(features).all()


@given(st.integers(512, 20000), st.floats(0, 1), st.sampled_from(["speed", "tempo", "speed tempo"]))
def test_a_clip_never_becomes_too_short(augmenter, speech, length, share, names):
    needed = max(round(share * FeatureSettings().frames_in(length)), 1)
    augment = augmenter(*(f"{name}[factor=2~2]" for name in names.split()))
    assert len(augment.from_samples(speech[:length], (0, length), 0, needed)) >= needed


def test_seed_epoch_row_and_position_each_change_the_draw(augmenter):
    zeros = np.zeros((4, 26), "f")
    noises = [
        augmenter("add").from_features(zeros, (0, 1), 0),
        augmenter("add").from_features(zeros, (1, 0), 0),
        augmenter("add").from_features(zeros, (1, 1), 0),
        augmenter("add", seed=2**70).from_features(zeros, (0, 1), 0),
        augmenter("multiply[p=0] add").from_features(zeros, (0, 1), 0),
    ]
    assert len({noise.tobytes() for noise in noises}) == len(noises)
    after_another = augmenter("multiply[p=1] add").from_features(zeros, (0, 1), 0)
    assert np.array_equal(after_another, noises[-1])


def test_chance_and_progress(augmenter):
    augment = augmenter("volume[p=0.3,dbfs=-10:-40~2]")
    levels = [
        d.values["dbfs"] for row in range(2000) for d in augment.draws("sample", (0, row), 0.5)
    ]
    assert len(levels) == pytest.approx(600, abs=60)
    assert (min(levels), max(levels)) == pytest.approx((-27, -23), abs=0.1)


def test_stages_run_in_turn_and_operations_in_the_order_given(augmenter, speech):
    def peak(*specs):
        return np.abs(augmenter(*specs).waveform(speech, KEY, 0, 1)).max()

    assert peak("volume", "volume[dbfs=-16.9897]") == pytest.approx(0.1)
    assert peak("dropout[domain=signal,rate=1]", "add[domain=signal]") > 0
    assert peak("add[domain=signal]", "volume") > 1


def test_cached_features_serve_when_only_features_change(augmenter, speech):
    augment = augmenter("add multiply time_mask[domain=features] dropout[domain=features]")
    cached = mfcc(speech)
    cached.flags.writeable = False
    assert not augment.changes_audio
    assert np.array_equal(
        augment.from_features(cached, KEY, 0), augment.from_samples(speech, KEY, 0, 1)
    )
    assert all(augmenter(spec).changes_audio for spec in ("speed", "add[domain=signal]", "pitch"))


def test_a_spawned_process_gives_the_same_bits_in_any_order(augmenter, speech):
    augment = augmenter(*map(spec_of, OPERATIONS))
    keys = [(epoch, row) for epoch in range(2) for row in range(2)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        jobs = {key: pool.submit(augment.from_samples, speech, key, 0.5, 1) for key in keys[::-1]}
        for key in keys:
            assert np.array_equal(augment.from_samples(speech, key, 0.5, 1), jobs[key].result())


def test_a_waveform_model_takes_only_waveform_stages(augmenter, speech):
    description = replace(describe(), features=FeatureSettings("waveform"))
    augment = augmenter("speed[factor=2] time_mask[domain=signal]", description=description)
    assert augment.from_samples(speech[:16000], KEY, 0, 400).shape == (8000, 1)
    for spec, remedy in ("pitch", "Remove it"), ("add", "domain=signal"):
        with pytest.raises(InputError, match=f"--augment {spec}: .*waveforms.*{remedy}"):
            augmenter(spec, description=description)


def test_overlay_reads_a_sample_database(augmenter, speech):
    augment = augmenter(f"overlay[source={FIXTURES / 'inputs' / 'three_opus.sdb'}]")
    assert not np.allclose(augment.waveform(speech, KEY, 0, 1), speech, atol=0.01)


def test_a_bad_overlay_source_is_refused_at_the_start(augmenter, manifest, tmp_path):
    with pytest.raises(InputError, match=r"--augment overlay.*: .*absent\.csv"):
        augmenter(f"overlay[source={tmp_path / 'absent.csv'}]")
    with pytest.raises(InputError, match="--augment overlay"):
        augmenter(f"overlay[source={manifest()}]")
    with pytest.raises(InputError, match="--augment overlay"):
        augmenter(f"overlay[source={manifest(np.zeros(0))}]")


def test_overlay_takes_long_recordings_with_no_transcript(augmenter, manifest, tone, speech):
    augment = augmenter(f"overlay[source={manifest(np.tile(tone(900), 610), transcript='')}]")
    assert not np.allclose(augment.waveform(speech, KEY, 0, 1), speech, atol=0.01)


def test_the_operations_load_no_torch():
    specs = [spec_of(name) for name in OPERATIONS]
    code = f"""
import sys, numpy
from deepspeech_pt.dataloading.augmentation import operations, pipeline
from tests.support import describe
augment = pipeline.Augmenter(describe(), operations.parse_augmentations({specs!r}), 0)
augment.from_samples(numpy.ones(4000, "f"), (0, 0), 0, 1)
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
