"""The numbers by which stored files know audio."""

import hashlib

import numpy as np
import pytest
import soundfile

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.corpus import measuring
from deepspeech_pt.corpus.identity import recording_of, span_of
from tests.corpus.support import indexed, noise, write_clip


def test_the_numbers_are_those_that_released_files_hold(tmp_path):
    samples = (np.arange(100_000) * 7919 % 2001 - 1000).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", samples, 1000)

    def digest(*parts):
        content = (np.concatenate(parts).astype("<i4") * 256).tobytes()
        return int.from_bytes(hashlib.sha1(content).digest()[:8], signed=True)

    recording = digest(samples[:60_000], samples[61_000:62_000], samples[92_000:93_000])
    index = indexed(tmp_path / "m.csv", [["a.wav", 2, 1]])
    assert index.identities.tolist() == [[digest(samples[2000:3000]), recording, 100 << 24 | 150]]
    assert span_of(Clip("a", channel=1)) == 2 << 48 | 0xFFFFFF


@pytest.mark.parametrize("opening", [noise(70, 1000), np.zeros(100_000)], ids=["tune", "silence"])
def test_recordings_that_open_alike_are_told_apart(tmp_path, opening):
    for seed in (1, 2):
        soundfile.write(tmp_path / f"{seed}.wav", np.r_[opening, noise(30, 1000, seed)], 1000)
    assert len({0, *(recording_of(Clip(tmp_path / f"{seed}.wav")) for seed in (1, 2))}) == 3


def test_a_recording_is_identified_once_for_all_its_rows(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(measuring, "recording_of", lambda c: asked.append(c) or recording_of(c))
    write_clip(tmp_path / "long.wav", 150, 1000)
    write_clip(tmp_path / "short.wav", 2)
    rows = [["short.wav"], ["short.wav", 0, 2], *(["long.wav", n, 1] for n in range(150))]
    for name in ("first", "second"):
        recordings = indexed(tmp_path / f"{name}.csv", rows).identities[:, 1]
        assert len(set(recordings[2:])) == len(set(recordings[:2])) == len(asked) == 1
