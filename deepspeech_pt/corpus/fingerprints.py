"""Finds known clips inside other recordings, even resampled or through a lossy codec.

The fingerprint is Haitsma and Kalker's (ISMIR 2002), with shorter frames for speech: a bit says
whether the ratio of two neighbouring bands rises or falls. Frames that agree in their low bands
propose an alignment, and most bits must agree there. Two takes of a word can pass that too, so the
waveforms' phases decide.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import blocks, load
from deepspeech_pt.base.arrays import Floats, Ints

_RATE, _WINDOW, _HOP = 4000, 256, 32  # 64 ms, every 8 ms
_LAG = 4  # frames between those that are compared
_BAND_EDGES = np.round(np.linspace(10, 118, 34)).astype(int)  # bins: 160 to 1,840 Hz
_QUIET = 1e-3  # of the power of a piece's loud frames: a codec keeps too little of such frames
_SILENT = 1e-8
_PIECE = 1000  # frames. A clip is sought in pieces, since a recording may hold only part of it
_FEWEST_FRAMES = 12
_MOST_ALIKE = 64  # frames with one key. More are a steady tone, which says nothing
_NEIGHBOURS = np.array([-12, -8, -4, 4, 8, 12])  # frames that are compared first
_MOST_DIFFERING_NEARBY, _MOST_DIFFERING = 0.36, 0.33  # of the bits. Chance gives a half
_CHUNK = 1 << 14  # frames looked up at once
_ONES = np.unpackbits(np.arange(1 << 16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16).sum(1)

_Bits = NDArray[np.uint32]  # one for each frame


class _Frames(NamedTuple):
    bits: _Bits
    power: Floats


class ClipFinder:
    """It keeps under 8 MB for each hour of the clips."""

    def __init__(self, clips: Iterable[Clip]) -> None:
        self._pieces: list[tuple[Clip, int]] = []  # and the first frame in that clip
        bits, is_loud = [np.empty(0, np.uint32)], [np.empty(0, bool)]
        for clip in clips:
            frames = _frames_of(clip)
            count = max(round(len(frames.bits) / _PIECE), 1)
            for numbers in filter(len, np.array_split(np.arange(len(frames.bits)), count)):
                self._pieces.append((clip, int(numbers[0])))
                bits.append(frames.bits[numbers])
                power = frames.power[numbers]
                is_loud.append(power > max(_QUIET * float(np.quantile(power, 0.95)), _SILENT))
        self._bits, self._is_loud = np.concatenate(bits), np.concatenate(is_loud)
        self._bounds = np.cumsum([len(piece) for piece in bits])
        places = np.flatnonzero(self._is_loud)
        # Short keys survive a codec. These are just long enough that a frame meets only a few.
        self._mask = (1 << min(max(len(places).bit_length() - 2, 14), 32)) - 1
        self._places = places[np.argsort(self._bits[places] & self._mask, kind="stable")]
        self._keys = self._bits[self._places] & self._mask

    def stretches_in(self, recording: Clip) -> list[tuple[float, float]]:
        """Where it has the sound of one of the clips: starts and ends, in seconds of its file."""
        if not len(self._keys):
            return []
        bits, found = _frames_of(recording).bits, []
        matched: set[tuple[int, int]] = set()
        for piece, shift in self._alignments(bits):
            origin, end = self._bounds[piece : piece + 2]
            start, end = max(origin, -shift), min(end, len(bits) - shift)
            loud = start + np.flatnonzero(self._is_loud[start:end])
            if (
                (piece, shift) in matched
                or len(loud) < _FEWEST_FRAMES
                or _differing(self._bits[loud], bits[loud + shift]) > _MOST_DIFFERING
            ):
                continue
            clip, first = self._pieces[piece]
            ours = _part(clip, loud[[0, -1]] - origin + first)
            theirs = _part(recording, loud[[0, -1]] + shift)
            if _is_copy(load(ours, _RATE), load(theirs, _RATE)):
                matched.update((piece, shift + step) for step in range(_LAG))
                found.append((theirs.offset, theirs.offset + (theirs.duration or 0)))
        return found

    def _alignments(self, bits: _Bits) -> Iterator[list[int]]:
        """Pieces, each with a number that turns its frames' places into the recording's."""
        for origin in range(0, len(bits), _CHUNK):
            keys = bits[origin : origin + _CHUNK] & self._mask
            firsts = np.searchsorted(self._keys, keys)
            counts = np.searchsorted(self._keys, keys, side="right") - firsts
            counts[counts > _MOST_ALIKE] = 0
            frames = np.repeat(np.arange(len(keys)), counts)
            ranks = np.arange(len(frames)) - (np.cumsum(counts) - counts)[frames]
            places, frames = self._places[firsts[frames] + ranks], frames + origin
            ours = self._bits.take(places[:, None] + _NEIGHBOURS, mode="clip")
            theirs = bits.take(frames[:, None] + _NEIGHBOURS, mode="clip")
            is_near = _differing(ours, theirs) <= _MOST_DIFFERING_NEARBY
            pieces = np.searchsorted(self._bounds, places[is_near], side="right") - 1
            shifts = (frames - places)[is_near]
            yield from np.unique(np.stack([pieces, shifts], axis=1), axis=0).tolist()


def _differing(ours: _Bits, theirs: _Bits) -> NDArray[np.float64]:
    """The share of bits, along the last axis."""
    shares: NDArray[np.float64] = _ONES[(ours ^ theirs).view(np.uint16)].mean(axis=-1) / 16
    return shares


def _part(clip: Clip, frames: Ints) -> Clip:
    """From the first of the frames to the last."""
    start, end = (frames * _HOP + [0, _LAG * _HOP + _WINDOW]).tolist()
    return clip._replace(offset=clip.offset + start / _RATE, duration=(end - start) / _RATE)


def _is_copy(ours: Floats, theirs: Floats) -> bool:
    """By the peak of their correlation, with every frequency made equally loud (GCC-PHAT).

    That is over 0.65 through a telephone's codec. Two takes come near it only in one short word.
    """
    length = min(len(ours), len(theirs))
    size, window = 1 << length.bit_length(), np.hanning(length) ** 0.25
    first, second = (np.fft.rfft(samples[:length] * window, size) for samples in (ours, theirs))
    cross = first * second.conj()
    low, high = _BAND_EDGES[[0, -1]] * size // _WINDOW
    phases = cross[low:high] / (np.abs(cross[low:high]) + 1e-20)
    peak = np.abs(np.fft.ifft(phases, size)).max() * size / len(phases)
    return bool(peak >= max(0.7 - 0.2 * length / _RATE, 0.45))


def _frames_of(clip: Clip) -> _Frames:
    window = np.hanning(_WINDOW).astype(np.float32)
    bits, powers = [np.empty(0, np.uint32)], [np.empty(0, np.float32)]
    rest = np.empty(0, np.float32)
    for block in blocks(clip, _RATE):
        if len(rest := np.concatenate([rest, block])) < _WINDOW + _LAG * _HOP:
            continue
        spectra = np.fft.rfft(sliding_window_view(rest, _WINDOW)[::_HOP] * window)
        bands = np.add.reduceat(spectra.real**2 + spectra.imag**2, _BAND_EDGES, axis=1)[:, :-1]
        slopes = np.diff(np.log(bands + 1e-12), axis=1)
        rises = slopes[_LAG:] > slopes[:-_LAG]
        bits.append(np.packbits(rises, axis=1, bitorder="little").view("<u4").ravel())
        power = bands.sum(axis=1)
        powers.append(np.minimum(power[_LAG:], power[:-_LAG]))
        rest = rest[len(rises) * _HOP :]
    return _Frames(np.concatenate(bits), np.concatenate(powers))
