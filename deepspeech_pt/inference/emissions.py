"""Runs the network over a recording of any length, in windows from pause to pause."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.pauses import SpeechSegment, split_at_pauses
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.inference.word_edges import Span

# In seconds.
_WINDOW, _OVERLAP = 16, 2  # for the network, where speech goes on without a pause
_BATCH = 60
_SHORTEST_PAUSE = 0.14
_NETWORK_PAUSE = 0.2  # the shortest at which a window ends


class Emissions:
    """The network's output for a recording at the model's rate, which is read once and not held.

    It comes as runs of frames, each with its first one's number. Long pauses are left out.
    `speech` and `duration` are complete after the last run.
    """

    def __init__(self, acoustic: AcousticModel, blocks: Iterable[Floats]) -> None:
        self._acoustic, self._blocks = acoustic, blocks
        self._rate = acoustic.description.features.sample_rate
        self._samples = 0
        self.speech: list[Span] = []

    @property
    def duration(self) -> float:
        return self._samples / self._rate

    def __iter__(self) -> Iterator[tuple[int, Floats]]:
        rate = self._rate
        hop = self._acoustic.description.seconds_per_output_frame * rate
        for batch in in_batches(_windows(self._segments(), rate), rate):
            outputs = self._acoustic.log_probs_batch([window.samples for window in batch])
            for window, log_probs in zip(batch, outputs, strict=True):
                unsure = round(_OVERLAP / 2 * rate / hop) if window.overlaps else 0
                yield round(window.start / hop) + unsure, log_probs[unsure:]

    def _counted(self) -> Iterator[Floats]:
        for block in self._blocks:
            self._samples += len(block)
            yield block

    def _segments(self) -> Iterator[SpeechSegment]:
        settings = PauseSettings(split_above=0, min_pause=_SHORTEST_PAUSE)
        for segment in split_at_pauses(self._counted(), self._rate, settings):
            if segment.speech:
                start, end = (position / self._rate for position in segment.speech)
                if self.speech and start - self.speech[-1][1] < _SHORTEST_PAUSE:
                    start = self.speech.pop()[0]
                self.speech.append((start, end))
                yield segment


class _Window(NamedTuple):
    samples: Floats
    start: int
    overlaps: bool  # the one before, whose last frames it replaces


def _windows(segments: Iterable[SpeechSegment], rate: int) -> Iterator[_Window]:
    """A network is at its best on what it was trained on: short clips from pause to pause."""
    size, stride = _WINDOW * rate, (_WINDOW - _OVERLAP) * rate
    held, spoken_to = _Window(np.zeros(0, np.float32), 0, False), -rate
    for segment in segments:
        begins, ends = segment.speech or (0, 0)
        if begins - spoken_to < _NETWORK_PAUSE * rate:
            before = held.samples[: segment.start - held.start]
            muted = np.zeros(segment.start - held.start - len(before), np.float32)
            held = held._replace(samples=np.concatenate([before, muted, segment.samples]))
        else:
            yield from [held] if len(held.samples) else []
            held = _Window(segment.samples, segment.start, False)
        while len(held.samples) > size:
            yield held._replace(samples=held.samples[:size])
            held = _Window(held.samples[stride:], held.start + stride, True)
        spoken_to = ends
    yield from [held] if len(held.samples) else []


_Clip = TypeVar("_Clip", _Window, SpeechSegment)


def in_batches(clips: Iterable[_Clip], rate: int) -> Iterator[list[_Clip]]:
    batch: list[_Clip] = []
    for clip in clips:
        batch.append(clip)
        if sum(len(each.samples) for each in batch) >= _BATCH * rate:
            yield batch
            batch = []
    yield from [batch] if batch else []
