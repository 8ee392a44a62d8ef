"""Corrects a network's output by the VAD, for audio that it hears with the pauses left in.

A model of short clips writes letters in steady noise, and runs words together across a pause. So
letters far from any activity are removed, and a pause between two letters gets a space. Each
decision rests on a fixed stretch of audio, so a stream gets the same frames as its whole clip.
"""

import copy
import math

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.inference import vad

# In the VAD's frames.
_BEFORE, _AFTER = 25, 50  # how far from activity a letter may be
# A letter in the opening waits longer. DeepSpeech's network may write its first one at once,
# however long the silence that follows.
_OPENING, _OPENING_WAIT, _STREAMING_OPENING_WAIT = 25, 100, 1000
_TICK = 5  # between looks ahead
_SHORTEST_GAP, _SHORTEST_PAUSE = 20, 12  # between the letters of two words; and quiet in that
_ONSET = 10  # after a word's first letter, by which its sound has shown
_JUDGED = range(vad.SHORTEST_STEADY, 1500)  # lengths at which the audio is judged as a whole
_STEADY_AFTER = 75  # for that: what lasts so long is background

_FAINTEST_LETTER = 0.005  # all letters' probability in a frame
_NEVER = -30.0  # a log-probability


class VadFilter:
    """Takes one utterance's samples, and after them the log-probabilities that they give."""

    def __init__(self, description: ModelDescription) -> None:
        rate, alphabet = description.features.sample_rate, description.alphabet
        self._scale = description.seconds_per_output_frame * rate / vad.frame_samples(rate)
        self._blank, self._space = alphabet.blank, alphabet.space
        streams = description.architecture.chunking is not None
        self._opening_wait = _STREAMING_OPENING_WAIT if streams else _OPENING_WAIT
        self._meter = vad.BandMeter(rate)
        self._powers = self._meter.feed(np.zeros(0, np.float32))
        self._forgotten = 0  # frames before `_powers`
        self._held: Floats = np.zeros((0, self._blank + 1), np.float32)
        self._given = 0  # output frames before the held ones
        self._heard_to = -1  # letters up to this frame are near activity
        self._steady_to = 0  # up to this one, the VAD has found no more
        self._last_label, self._last_frame = self._blank, 0  # the last that was written
        self._letters = 0  # in the word that it belongs to

    def add(self, samples: Floats) -> None:
        old = max(self._time(self._given) - _JUDGED.stop - self._forgotten, 0)
        self._powers = np.concatenate([self._powers[old:], self._meter.feed(samples)])
        self._forgotten += old

    def is_steady(self) -> bool:
        """All the audio so far. Unlike a letter's fate, this allows for noise that sets in."""
        return self._available < _JUDGED.stop and is_steady(self._powers)

    def take(self, log_probs: Floats, is_last: bool = False) -> Floats:
        """The frames that are decided. A letter in steady sound waits for the audio after it."""
        frames = np.concatenate([self._held, log_probs])
        count = self._remove_stray_letters(frames, is_last)
        count = self._separate_words(frames[:count], is_last)
        if count and not is_last and frames[count - 1].argmax() == self._blank:
            count -= 1  # it may yet become a space
        self._held, self._given = frames[count:].copy(), self._given + count
        return frames[:count]

    def rest(self, log_probs: Floats) -> Floats:
        """What remains if the audio ends with these frames. The filter does not change."""
        return copy.copy(self).take(log_probs, is_last=True)

    def _remove_stray_letters(self, frames: Floats, is_last: bool) -> int:
        """Returns how many frames could be decided."""
        silent = [self._blank] if self._space is None else [self._space, self._blank]
        silence = np.exp(frames[:, silent])
        for number in np.flatnonzero(silence.sum(axis=1) < 1 - _FAINTEST_LETTER).tolist():
            is_heard = self._is_heard(self._time(self._given + number), is_last)
            if is_heard is None:
                return int(number)
            if not is_heard:
                space = min(float(silence[number, :-1].sum()), 1 - 1e-6)
                frames[number] = _NEVER
                frames[number, silent[0]] = math.log(max(space, 1e-13))
                frames[number, self._blank] = math.log1p(-space)
        return len(frames)

    def _is_heard(self, time: int, is_last: bool) -> bool | None:
        """None while the audio that decides it has not arrived."""
        limit = self._opening_wait if time < _OPENING else time + _BEFORE
        available = self._available
        if is_last and available < _JUDGED.start:
            return True  # too short to be called steady
        while time > self._heard_to and self._steady_to < limit:
            now = max(self._steady_to + _TICK, time)
            if now > available and not is_last:
                return None
            active = self._activity(now := min(now, available)).active
            if active.any() and (last := now - 1 - int(active[::-1].argmax())) + _AFTER >= time:
                self._heard_to = last + _AFTER
            elif now == available and is_last and now <= self._steady_to:
                break
            else:
                self._steady_to = now
        return time <= self._heard_to

    def _separate_words(self, frames: Floats, is_last: bool) -> int:
        """Returns how many frames could be decided."""
        labels = frames.argmax(axis=1)
        written = np.flatnonzero(labels != self._blank)
        for number, label in zip(written.tolist(), labels[written].tolist(), strict=True):
            frame = self._given + number
            # Never after a first letter, which a streaming network may write before a pause ends.
            is_split = (
                label != self._space and self._letters > 1 and self._is_paused(frame, is_last)
            )
            if is_split is None:
                return int(number)
            if is_split:
                before, pair = frames[number - 1], [self._space, self._blank]
                before[pair], self._letters = before[pair[::-1]], 0
            is_new = label != self._last_label or frame > self._last_frame + 1
            self._letters = 0 if label == self._space else self._letters + is_new
            self._last_label, self._last_frame = label, frame
        return len(frames)

    def _is_paused(self, frame: int, is_last: bool) -> bool | None:
        """Whether speech has paused and gone on since the last letter. None until that is known."""
        last, time = self._time(self._last_frame), self._time(frame)
        if self._space is None or time - last < _SHORTEST_GAP or frame - self._last_frame < 2:
            return False
        if time + _ONSET > self._available and not is_last:
            return None
        now = min(time + _ONSET, self._available)
        return (
            now > last
            and bytes(_SHORTEST_PAUSE) + b"\1" in self._activity(now).speech[last - now :].tobytes()
        )

    @property
    def _available(self) -> int:
        return self._forgotten + len(self._powers)

    def _activity(self, now: int) -> vad.Activity:
        """Of the frames before that one."""
        start = max(now - vad.FLOOR_FRAMES, 0) - self._forgotten
        return vad.detect(self._powers[start : now - self._forgotten], is_live=True)

    def _time(self, output_frame: int) -> int:
        return int(output_frame * self._scale)


def is_steady(powers: Floats) -> bool:
    """Of a clip's `vad.band_powers`. A very short one never is."""
    if len(powers) < _JUDGED.start:
        return False
    return not vad.detect(powers, floor_frames=_STEADY_AFTER).active.any()


def filtered(log_probs: Floats, samples: Floats, description: ModelDescription) -> Floats:
    """Of a whole clip. One that is steady throughout has no frames."""
    whole = VadFilter(description)
    whole.add(samples)
    return log_probs[:0] if whole.is_steady() else whole.take(log_probs, is_last=True)
