"""Whole files of every kind are read, and no damaged one passes for whole."""

import functools
import io
import os
import struct

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_pt.audio import decoders
from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import Resampler, blocks, load, resample

SECONDS = 4
LOSSLESS = [
    *(f"WAV {kind}" for kind in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
    *(f"{kind} PCM_16" for kind in ("WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC")),
    "wav pcm_s64le",
]
LOSSY = [
    *(f"WAV {kind}" for kind in ("PCM_U8", "ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM")),
    *("OGG VORBIS", "OGG OPUS", "MP3 MPEG_LAYER_III"),
    *("webm libopus", "ogg libopus", "mp4 aac", "mp3 libmp3lame"),
]


def sweep(rate):
    seconds = np.arange(SECONDS * rate) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 80 * seconds) * seconds)).astype(np.float32)


@functools.cache
def encoded(kind, rate=16000):
    """Upper case is written by libsndfile, lower case by FFmpeg."""
    container, coding = kind.split()
    file = io.BytesIO()
    if kind.isupper():
        soundfile.write(file, sweep(rate), rate, coding, format=container)
        return file.getvalue()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(coding, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(sweep(rate)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def wav(samples, *before, size=None, after=b""):
    data = (samples * 32768).astype("<i2").tobytes()
    layout = b"fmt " + struct.pack("<IHHIIHH", 16, 1, 1, 16000, 32000, 2, 16)
    header = b"data" + struct.pack("<I", len(data) if size is None else size)
    body = b"WAVE" + b"".join(before) + layout + header + data + after
    return b"RIFF" + struct.pack("<I", len(body)) + body


@pytest.fixture
def read(tmp_path):
    def read(content, **segment):
        (path := tmp_path / "misnamed.wav").write_bytes(content)
        return load(Clip(path, **segment), 16000)

    return read


def error_between(samples, expected):
    return np.sqrt(np.mean((samples[: len(expected)] - expected) ** 2))


@pytest.mark.parametrize("kind", LOSSLESS + LOSSY)
def test_every_format_gives_the_signal_whole_and_in_segments(read, kind):
    tolerance = 1e-4 if kind in LOSSLESS else 0.04
    samples = read(encoded(kind))
    assert 0 <= len(samples) - SECONDS * 16000 <= 1600
    assert error_between(samples, sweep(16000)) < tolerance

    segment = read(encoded(kind), offset=2.5, duration=1.0)
    assert len(segment) == 16000
    shifts = range(-16, 17) if "webm" in kind else [0]  # its times are whole milliseconds
    assert (
        min(error_between(segment, sweep(16000)[40000 + n :][:16000]) for n in shifts) < tolerance
    )


@settings(max_examples=300)
@given(st.sampled_from(LOSSLESS + LOSSY), st.floats(0, 0.95))
def test_a_cut_off_file_is_never_read_short(read, kind, kept):
    content = encoded(kind)
    with pytest.raises(AudioError, match=r"misnamed\.wav: ") as caught:
        read(content[: int(kept * len(content))])
    assert caught.value.problem in ("truncated", "unreadable")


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


@pytest.mark.parametrize(
    "habit",
    [
        {"size": 0},
        {"size": 0x7FFF0000},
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


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_any_rate_and_channel_count_become_the_models(tmp_path, rate):
    channels = np.stack([sweep(rate), 2 * sweep(rate), 0 * sweep(rate)], axis=1)
    soundfile.write(path := tmp_path / "a.wav", channels, rate)
    samples = load(Clip(path), 16000)
    np.testing.assert_allclose(samples[200:-200], sweep(16000)[200:-200], atol=1e-3)
    np.testing.assert_array_equal(np.concatenate(list(blocks(path, 16000))), samples)


@given(st.lists(st.integers(0, 5000), max_size=6).map(sorted))
def test_resampling_in_pieces_equals_resampling_whole(cuts):
    samples, resampler = sweep(44100)[:5000], Resampler(44100, 16000)
    pieces = [resampler.feed(piece) for piece in np.split(samples, cuts)]
    whole = resample(samples, 44100, 16000)
    np.testing.assert_array_equal(np.concatenate([*pieces, resampler.finish()]), whole)


def test_a_segment_past_the_end_is_named(read):
    with pytest.raises(AudioError, match=r"ends at 4\.00 s"):
        read(encoded("WAV PCM_16"), offset=3.0, duration=2.0)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "a.wav")
    with pytest.raises(AudioError, match="pipe or device"):
        load(Clip(tmp_path / "a.wav"), 16000)


@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nfile:{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile a.mp3\n",
    ],
)
def test_a_playlist_is_never_followed(read, tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    (target := tmp_path / "a.mp3").write_bytes(encoded("mp3 libmp3lame"))
    content = playlist.format(target).encode()
    with pytest.raises(AudioError, match="playlist"):
        read(content)
    monkeypatch.setattr(decoders, "_NOT_AUDIO", {})  # FFmpeg itself may not follow it either
    with pytest.raises(AudioError, match="no known audio format"):
        read(content)
