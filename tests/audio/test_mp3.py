"""The light install's MP3 decoder, beside FFmpeg's."""

import av
import numpy as np
import pytest

from deepspeech_pt.audio import decoders
from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load


def write_mp3(file, rate, layout, has_header):
    """A second of noise, then a quiet tone: its bit rate falls, so its start misleads."""
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, rate)
    samples = np.concatenate([noise, 0.1 * np.sin(np.arange(9 * rate) * 0.1)]).astype(np.float32)
    with av.open(file, "w", options={"write_xing": str(int(has_header))}) as output:
        options = {"flags": "+qscale", "global_quality": "236"}
        stream = output.add_stream("libmp3lame", rate, options, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(("rate", "layout"), [(44100, "stereo"), (48000, "mono"), (16000, "mono")])
def test_it_reads_to_the_end_what_ffmpeg_reads(tmp_path, monkeypatch, rate, layout, has_header):
    file = write_mp3(tmp_path / "a.mp3", rate, layout, has_header)
    (joined := tmp_path / "joined.mp3").write_bytes(2 * file.read_bytes())
    expected = load(Clip(file), rate)
    monkeypatch.setattr(decoders, "is_installed", lambda _: False)
    found = load(Clip(file), rate)
    assert len(found) / rate == pytest.approx(len(expected) / rate, abs=0.1)
    assert len(load(Clip(joined), rate)) / rate == pytest.approx(20, abs=0.4)
    noise = found[rate // 4 : rate // 2]
    shift = int(np.correlate(expected[rate // 4 :][: rate // 2], noise).argmax())
    assert shift == 0 if has_header else shift < 0.1 * rate
    np.testing.assert_allclose(
        found[rate // 4 : 9 * rate],
        expected[rate // 4 + shift :][: 9 * rate - rate // 4],
        atol=1e-3,
    )
    assert decoders.is_bare_stream(file.read_bytes()[file.read_bytes().index(b"\xff") :][:4096])
    assert not decoders.is_bare_stream(
        b"\xff\xfb" + (expected * 32767).astype("<i2").tobytes()[:4094]
    )
    part = load(Clip(file, None, 5.0, 1.0), rate)
    np.testing.assert_array_equal(part, found[5 * rate : 6 * rate])
