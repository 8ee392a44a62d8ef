"""Containers, tracks and clocks."""

import numpy as np
import pytest

from deepspeech_pt.audio import decoders
from deepspeech_pt.audio.clip import AudioError
from tests.audio.support import encoded, error_between, muxed, pitch_at, salvaged, sweep

pytestmark = pytest.mark.filterwarnings("error")  # PyAV warns of what it is about to remove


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
