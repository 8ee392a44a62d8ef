"""Which rows count as audio that a model has had."""

import shutil

import numpy as np
import pytest
import safetensors.numpy
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.cli.import_corpus import COMMANDS
from deepspeech_pt.corpus.heard import Heard
from deepspeech_pt.corpus.identity import span_of
from deepspeech_pt.corpus.index import index_of
from deepspeech_pt.corpus.unlabelled import stretch_of
from tests.corpus.support import indexed, write_clip


def as_flac(path):
    soundfile.write(path.with_name("copy.flac"), *soundfile.read(path, dtype="int16"))
    return "copy.flac"


def test_a_clip_is_known_under_any_name_and_at_any_models_rate(tmp_path):
    shutil.copy(write_clip(tmp_path / "a.wav"), tmp_path / "renamed.wav")
    heard = Heard().with_rows(indexed(tmp_path / "train.csv", [["a.wav"]]))
    write_clip(tmp_path / "other.wav")
    rows = [["renamed.wav"], [as_flac(tmp_path / "a.wav")], ["a.wav", 0.5, 0.2], ["other.wav"]]
    test = indexed(tmp_path / "test.csv", rows, 8000)
    assert heard.holds(test).tolist() == [True, True, True, False]
    assert (len(heard), bool(Heard()), Heard().holds(test).any()) == (1, False, False)


@pytest.mark.parametrize("name", ["a.wav", "a.mp3"])
def test_a_stretch_is_known_once_it_is_packed(tmp_path, name):
    write_clip(tmp_path / name, 3, channels=2)
    heard = Heard().with_rows(indexed(tmp_path / "m.csv", [[name, 1, 1]]))
    assert COMMANDS["pack"].run([str(tmp_path / "m.csv"), f"--output_dir={tmp_path}/out"]) == 0
    assert heard.holds(indexed(tmp_path / "out" / "m-000000.tar")).all()


@pytest.mark.parametrize("seconds", [20, 100])
def test_a_stretch_is_heard_if_it_overlaps_one_in_a_copy(tmp_path, seconds):
    copy = as_flac(write_clip(tmp_path / "a.wav", seconds, 2000, channels=2))
    write_clip(tmp_path / "other.wav", seconds, 2000, channels=2)
    heard = Heard().with_rows(indexed(tmp_path / "train.csv", [["a.wav", 10, 4, 0]]))
    expected = {
        (copy, 13, 4, 0): True,
        (copy, 11, 0.2, 0): True,
        (copy, 5, 14): True,  # the mix holds that channel
        (copy,): True,
        (copy, 14, 4, 0): False,
        (copy, 6, 4.2, 0): False,
        (copy, 10, 4, 1): False,
        ("other.wav", 10, 4, 0): False,
    }
    test = indexed(tmp_path / "test.csv", expected)
    assert dict(zip(expected, heard.holds(test), strict=True)) == expected
    whole = Heard().with_rows(indexed(tmp_path / "whole.csv", [["a.wav"]]))
    assert whole.holds(test).tolist() == [row[0] == copy for row in expected]


def test_the_cuts_of_an_untranscribed_recording_are_heard(tmp_path):
    write_clip(tmp_path / "a.wav", 20, 2000)
    cut = stretch_of(indexed(tmp_path / "m.csv", [["a.wav"]]).entry(0), 80_000, 32_000, 16000)
    cuts = index_of([cut], "cuts", tmp_path)
    rows = indexed(tmp_path / "rows.csv", [["a.wav", 6, 3], ["a.wav", 7, 3]])
    assert Heard().with_rows(cuts) and Heard().with_rows(cuts).holds(rows).tolist() == [True, False]
    assert Heard().with_rows(rows).holds(cuts).all()


def test_silence_identifies_nothing(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(32000), 16000)
    index = indexed(tmp_path / "m.csv", [["a.wav"], ["a.wav", 1, 1]])
    assert not Heard().with_rows(index) and not Heard().with_rows(index).holds(index).any()


STRETCHES = st.lists(
    st.tuples(
        st.integers(1, 2), st.sampled_from([None, 0, 1]), st.integers(0, 60), st.integers(1, 20)
    )
)


def identities(stretches):
    rows = [(0, n, span_of(Clip("", None, a / 10, b / 10, c))) for n, c, a, b in stretches]
    return np.array(rows, np.int64).reshape(-1, 3)


@given(STRETCHES, STRETCHES, STRETCHES)
def test_overlaps_agree_with_counting_tenths_of_a_second(first, second, asked):
    def is_heard(recording, channel, start, length):
        for track in {None, 0, 1} if channel is None else {None, channel}:
            had = [(a, b) for n, c, a, b in first + second if (n, c) == (recording, track)]
            tenths = sorted({tenth for a, b in had for tenth in range(a, a + b)})
            for run in np.split(tenths, np.flatnonzero(np.diff(tenths) > 1) + 1):
                shared = len(set(run) & set(range(start, start + length)))
                if shared > min(3, len(run) / 2, length / 2):
                    return True
        return False

    heard = Heard.of(identities(first)).union(Heard.of(identities(second)))
    assert Heard.from_arrays(heard.to_arrays()) == heard == Heard.of(identities(second + first))
    assert heard.holds(identities(asked)).tolist() == [is_heard(*each) for each in asked]


def test_a_row_is_stored_in_under_20_bytes():
    rows = np.random.default_rng(0).integers(-(1 << 63), 1 << 63, (20_000, 3))
    rows[:, 2] = span_of(Clip("", None, 5000.0, 4.0, 1))  # each of another recording: the most
    stored = safetensors.numpy.save(Heard.of(rows[:10_000]).to_arrays())
    assert len(stored) < 20 * 10_000
    is_held = Heard.from_arrays(safetensors.numpy.load(stored)).holds(rows)
    assert is_held[:10_000].all() and not is_held[10_000:].any()
    with pytest.raises(ValueError, match="digests"):
        Heard.from_arrays({})
