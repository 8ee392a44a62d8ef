import csv

import numpy as np
import pytest
import soundfile

from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.dataloading.augmentation.preview import write_samples
from tests.support import describe, run


@pytest.fixture
def preview(augmenter, manifest, tone, tmp_path):
    def write(*specs, count):
        index = load_set([manifest(tone(1000))], describe(), CheckSettings(), name="train")
        listing = write_samples(index, augmenter(*specs), tmp_path / "heard", count)
        assert len(load_set([listing], describe(), CheckSettings(), name="heard")) == count
        with listing.open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        return rows, [soundfile.read(listing.parent / row["wav_filename"])[0] for row in rows]

    return write


def test_the_clips_sweep_the_run_and_list_what_was_done(preview, capsys):
    rows, clips = preview("volume[dbfs=-3:-23] reverb[p=0] add", count=3)
    assert [row["operations"] for row in rows] == [f"volume[dbfs={n}]" for n in (-3, -13, -23)]
    assert [np.abs(clip).max() for clip in clips] == pytest.approx([0.5, 0.158, 0.05], abs=1e-3)
    assert "features cannot be heard" in capsys.readouterr().err


def test_spectrogram_operations_can_be_heard(preview):
    _, [clip] = preview("pitch[pitch=1.5] tempo[factor=2]", count=1)
    assert len(clip) == pytest.approx(8000, abs=400)
    assert np.abs(np.fft.rfft(clip, 16000)).argmax() == pytest.approx(1500, abs=50)


@pytest.mark.slow
def test_the_command_writes_clips_and_explains_a_mistake(manifest, tone, tmp_path):
    flags = ["--train_files", manifest(tone(1000)), "--checkpoint_dir", tmp_path / "run"]
    flags += ["--write_augmented", tmp_path / "heard", "--augment", "speed[factor=2]"]
    assert "Did you mean volume?" in run("ds-train", *flags, "volum", status=2).stderr
    run("ds-train", *flags, "volume[p=1, dbfs=-16.9897]")
    samples, _ = soundfile.read(tmp_path / "heard" / "augmented-000.wav")
    assert (len(samples), np.abs(samples).max()) == pytest.approx((8000, 0.1), abs=1e-3)
