"""Whole files of every kind are read, and no damaged one passes for whole."""

import functools
import io
import os
import re
import struct

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_pt.audio import decoders
from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import Resampler, blocks, load, open_clip, resample
from tests.audio.support import muxed

pytestmark = pytest.mark.filterwarnings("error")  # PyAV warns of what it is about to remove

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
    # The FFmpeg in PyAV 19 states an encoder delay of 47 samples, where LAME's is 576.
    return re.sub(rb"(?s)(Info.{137})\x02\xf4", b"\\1\x24\x04", file.getvalue(), count=1)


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


def test_a_header_with_thousands_of_channels_is_refused(read):
    content = encoded("WAV PCM_16")
    with pytest.raises(AudioError, match="32766 channels"):
        read(content[:22] + (32766).to_bytes(2, "little") + content[24:])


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


def test_a_compressed_wav_is_read_past_a_size_that_was_never_updated(read):
    content = encoded("WAV ULAW")
    at = content.index(b"data") + 4
    stale = content[:at] + struct.pack("<I", 4096) + content[at + 4 :]
    np.testing.assert_allclose(read(stale), read(content), atol=1e-4)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("mp3", "libmp3lame"), ("mp4", "aac"), ("webm", "libopus"), ("ogg", "libopus")],
)
def test_tags_need_not_be_utf8(read, tmp_path, container, codec):
    content = muxed(container, codec, 16000, [(0, sweep(16000))], title="Senora")
    assert b"Senora" in content
    if container == "mp3":  # ID3v2 never reaches FFmpeg, but the older tag at the end does
        tagged = content + b"TAG" + "Señora".encode("latin-1").ljust(125, b"\0")
    else:
        tagged = content.replace(b"Senora", "Señora".encode("latin-1"))
    if container == "ogg":
        start = tagged.rindex(b"OggS", 0, tagged.index(b"OpusTags"))
        checksum = decoders._ogg_checksum(tagged[start : tagged.index(b"OggS", start + 1)])
        tagged = tagged[: start + 22] + checksum + tagged[start + 26 :]
    np.testing.assert_array_equal(read(tagged), read(content))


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


def salvaged(folder, content):
    (path := folder / "a.bin").write_bytes(content)
    with open_clip(Clip(path), salvage=True) as sound:
        return np.concatenate(list(sound.resampled(16000))), sound


def pitch_at(samples, seconds):
    """Which second of the sweep is heard there."""
    part = samples[round((seconds - 0.1) * 16000) :][:3200]
    return (np.abs(np.fft.rfft(part * np.hanning(3200), 16000)).argmax() - 200) / 160


@pytest.mark.parametrize(
    ("container", "codec", "rate"),
    [
        ("avi", "libmp3lame", 16000),
        ("mpegts", "mp2", 16000),
        ("mpeg", "mp2", 16000),
        ("flv", "aac", 16000),
        ("ac3", "ac3", 48000),
    ],
)
def test_any_container_that_ffmpeg_reads(read, container, codec, rate):
    content = muxed(container, codec, rate, [(0, sweep(rate))])
    assert pitch_at(read(content), 3) == pytest.approx(3, abs=0.1)
    assert pitch_at(read(content, offset=2.5, duration=1.0), 0.5) == pytest.approx(3, abs=0.1)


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


# This MP4's index is at its end, and this Vorbis file has one page of sound.
@pytest.mark.parametrize("kind", sorted({*LOSSLESS, *LOSSY} - {"mp4 aac", "OGG VORBIS"}))
def test_what_survives_a_cut_can_be_salvaged(tmp_path, kind):
    content = encoded(kind)
    samples, sound = salvaged(tmp_path, content[: int(0.85 * len(content))])
    assert [fault.problem for fault in sound.faults] == ["truncated"]
    assert pitch_at(samples, 0.7) == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize("kind", ["FLAC PCM_16", "ogg libopus", "mp3 libmp3lame"])
def test_damage_in_the_middle_is_named_and_what_follows_keeps_its_time(read, tmp_path, kind):
    content = bytearray(encoded(kind))
    content[(at := len(content) * 2 // 5) : at + 512] = bytes(512)
    with pytest.raises(AudioError, match="damaged"):
        read(content)
    samples, sound = salvaged(tmp_path, content)
    assert sound.faults
    assert pitch_at(samples, 3.5) == pytest.approx(3.5, abs=0.25 if "mp3" in kind else 0.03)


@pytest.mark.parametrize(("container", "codec"), [("matroska", "pcm_s16le"), ("nut", "pcm_s16le")])
def test_times_follow_the_picture_and_gaps_are_kept(read, container, codec):
    first, second = np.split(sweep(16000), 2)
    content = muxed(container, codec, 16000, [(3, first), (9, second)], picture_seconds=13)
    expected = np.concatenate([np.zeros(48000), first, np.zeros(64000), second])
    np.testing.assert_allclose(read(content), expected, atol=1e-4)
    for offset in (1, 4, 7, 9.5):
        segment = read(content, offset=offset, duration=1.5)
        errors = (
            error_between(segment[16:], expected[round(offset * 16000) + shift :][:23000])
            for shift in range(33)
        )
        assert min(errors) < 1e-4  # Matroska's times are whole milliseconds


def test_a_leap_of_time_too_far_for_the_file_is_damage(read, tmp_path):
    first, second = np.split(sweep(16000), 2)
    content = muxed("matroska", "pcm_s16le", 16000, [(0, first), (3000, second)])
    with pytest.raises(AudioError, match="times leap by 2,998 s"):
        read(content)
    np.testing.assert_allclose(salvaged(tmp_path, content)[0], sweep(16000), atol=1e-4)


def test_the_default_track_is_read(tmp_path):
    tracks = [(0, 0 * sweep(16000))], [(0, sweep(16000))]
    samples, sound = salvaged(tmp_path, muxed("matroska", "flac", 16000, *tracks, default=1))
    np.testing.assert_allclose(samples, sweep(16000), atol=1e-4)
    assert "2 audio tracks. Track 2" in "".join(sound.remarks)


def test_the_rate_may_change(read):
    samples = read(encoded("mp3 libmp3lame", 44100) + encoded("mp3 libmp3lame", 32000))
    assert len(samples) / 16000 == pytest.approx(8, abs=0.2)
    assert [pitch_at(samples, at) for at in (2, 7)] == pytest.approx([2, 3], abs=0.15)


def stored(frames, subtype="FLOAT", format="WAV"):
    soundfile.write(file := io.BytesIO(), frames, 16000, subtype, format=format)
    return file.getvalue()


@pytest.mark.parametrize("format", ["WAV", "AIFF", "CAF"])
@pytest.mark.parametrize("bits", [15, 23, 31])
def test_integers_saved_as_floats_are_scaled(read, format, bits):
    samples = read(stored(sweep(16000) * 2**bits, format=format))
    np.testing.assert_array_equal(samples, sweep(16000))


def test_quiet_integers_are_scaled_but_a_loud_float_recording_is_not(read):
    quiet = np.round(sweep(16000) * 50)
    np.testing.assert_array_equal(read(stored(quiet)), quiet / 32768)
    np.testing.assert_array_equal(read(stored(sweep(16000) * 50)), sweep(16000) * 50)


@pytest.mark.parametrize(
    ("right", "mixed", "remark"),
    [
        (-sweep(16000), sweep(16000), "cancel"),
        (sweep(16000)[::-1], (sweep(16000) + sweep(16000)[::-1]) / 2, "different sound"),
        (sweep(16000) / 2, sweep(16000) * 0.75, None),
        (sweep(16000) * 0, sweep(16000) / 2, None),
    ],
    ids=["opposite", "two speakers", "quieter", "silent"],
)
def test_channels(read, tmp_path, right, mixed, remark):
    content = stored(np.stack([sweep(16000), right], axis=1))
    samples, sound = salvaged(tmp_path, content)
    np.testing.assert_allclose(samples, mixed, atol=1e-6)
    assert [remark in found for found in sound.remarks] == ([True] if remark else [])
    np.testing.assert_array_equal(read(content, channel=1), right)
    with pytest.raises(AudioError, match="no channel 2"):
        read(content, channel=2)
