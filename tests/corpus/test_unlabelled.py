"""Which untranscribed audio may be pseudo-labelled."""

import shutil
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.unlabelled import outside_of, stretch_of
from tests.corpus.support import indexed, write_clip
from tests.support import DEMO

CLIPS = sorted((DEMO / "clips").glob("train-*"))[:8]


def entries_of(index):
    return [index.entry(number) for number in range(len(index))]


def test_copies_of_any_set_and_stretches_of_them_are_left_out(tmp_path):
    for name in ("train", "test", "long"):
        shutil.copy(write_clip(tmp_path / f"{name}.wav", 6), tmp_path / f"{name} copy.wav")
    write_clip(tmp_path / "new.wav")
    train = indexed(tmp_path / "train.csv", [["train.wav"], ["long.wav", 2, 2]])
    test = indexed(tmp_path / "test.csv", [["test.wav"]])
    names = [["train copy.wav"], ["test copy.wav"], ["new.wav"], ["long copy.wav"]]
    *entries, long = entries_of(indexed(tmp_path / "unlabelled.csv", names))
    entries += [stretch_of(long, start, 32000, 16000) for start in (0, 32000, 64000)]
    assert list(outside_of([train, test], entries)) == [entries[2], entries[3], entries[5]]


@pytest.mark.parametrize(
    ("name", "rate", "codec"),
    [("a.flac", 44100, None), ("a.mp3", 22050, None), ("a.wav", 8000, "GSM610")],
)
def test_a_test_clip_is_found_inside_a_long_recording(tmp_path, name, rate, codec):
    parts = [np.r_[np.zeros(rate // 3), load(Clip(clip), rate)] for clip in CLIPS]
    soundfile.write(tmp_path / name, 0.5 * np.concatenate(parts), rate, codec)
    edges = np.cumsum([0, *map(len, parts)]) * 16000 // rate + 2000
    edges[-1] -= 2000
    edges = np.sort([*edges, (edges[5] + edges[6]) // 2])  # one test clip is cut in two
    whole = indexed(tmp_path / "unlabelled.csv", [[name]]).entry(0)
    cuts = [stretch_of(whole, int(a), int(b - a), 16000) for a, b in pairwise(edges)]
    test = indexed(tmp_path / "test.csv", [[CLIPS[1]], [CLIPS[5]]])
    kept = [cuts.index(cut) for cut in outside_of([], cuts, [test])]
    assert kept == [0, 2, 3, 4, 7, 8]


def test_a_clip_cut_from_a_long_test_row_is_found(tmp_path):
    speech = np.concatenate([load(Clip(clip), 16000) for clip in CLIPS])
    soundfile.write(tmp_path / "test.wav", speech[:-60_000], 16000)
    soundfile.write(tmp_path / "cut.ogg", speech[100_001:130_000], 16000)
    soundfile.write(tmp_path / "other.ogg", speech[-60_000:], 16000)
    soundfile.write(tmp_path / "silent.wav", np.zeros(16000), 16000)
    test = indexed(tmp_path / "test.csv", [["test.wav"], ["silent.wav"]])
    entries = entries_of(indexed(tmp_path / "u.csv", [["cut.ogg"], ["other.ogg"], ["silent.wav"]]))
    assert list(outside_of([], entries, [test])) == entries[1:]
