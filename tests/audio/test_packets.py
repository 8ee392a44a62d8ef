"""A segment by the index is the segment that FFmpeg seeks to, without what lies before it."""

import functools
import os

import numpy as np
import pytest
import soundfile

from deepspeech_pt.audio import clip, decoders, packets
from deepspeech_pt.audio.clip import AudioError, Clip, Member, Span
from deepspeech_pt.audio.reading import open_clip
from tests.audio.support import muxed, sweep

pytestmark = pytest.mark.filterwarnings("error")

SECONDS = 24
KINDS = {
    "mp3": ("mp3", "libmp3lame", 16000, None),
    "mp2": ("mp2", "mp2", 16000, None),
    "aac": ("adts", "aac", 8000, None),
    "ac3": ("ac3", "ac3", 32000, None),
    "eac3": ("eac3", "eac3", 32000, None),
    "m4a": ("mp4", "aac", 8000, None),
    "fragments": ("mp4", "aac", 8000, {"movflags": "empty_moov", "frag_duration": "1000000"}),
    "alac": ("mp4", "alac", 8000, None),
    "pcm": ("mov", "pcm_s16le", 8000, None),
    "browser": ("webm", "libopus", 8000, {"live": "1"}),
    "flac": ("matroska", "flac", 8000, {"live": "1"}),
    "flv": ("flv", "aac", 8000, None),
    "avi": ("avi", "libmp3lame", 16000, None),
    "wav": ("wav", "libmp3lame", 16000, None),
}


@pytest.fixture(autouse=True)
def short_files_count_as_long(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPSPEECH_PT_CACHE", str(tmp_path / "cache"))
    for module in (packets, decoders):
        monkeypatch.setattr(module, "FAR_OFFSET", 3)


@functools.cache
def content_of(kind):
    container, codec, rate, options = KINDS[kind]
    noise = np.random.default_rng(0).normal(0, 0.02, SECONDS * rate).astype(np.float32)
    track = [(0, np.resize(sweep(rate), len(noise)) + noise)]
    return muxed(container, codec, rate, track, options=options)


def decoded(segment):
    try:
        with open_clip(segment) as sound:
            samples = np.concatenate(list(sound.blocks))
    except AudioError as error:
        return error.detail
    return samples.tobytes(), sound.rate, sound.format, sound.remarks


def by_seeking(segment):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packets, "open_segment", lambda *_: None)
        patch.setattr(decoders, "FAR_OFFSET", clip.FAR_OFFSET)
        return decoded(segment)


def share_read(segment):
    sizes, at = [], Span.at
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Span, "at", lambda *given: sizes.append(len(data := at(*given))) or data)
        decoded(segment)
    return sum(sizes) / segment.path.stat().st_size


@pytest.mark.parametrize("kind", KINDS)
def test_the_samples_are_the_same_in_any_order_and_little_is_read(tmp_path, kind):
    (path := tmp_path / "a").write_bytes(content_of(kind))
    for offset in (17.3, 4.0, 23.0, 11.111, 23.9, 30.0, 17.3):
        segment = Clip(path, None, offset, 1.0)
        assert decoded(segment) == by_seeking(segment)
    assert share_read(segment) < 0.25


@pytest.mark.slow
def test_gsm_is_not_decoded_from_its_start(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.tile(sweep(8000), 100), 8000, "GSM610")
    segment = Clip(path, None, 390.0, 1.0)
    assert decoded(segment)[0] == by_seeking(segment._replace(duration=None))[0][: 4 * 8000]
    assert share_read(segment) < 0.5


def test_damage_is_named_where_it_lies(tmp_path):
    content = bytearray(content_of("mp3"))
    content[(at := len(content) // 2) : at + 512] = bytes(512)
    (path := tmp_path / "a").write_bytes(content)
    segments = [Clip(path, None, offset, 2.0) for offset in (8, 11, 12.5, 18)]
    results = list(map(decoded, segments))
    assert results == list(map(by_seeking, segments))
    assert ["damaged" in result for result in results] == [False, True, False, False]


def test_each_file_and_member_has_its_own_index(tmp_path):
    first, second = content_of("mp3"), content_of("m4a")
    members = Member("a", 0, len(first)), Member("b", len(first), len(second))
    for content, member in [(first + second, each) for each in members] + [(second, None)]:
        (path := tmp_path / "a").write_bytes(content)
        segment = Clip(path, member, 10.0, 1.0)
        assert decoded(segment) == by_seeking(segment) and share_read(segment) < 0.25


def test_a_damaged_index_is_never_believed(tmp_path):
    (path := tmp_path / "a").write_bytes(content_of("mp3"))
    expected = decoded(segment := Clip(path, None, 10.0, 1.0))
    (index,) = tmp_path.glob("cache/packets/*/*")
    content = index.read_bytes()
    flips = [content[:n] + bytes([content[n] ^ 1]) + content[n + 1 :] for n in range(0, 90, 3)]
    moved = content[:-16000] + bytes(8) + content[-16000:-8]
    for damaged in (*flips, moved, content[:-32], b""):
        index.write_bytes(damaged)
        assert decoded(segment) == expected


def test_a_full_disk_costs_only_time(tmp_path, monkeypatch):
    attempts = []

    def no_room(descriptor):
        attempts.append(descriptor)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_room)
    (path := tmp_path / "a").write_bytes(content_of("mp3"))
    segment = Clip(path, None, 10.0, 1.0)
    assert decoded(segment) == decoded(segment) == by_seeking(segment) and len(attempts) == 1
