"""Files as FFmpeg's muxers write them."""

import io
from fractions import Fraction

import av
import numpy as np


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
