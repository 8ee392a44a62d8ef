"""Splits a recording of any length, or live audio, at the VAD's pauses, in bounded memory."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.inference import vad
from deepspeech_pt.inference.settings import PauseSettings

# In frames.
_BLUR = 2  # how far the VAD's windows and smoothing put each edge of a sound too far out
_SHORTEST_SPEECH = 5
_MARGIN = 8  # kept on either side of the activity, for faint first and last sounds
# A network of tightly cut clips starts guessing in so long a lead, which a sharp onset can spare.
_SHARP_LEAD, _SHARP_WITHIN, _SHARP = 1, 10, 10 ** (15 / 10)
_LONG_PAUSE = 20  # from this on, a pause that is not cut at needs the `VadFilter`
_EDGE = 15  # so little at either end of a recording is kept, as a clip would have it
_QUIET = 11  # the length of a quietest point
_LONGEST_SEGMENT = 1500
_WINDOW = 3000  # examined at once

# For live audio, also in frames.
_TICK = 5  # between decisions
_MEMORY = 300
_LIVE_FLOOR = 125  # shorter than a file's, since until then a new noise ends no utterance
_TRAIL = 15  # kept after the speech: a streaming network may write its last letter late
_FIRST_LEAD = 100  # kept at the start of the audio, so that a clip is heard as its file would be
_OVERDUE, _DIP_REACH = 1000, 100  # so long an utterance ends at the next low point of that reach

Span = tuple[int, int]


@dataclass(frozen=True)
class SpeechSegment:
    """Positions are samples from the start of the recording."""

    samples: Floats
    start: int = 0
    speech: Span | None = None  # without the margins; None for a recording that is taken whole
    has_long_pauses: bool = True  # it may, unless it was cut at shorter ones


def split_at_pauses(
    blocks: Iterable[Floats], rate: int, settings: PauseSettings
) -> Iterator[SpeechSegment]:
    """Only steady sound is left out. The result does not depend on the blocks' sizes."""
    hop = vad.frame_samples(rate)
    source = iter(blocks)
    longest_whole = int(settings.longest_whole * rate)
    held = _filled(np.zeros(0, np.float32), source, longest_whole + 1)
    if len(held) <= longest_whole:
        yield SpeechSegment(held)
        return
    offset, is_last, pause = 0, False, _pause_frames(settings)
    while not is_last:
        held = _filled(held, source, _WINDOW * hop + 1)
        is_last = len(held) <= _WINDOW * hop
        done = _WINDOW - vad.FLOOR_FRAMES  # later frames may yet prove to be inside a segment
        activity = vad.detect(vad.band_powers(held[: _WINDOW * hop], rate))
        for speech, (first, last) in _with_margins(_speech_spans(activity, pause), activity):
            if not offset and speech[0] < max(pause, _EDGE):
                first = 0
            if is_last and len(activity.speech) - speech[1] < max(pause, _EDGE):
                last = _WINDOW
            if last > done and not is_last:
                done = min(done, first)
                break
            samples, start = _unmuted(held[first * hop : last * hop], offset + first * hop)
            begins = speech[0] + (_BLUR + 1) * bool(offset or speech[0])
            ends = speech[1] - _BLUR * (speech[1] < len(activity.speech))
            inner = offset + begins * hop, offset + ends * hop
            yield SpeechSegment(samples, start, inner, pause > _LONG_PAUSE)
        held, offset = held[done * hop :], offset + done * hop


class Piece(NamedTuple):
    """Of an utterance."""

    samples: Floats
    start: int  # in samples from the start of the audio
    is_last: bool


class Endpointer:
    """Cuts live audio into utterances, alike however the audio arrives.

    Each ends at the first pause after `split_above` seconds. If that is 0, the steady sound between
    them is left out, since a model of short clips writes letters in it. A pause is then held back
    until the speech goes on.
    """

    def __init__(self, rate: int, settings: PauseSettings, streams: bool = True) -> None:
        """`streams` is whether the network does."""
        self._trail = _TRAIL if streams else _MARGIN
        self._rate, self._hop = rate, vad.frame_samples(rate)
        self._shortest = math.ceil(settings.longest_whole * vad.FRAMES_PER_SECOND)
        self._pause = _pause_frames(settings)
        self._held: Floats = np.zeros(0, np.float32)
        self._meter = vad.BandMeter(rate)
        # With this head start a frame is whole at its end, and a tick waits for no more audio.
        self._powers = self._waiting = self._meter.feed(np.zeros(vad.overhang_samples(rate), "f4"))
        self._given = 0  # samples before the held ones
        self._frame = self._start = 0  # now; and where the utterance, or the wait for it, began
        self._has_speech = False
        self._safe_until = 0.0  # before this frame all is kept, whatever the VAD would say

    def feed(self, samples: Floats) -> Iterator[Piece]:
        self._held = np.concatenate([self._held, samples])
        self._waiting = np.concatenate([self._waiting, self._meter.feed(samples)])
        while len(self._waiting) >= _TICK:
            self._powers = np.concatenate([self._powers[_TICK - _MEMORY :], self._waiting[:_TICK]])
            self._waiting, self._frame = self._waiting[_TICK:], self._frame + _TICK
            if piece := self._decide():
                yield piece

    def finish(self) -> Piece | None:
        """A short clip counts even if nothing in it rose above the rest."""
        is_wanted = self._has_speech or self._shortest or not self._given
        return Piece(self._held, self._given, True) if is_wanted else None

    def _decide(self) -> Piece | None:
        if self._frame < self._safe_until:
            return self._piece(self._frame, is_last=False)
        # The recent frames are judged anew each time, as the floor is learnt.
        activity = vad.detect(self._powers, is_live=True, floor_frames=_LIVE_FLOOR)
        speech, sound = activity.speech.tobytes(), (activity.speech | activity.active).tobytes()
        now, oldest = self._frame, self._frame - len(speech)
        if not self._has_speech:
            since = max(self._start - oldest, 0)
            self._has_speech = b"\1" * _SHORTEST_SPEECH in speech[since:]
            onset = oldest + _with_lead(sound.find(1, since), activity)
            if not self._shortest and not self._skip_to(onset):
                return None
        earliest_end = max(
            oldest + speech.rfind(1) + 1 + self._pause, self._start + self._shortest + 1
        )
        kept_to = math.inf if self._shortest else oldest + sound.rfind(1) + 1 + self._trail
        is_last = (self._has_speech and now >= earliest_end) or self._is_overdue(activity.loudness)
        if is_last:
            self._start, self._has_speech = now, False
        elif self._has_speech:
            self._safe_until = min(earliest_end, kept_to, self._start + self._shortest + _OVERDUE)
        return self._piece(int(min(now, kept_to)), is_last)

    def _piece(self, end: int, is_last: bool) -> Piece:
        samples = self._held[: max(end * self._hop - self._given, 0)]
        if not self._shortest and len(samples) and not samples[-1]:
            samples = np.trim_zeros(samples, "b")
        piece = Piece(samples, self._given, is_last)
        self._drop(len(samples))
        return piece

    def _skip_to(self, onset: int) -> bool:
        """Drops the silence before the speech, or the oldest of it. Whether there is speech."""
        if not self._has_speech:
            self._drop((self._frame - _MEMORY) * self._hop - self._given)
            return False
        muted = int((self._held != 0).argmax())
        if self._given or onset > _FIRST_LEAD or muted > self._pause * self._hop:
            self._drop(onset * self._hop - self._given)
            self._drop(int((self._held != 0).argmax()))
        self._start = self._given // self._hop
        return True

    def _drop(self, count: int) -> None:
        if count > 0:
            self._held, self._given = self._held[count:], self._given + count

    def _is_overdue(self, loudness: Floats) -> bool:
        excess = self._frame - self._start - self._shortest
        if excess < _OVERDUE:
            return False
        ticks = loudness[-_DIP_REACH:].reshape(-1, _TICK).sum(axis=1)
        return bool(ticks[-1] == ticks.min()) or excess >= _LONGEST_SEGMENT


def _pause_frames(settings: PauseSettings) -> int:
    return max(round(settings.min_pause * vad.FRAMES_PER_SECOND) - _BLUR - 1, 1)


def _filled(held: Floats, source: Iterator[Floats], wanted: int) -> Floats:
    parts, size = [held], len(held)
    while size < wanted and (block := next(source, None)) is not None:
        parts.append(block)
        size += len(block)
    return np.concatenate(parts) if len(parts) > 1 else held


def _speech_spans(activity: vad.Activity, pause: int) -> list[Span]:
    frames = np.flatnonzero(activity.speech)
    runs = np.split(frames, np.flatnonzero(np.diff(frames) > pause) + 1)
    spans = [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run) >= _SHORTEST_SPEECH]
    return [piece for span in spans for piece in _shortened(span, activity.loudness)]


def _shortened(span: Span, loudness: Floats) -> Iterator[Span]:
    """Speech that goes on without a pause is cut where it is quietest."""
    first, last = span
    while last - first > _LONGEST_SEGMENT:
        latest = min(first + _LONGEST_SEGMENT, last - vad.FRAMES_PER_SECOND)
        cut = _quietest(loudness, first + _LONGEST_SEGMENT // 3, latest)
        yield first, cut
        first = cut
    yield first, last


def _quietest(loudness: Floats, first: int, last: int) -> int:
    width = min(_QUIET, last - first)
    return (
        first
        + int(np.convolve(loudness[first:last], np.ones(width), "valid").argmin())
        + width // 2
    )


def _with_margins(spans: list[Span], activity: vad.Activity) -> Iterator[tuple[Span, Span]]:
    """Each span, and the same with the faint sounds beside it and a margin, short of the next."""
    borders = [0, *(_border(activity, a[1], b[0]) for a, b in pairwise(spans)), _WINDOW]
    for (first, last), (low, high) in zip(spans, pairwise(borders), strict=False):
        heard = [first, last - 1, *(low + np.flatnonzero(activity.active[low:high])).tolist()]
        yield (
            (first, last),
            (max(_with_lead(min(heard), activity), low), min(max(heard) + 1 + _MARGIN, high)),
        )


def _with_lead(onset: int, activity: vad.Activity) -> int:
    is_sharp = (activity.loudness[onset : onset + _SHARP_WITHIN] > _SHARP).any()
    return onset - (_SHARP_LEAD if is_sharp else _MARGIN)


def _border(activity: vad.Activity, first: int, last: int) -> int:
    """Of a pause: the middle of its longest steady part, or else its quietest point."""
    sounds = np.array([-1, *np.flatnonzero(activity.active[first:last]), last - first])
    longest = int(np.diff(sounds).argmax())
    if sounds[longest + 1] - sounds[longest] == 1 and last > first:
        return _quietest(activity.loudness, first, last)
    return first + int(sounds[longest] + 1 + sounds[longest + 1]) // 2


def _unmuted(samples: Floats, start: int) -> tuple[Floats, int]:
    """Digital silence is left out of the margins, since it is unlike any training clip's."""
    sounding = samples != 0
    first, last = int(sounding.argmax()), len(samples) - int(sounding[::-1].argmax())
    return samples[first:last].copy(), start + first
