"""A sweep, in files as libsndfile, FFmpeg and recorders write them."""

import functools
import io
import re
import struct
from fractions import Fraction

import av
import numpy as np
import soundfile

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import open_clip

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


def error_between(samples, expected):
    return np.sqrt(np.mean((samples[: len(expected)] - expected) ** 2))


def salvaged(folder, content):
    (path := folder / "a.bin").write_bytes(content)
    with open_clip(Clip(path), salvage=True) as sound:
        return np.concatenate(list(sound.resampled(16000))), sound


def pitch_at(samples, seconds):
    """Which second of the sweep is heard there."""
    part = samples[round((seconds - 0.1) * 16000) :][:3200]
    return (np.abs(np.fft.rfft(part * np.hanning(3200), 16000)).argmax() - 200) / 160


def stored(frames, subtype="FLOAT", format="WAV"):
    soundfile.write(file := io.BytesIO(), frames, 16000, subtype, format=format)
    return file.getvalue()


def muxed(container, codec, rate, *tracks, default=None, picture_seconds=0, options=None, title=""):
    """A track is a list of (start in seconds, float samples)."""
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        if title:
            output.metadata["title"] = title
        streams = [output.add_stream(codec, rate, layout="mono") for _ in tracks]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default.value
        packets = []
        if picture_seconds:
            video = output.add_stream("mpeg4", 5, width=16, height=16)
            for number in range(5 * picture_seconds):
                frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                frame.pts = number
                packets += video.encode(frame)
            packets += video.encode(None)
        for stream, track in zip(streams, tracks, strict=True):
            for start, samples in track:
                for at in range(0, len(samples), 1000):
                    frame = av.AudioFrame.from_ndarray(samples[None, at : at + 1000], "flt", "mono")
                    frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                    frame.pts = round(start * rate) + at
                    packets += stream.encode(frame)
            packets += stream.encode(None)
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()
