import numpy as np
import pytest
import soundfile

from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from tests.support import FIXTURES, describe


@pytest.fixture
def augmenter():
    def make(*specs, description=None, seed=7):
        return Augmenter(description or describe(), parse_augmentations(specs), seed)

    return make


@pytest.fixture
def speech():
    samples, _ = soundfile.read(FIXTURES / "mfcc" / "speech_16000.wav", dtype="float32")
    samples.flags.writeable = False
    return samples


@pytest.fixture
def tone():
    def make(hertz, seconds=1.0):
        return np.sin(2 * np.pi * hertz / 16000 * np.arange(16000 * seconds)).astype("f") / 2

    return make


@pytest.fixture
def manifest(tmp_path):
    def write(*clips, transcript="a"):
        lines = ["wav_filename,wav_filesize,transcript"]
        for number, samples in enumerate(clips):
            soundfile.write(tmp_path / f"{number}.wav", samples, 16000, "FLOAT")
            lines.append(f"{number}.wav,0,{transcript}")
        (tmp_path / "clips.csv").write_text("\n".join(lines) + "\n")
        return tmp_path / "clips.csv"

    return write
