"""Splits a recording of any length, or live audio, at its pauses, in bounded memory.

A pause is where the speech band stays near the noise floor of the seconds around it. The floor is
the only yardstick, so a quiet speaker beside a loud one is never taken for a pause.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.inference.settings import PauseSettings

_FRAMES_PER_SECOND = 50
_BAND = (250, 4000)  # Hz: above mains hum and rumble
_ABOVE_FLOOR = 10 ** (5 / 10)  # 5 dB
_LOWEST_FLOOR = 1e-9  # power; the rounding noise of 16-bit audio is 8e-11
_HIGHEST_FLOOR = 3e-3  # -25 dB of full scale: a louder sound is never background, however steady

# In frames.
_SMOOTHING = 3
_FLOOR_SMOOTHING = 11
_FLOOR_REACH = 250  # on either side
_SHORTEST_SPEECH = 5
_MARGIN = 5  # kept on either side, for faint first and last sounds
_LONGEST_SEGMENT = 1500
_WINDOW = 3000  # examined at once

# For live audio, also in frames.
_TICK = 5  # between decisions
_MEMORY = 300
_TRAIL = 15  # kept after the speech: a streaming network may write its last letter late
_FIRST_LEAD = 100  # kept at the start of the audio, so that a clip is heard as its file would be
_SOUND_AFTER_MUTING = 75  # after so much, digital silence no longer counts as the floor
_OVERDUE, _DIP_REACH = 1000, 100  # so long an utterance ends at the next low point of that reach

Powers = NDArray[np.float64]
Span = tuple[int, int]


@dataclass(frozen=True)
class Segment:
    """Positions are samples from the start of the recording."""

    samples: Floats
    start: int = 0
    speech: Span | None = None  # without the margins; None for a recording that is taken whole


def split_at_pauses(
    blocks: Iterable[Floats], rate: int, settings: PauseSettings
) -> Iterator[Segment]:
    """The result does not depend on how the recording is cut into blocks."""
    hop = rate // _FRAMES_PER_SECOND
    source = iter(blocks)
    longest_whole = int(settings.longest_whole * rate)
    held = _filled(np.zeros(0, np.float32), source, longest_whole + 1)
    if len(held) <= longest_whole:
        yield Segment(held)
        return
    offset, is_last = 0, False
    while not is_last:
        held = _filled(held, source, _WINDOW * hop + 1)
        is_last = len(held) <= _WINDOW * hop
        done = _WINDOW - _FLOOR_REACH  # later frames may yet prove to be inside a segment
        powers = _band_powers(held[: _WINDOW * hop], rate)
        for speech, (first, last) in _with_margins(_speech_spans(powers, settings.min_pause)):
            if is_last and len(powers) - speech[1] < settings.min_pause * _FRAMES_PER_SECOND:
                last = _WINDOW  # what is left is too short to be a pause
            if last > done and not is_last:
                done = min(done, first)
                break
            yield _segment(
                held[first * hop : last * hop], offset + first * hop, speech, offset, hop
            )
        held, offset = held[done * hop :], offset + done * hop


class Piece(NamedTuple):
    """Of an utterance."""

    samples: Floats
    start: int  # in samples from the start of the audio
    is_last: bool


class Endpointer:
    """Cuts live audio into utterances, alike however the audio arrives.

    Each ends at the first pause after `split_above` seconds. If that is 0, the silence between them
    is left out, since a model of short clips writes letters in it. A pause is then held back until
    the speech goes on.
    """

    def __init__(self, rate: int, settings: PauseSettings) -> None:
        self._rate, self._hop = rate, rate // _FRAMES_PER_SECOND
        self._shortest = math.ceil(settings.longest_whole * _FRAMES_PER_SECOND)
        # Smoothing widens each sound, which shortens each pause.
        self._pause = round(settings.min_pause * _FRAMES_PER_SECOND) - _SMOOTHING + 1
        self._powers: Powers = np.zeros(0)
        self._held: Floats = np.zeros(0, np.float32)
        self._given = 0  # samples before the held ones
        self._frame = self._start = 0  # now; and where the utterance, or the wait for it, began
        self._has_speech = False

    def feed(self, samples: Floats) -> Iterator[Piece]:
        self._held = np.concatenate([self._held, samples])
        size = _TICK * self._hop
        while (first := self._frame * self._hop - self._given) + size <= len(self._held):
            powers = _band_powers(self._held[first : first + size], self._rate)
            self._powers = np.concatenate([self._powers, powers])[-_MEMORY:]
            self._frame += _TICK
            if piece := self._decide():
                yield piece

    def finish(self) -> Piece | None:
        """A short clip counts even if nothing in it rose above the rest."""
        is_wanted = self._has_speech or self._shortest or not self._given
        return Piece(self._held, self._given, True) if is_wanted else None

    def _decide(self) -> Piece | None:
        loud, now = self._loud(), self._frame
        if not self._has_speech:
            recent = loud[self._start - now :]
            found = recent.find(b"\1" * _SHORTEST_SPEECH)
            self._has_speech = found >= 0
            if not self._shortest and not self._skip_to(now - len(recent) + found):
                return None
        quiet = len(loud) - 1 - loud.rfind(1)
        is_paused = self._has_speech and quiet >= self._pause and now - self._start > self._shortest
        is_last = is_paused or self._is_overdue()
        end = now if self._shortest else min(now - quiet + _TRAIL, now)
        samples = self._held[: max(end * self._hop - self._given, 0)]
        if not self._shortest and len(samples) and not samples[-1]:
            samples = np.trim_zeros(samples, "b")
        piece = Piece(samples, self._given, is_last)
        self._drop(len(samples))
        if is_last:
            self._start, self._has_speech = now, False
        return piece

    def _skip_to(self, onset: int) -> bool:
        """Drops the silence before the speech, or the oldest of it. Whether there is speech."""
        if not self._has_speech:
            self._drop((self._frame - _MEMORY) * self._hop - self._given)
            return False
        muted = int((self._held != 0).argmax())
        if self._given or onset > _FIRST_LEAD or muted > self._pause * self._hop:
            self._drop((onset - _MARGIN) * self._hop - self._given)
            self._drop(int((self._held != 0).argmax()))
        self._start = self._given // self._hop
        return True

    def _drop(self, count: int) -> None:
        if count > 0:
            self._held, self._given = self._held[count:], self._given + count

    def _is_overdue(self) -> bool:
        excess = self._frame - self._start - self._shortest
        if excess < _OVERDUE:
            return False
        ticks = self._powers[-_DIP_REACH:].reshape(-1, _TICK).sum(axis=1)
        return bool(ticks[-1] == ticks.min()) or excess >= _LONGEST_SEGMENT

    def _loud(self) -> bytes:
        """1 or 0 for the last frames. They are judged anew each time, as the floor is learnt."""
        background = self._powers
        muted = np.flatnonzero(background < _LOWEST_FLOOR)
        if len(muted) and len(background) - muted[-1] > _SOUND_AFTER_MUTING:
            background = background[muted[-1] + 1 :]
        floor = _running_mean(background, min(_FLOOR_SMOOTHING, len(background))).min()
        floor = min(max(floor, _LOWEST_FLOOR), _HIGHEST_FLOOR)
        return bytes((_running_mean(self._powers, _SMOOTHING) > floor * _ABOVE_FLOOR).data)


def _running_mean(values: Powers, width: int) -> Powers:
    return np.convolve(values, np.full(width, 1 / width), "valid")


def _filled(held: Floats, source: Iterator[Floats], wanted: int) -> Floats:
    parts, size = [held], len(held)
    while size < wanted and (block := next(source, None)) is not None:
        parts.append(block)
        size += len(block)
    return np.concatenate(parts) if len(parts) > 1 else held


def _band_powers(samples: Floats, rate: int) -> Powers:
    hop = rate // _FRAMES_PER_SECOND
    frames = samples[: len(samples) // hop * hop].reshape(-1, hop)
    taper = np.hanning(hop).astype(np.float32)
    low, high = (hertz // _FRAMES_PER_SECOND for hertz in _BAND)
    spectra = np.fft.rfft(frames * taper)[:, low:high]
    powers: Powers = np.square(np.abs(spectra)).sum(axis=1, dtype=np.float64)
    return powers * 2 / (hop * float(np.square(taper).sum()))


def _speech_spans(powers: Powers, min_pause: float) -> list[Span]:
    if not len(powers):
        return []
    slow = _around(powers, _FLOOR_SMOOTHING // 2).mean(axis=1)
    floor = _around(slow, _FLOOR_REACH).min(axis=1).clip(_LOWEST_FLOOR, _HIGHEST_FLOOR)
    loud = np.flatnonzero(_around(powers, _SMOOTHING // 2).mean(axis=1) > floor * _ABOVE_FLOOR)
    # Smoothing widens each sound, which shortens each pause.
    gap = max(min_pause * _FRAMES_PER_SECOND - _SMOOTHING + 1, 1)
    runs = np.split(loud, np.flatnonzero(np.diff(loud) > gap) + 1)
    spans = [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run) >= _SHORTEST_SPEECH]
    return [piece for span in spans for piece in _shortened(span, slow)]


def _around(values: Powers, reach: int) -> Powers:
    """Each value with its neighbours: [len(values), 2 * reach + 1]."""
    return sliding_window_view(np.pad(values, reach, "reflect"), 2 * reach + 1)


def _shortened(span: Span, powers: Powers) -> Iterator[Span]:
    """Speech that goes on without a pause is cut where it is quietest."""
    first, last = span
    while last - first > _LONGEST_SEGMENT:
        earliest = first + _LONGEST_SEGMENT // 3
        latest = min(first + _LONGEST_SEGMENT, last - _FRAMES_PER_SECOND)
        cut = earliest + int(powers[earliest:latest].argmin())
        yield first, cut
        first = cut
    yield first, last


def _with_margins(spans: list[Span]) -> Iterator[tuple[Span, Span]]:
    """Each span, and the same with as much margin as it can have without meeting the next."""
    borders = [0, *((a[1] + b[0]) // 2 for a, b in pairwise(spans)), _WINDOW]
    for (first, last), (low, high) in zip(spans, pairwise(borders), strict=False):
        yield (first, last), (max(first - _MARGIN, low), min(last + _MARGIN, high))


def _segment(samples: Floats, start: int, speech: Span, offset: int, hop: int) -> Segment:
    """Digital silence is left out of the margins, since it is unlike any training clip's."""
    sounding = np.flatnonzero(samples)
    first, last = (int(sounding[0]), int(sounding[-1]) + 1) if len(sounding) else (0, 0)
    # Smoothing and whole frames put the edges of a sound up to two frames too far out.
    inner = offset + (speech[0] + 2) * hop, offset + (speech[1] - 2) * hop
    return Segment(samples[first:last].copy(), start + first, inner)
