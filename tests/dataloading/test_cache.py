import os

import numpy as np
import soundfile

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.dataloading import batches
from deepspeech_pt.dataloading.cache import FeatureCache
from tests.training.support import assert_same_weights, before_each_step, corpus, train_tiny


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_stale_and_damaged_entries_are_never_used(tmp_path):
    soundfile.write(file := tmp_path / "clip.wav", np.zeros(800), 8000)
    computed = iter(range(100))

    def get(clip=Clip(file), **settings):  # noqa: B008
        cache = FeatureCache(tmp_path / "cache", FeatureSettings(**settings))
        return cache.get(clip, lambda: np.full((3, 26), next(computed), np.float32))[0, 0]

    assert [get(), get()] == [0, 0]
    (entry,) = entries(tmp_path / "cache")
    entry.write_bytes(entry.read_bytes()[:-104])
    assert [get(), get()] == [1, 1]
    assert [get(win_step=10), get(sample_rate=8000), get(Clip(file, offset=0.05))] == [2, 3, 4]
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        soundfile.write(file, np.ones(800) / 2, 8000)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert get() == 5


def test_a_cached_run_reads_no_audio_and_augments_afresh_each_epoch(tmp_path, monkeypatch):
    corpus(tmp_path, 1)
    flags = {"augment": "add[stddev=1]", "feature_cache": tmp_path / "cache"}
    train_tiny(tmp_path, **flags | {"feature_cache": None}, checkpoint_dir=tmp_path / "plain")
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "filling")
    inputs = []
    before_each_step(monkeypatch, lambda _, pieces, __: inputs.append(pieces[0].inputs))
    monkeypatch.setattr(batches, "load", None)
    train_tiny(tmp_path, **flags)
    assert not np.array_equal(*inputs)
    assert_same_weights(tmp_path / "plain", tmp_path / "run")
