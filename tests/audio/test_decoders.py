"""Headers as recorders write them, and as a cut leaves them."""

import os
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import load
from tests.audio.support import LOSSLESS, LOSSY, SECONDS, encoded, salvaged, sweep, wav


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(LOSSLESS + LOSSY), st.floats(0, 0.95))
def test_a_cut_off_file_is_never_read_short(read, kind, kept):
    content = encoded(kind)
    with pytest.raises(AudioError, match=r"misnamed\.wav: ") as caught:
        read(content[: int(kept * len(content))])
    assert caught.value.problem in ("truncated", "unreadable")


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(LOSSLESS + LOSSY), st.integers(0, 400), st.binary(min_size=1, max_size=8))
def test_a_damaged_header_gives_finite_audio_or_a_named_problem(read, kind, position, litter):
    content = encoded(kind)
    try:
        samples = read(content[:position] + litter + content[position + len(litter) :])
    except AudioError as error:
        assert error.detail
    else:
        assert np.isfinite(samples).all()


def test_a_header_with_thousands_of_channels_is_refused(read):
    content = encoded("WAV PCM_16")
    with pytest.raises(AudioError, match="32766 channels"):
        read(content[:22] + (32766).to_bytes(2, "little") + content[24:])


@pytest.mark.parametrize(
    "habit",
    [
        {"size": 0},
        {"size": 0x7FFF0000},
        {"size": 0x7FFFEFFC},
        {"size": 0x80000000},
        {"size": 0xFFFFFFD3},
        {"size": 0xFFFFFFFF},
        {"size": 4096},  # a recorder died before it updated its header
        {"size": 0xFFFFFFFF, "after": b"LIST\4\0\0\0INFO"},
        {"after": b"LIST\4\0\0\0INFO"},
        {"before": [b"JUNK\3\0\0\0abc\0"]},
        {"before": [b"bext\3\0\0\0abc"]},
    ],
    ids=str,
)
def test_the_header_habits_of_recorders(read, habit):
    options = dict(habit)
    samples = read(wav(sweep(16000), *options.pop("before", []), **options))
    np.testing.assert_allclose(samples, sweep(16000), atol=1e-4)


def test_a_compressed_wav_is_read_past_a_size_that_was_never_updated(read):
    content = encoded("WAV ULAW")
    at = content.index(b"data") + 4
    stale = content[:at] + struct.pack("<I", 4096) + content[at + 4 :]
    np.testing.assert_allclose(read(stale), read(content), atol=1e-4)


@pytest.mark.parametrize("kind", ["WAV PCM_16", "WAV ULAW", "AIFF PCM_16", "AU PCM_16"])
def test_a_header_may_overstate_by_a_moment(read, tmp_path, kind):
    content = encoded(kind)
    short = content[: -round(0.068 * 16000) * (1 if "ULAW" in kind else 2)]
    np.testing.assert_array_equal(read(short), read(content)[:-1088])
    assert "announces" in "".join(salvaged(tmp_path, short)[1].remarks)
    with pytest.raises(AudioError, match="cut off"):
        read(wav(sweep(16000)[:2000], size=8000))  # as brief, but half of the clip


@pytest.mark.skipif(os.name == "nt", reason="needs sparse files")
@pytest.mark.parametrize("size", [0x7FFFFFFF, 0xFFFFFFFF])
def test_a_streamed_wav_may_pass_two_gibibytes(tmp_path, size):
    with (path := tmp_path / "a.wav").open("wb") as file:
        file.write(wav(sweep(16000), size=size))
        file.seek(44 + 70_000 * 32000)
        file.write(wav(sweep(16000))[44:])
    np.testing.assert_allclose(load(Clip(path, offset=70_000), 16000), sweep(16000), atol=1e-4)


@pytest.mark.parametrize("size", [0x7F800000, 2_880_000_000, 4_000_000_000])
@pytest.mark.parametrize(
    ("kind", "marker", "form"),
    [
        ("WAV PCM_16", b"data", "<I"),
        ("WAV ULAW", b"data", "<I"),
        ("AIFF PCM_16", b"SSND", ">I"),
        ("AU PCM_16", b".snd\0\0\0\x18", ">I"),
    ],
)
def test_the_start_of_a_recording_of_gigabytes_is_cut_off(read, kind, marker, form, size):
    at = (content := encoded(kind)).index(marker) + len(marker)
    with pytest.raises(AudioError, match=r"cut off|header is damaged"):
        read(content[:at] + struct.pack(form, size) + content[at + 4 :])
    assert len(read(content[:at] + b"\xff" * 4 + content[at + 4 :])) == SECONDS * 16000
