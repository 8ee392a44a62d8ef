"""Times the lines and words of an untimed text in a recording of any length."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.progress import progress
from deepspeech_pt.decoding.alignment import Aligner, Match
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.pauses import Segment, split_at_pauses
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.text.sentences import Sentence, sentences_of

# In seconds.
_WINDOW, _OVERLAP = 16, 2  # for the network, where speech goes on without a pause
_BATCH = 60
_NETWORK_PAUSE = 0.2  # the shortest at which a window ends
_SHORTEST_PAUSE = 0.14
_SLACK = 0.01  # a letter this near a pause touches it
_REACH = 1.0  # of speech past a word's outermost letter, which a network may write early or late
_WORDLESS_PAUSE = 0.4  # counts as a pause where music or noise hides the real ones
_MARGIN = 0.4  # of the pause on either side of a line
_LONGEST_BREATH = 0.3

_STRAY_LETTERS = 1  # that a network may write for a click or a breath

Span = tuple[float, float]
Blocks = Callable[[], Iterable[Floats]]


@dataclass(frozen=True, slots=True)
class AlignedWord:
    text: str
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class AlignedLine:
    """Times are in seconds, and None if the line is not spoken. `words` are those found."""

    line: int  # from 1, counting empty lines too
    text: str
    start: float | None
    end: float | None
    confidence: float  # from 0 to 1
    words: list[AlignedWord]


class Edge(NamedTuple):
    """A word's start or end, in seconds."""

    time: float  # of its sound
    cut: float  # for a clip that begins or ends with it
    pause: float  # the length of the pause that the cut lies in; 0 if there is none


class TimedWord(NamedTuple):
    line: int  # from 0
    characters: slice  # of the line
    sentence: int
    confidence: float  # the sentence's
    start: Edge
    end: Edge


@dataclass(frozen=True)
class Alignment:
    typed: Sequence[str]
    sentences: list[Sentence]
    words: list[TimedWord]  # of the sentences that are spoken
    speech: list[Span]
    duration: float

    def has_speech_between(self, before: TimedWord, after: TimedWord) -> bool:
        """More than a breath or a click, so something that the text omits."""
        start, end = before.end.cut, after.start.cut
        first = bisect_right(self.speech, start, key=lambda span: span[1])
        stop = bisect_left(self.speech, end, key=lambda span: span[0])
        spans = self.speech[first:stop]
        return sum(min(high, end) - max(low, start) for low, high in spans) > _LONGEST_BREATH

    def lines(self) -> list[AlignedLine]:
        counts = [0] * len(self.typed)
        for sentence in self.sentences:
            counts[sentence.line] += len(sentence.words)
        found = {line: list(words) for line, words in groupby(self.words, lambda word: word.line)}
        lines = []
        for number, text in enumerate(self.typed):
            if words := found.get(number):
                times = words[0].start.cut, words[-1].end.cut
                confidence = round(sum(word.confidence for word in words) / counts[number], 3)
                timed = [
                    AlignedWord(text[each.characters], each.start.time, each.end.time)
                    for each in words
                ]
                lines.append(AlignedLine(number + 1, text, *times, confidence, timed))
            elif text.strip():
                lines.append(AlignedLine(number + 1, text, None, None, 0.0, []))
        return lines


def align(acoustic: AcousticModel, blocks: Blocks, lines: Sequence[str]) -> Alignment:
    """`blocks` gives the recording at the model's rate. It is read twice, and never held."""
    description = acoustic.description
    step = description.seconds_per_output_frame
    sentences = sentences_of(lines, description.alphabet, description.text_rules)
    speech, duration = find_speech(blocks(), description.features.sample_rate)
    if not (sentences and speech):
        return Alignment(lines, sentences, [], speech, duration)
    aligner = Aligner(sentences, description.alphabet, pause_frames(speech, duration, step), step)
    with progress("Listening", duration) as advance:
        heard = 0.0
        for first_frame, log_probs in log_probs_in_windows(acoustic, blocks()):
            aligner.add(first_frame, log_probs)
            advance(first_frame * step - heard)
            heard = first_frame * step
    pauses = Pauses(speech, duration, aligner.letter_frames() * step)
    words = timed_words(sentences, aligner.matches(), pauses, step)
    return Alignment(lines, sentences, words, speech, duration)


def find_speech(blocks: Iterable[Floats], rate: int) -> tuple[list[Span], float]:
    """The spans between pauses, and the recording's length."""
    samples = 0

    def counted() -> Iterator[Floats]:
        nonlocal samples
        for block in blocks:
            samples += len(block)
            yield block

    spans: list[Span] = []
    with progress("Finding pauses", None) as advance:
        for segment in split_at_pauses(
            counted(), rate, PauseSettings(split_above=0, min_pause=0.1)
        ):
            if segment.speech:
                start, end = (position / rate for position in segment.speech)
                if spans and start - spans[-1][1] < _SHORTEST_PAUSE:
                    start = spans.pop()[0]
                spans.append((start, end))
                advance(status=f"minute {end / 60:.0f}")
    return spans, samples / rate


def pause_frames(speech: list[Span], duration: float, step: float) -> NDArray[np.bool_]:
    pauses = np.ones(int(duration / step), bool)
    for start, end in speech:
        pauses[round(start / step) : round(end / step)] = False
    return pauses


def log_probs_in_windows(
    acoustic: AcousticModel, blocks: Iterable[Floats]
) -> Iterator[tuple[int, Floats]]:
    """Each run of frames with its first one's number. The network is not run on long pauses."""
    rate = acoustic.description.features.sample_rate
    hop = acoustic.description.seconds_per_output_frame * rate
    segments = split_at_pauses(blocks, rate, PauseSettings(split_above=0, min_pause=_NETWORK_PAUSE))
    windows = _windows(segments, rate)
    while batch := _take(windows, _BATCH * rate):
        outputs = acoustic.log_probs_batch([window.samples for window in batch])
        for window, log_probs in zip(batch, outputs, strict=True):
            unsure = round(_OVERLAP / 2 * rate / hop) if window.overlaps else 0
            yield round(window.start / hop) + unsure, log_probs[unsure:]


class _Window(NamedTuple):
    samples: Floats
    start: int
    overlaps: bool  # the one before, whose last frames it replaces


def _windows(segments: Iterable[Segment], rate: int) -> Iterator[_Window]:
    """A network is at its best on what it was trained on: short clips from pause to pause."""
    overlap, stride = _OVERLAP * rate, (_WINDOW - _OVERLAP) * rate
    tail, spoken_to = np.zeros(0, np.float32), -rate
    for segment in segments:
        samples, start = segment.samples, segment.start
        begins, ends = segment.speech or (start, start + len(samples))
        goes_on = begins - spoken_to < _SHORTEST_PAUSE * rate and len(tail) == overlap
        if goes_on:
            samples, start = np.concatenate([tail, samples]), start - overlap
        for first in range(0, max(len(samples) - overlap, 1), stride):
            yield _Window(samples[first : first + stride + overlap], start + first, goes_on)
            goes_on = True
        tail, spoken_to = samples[-overlap:], ends


def _take(windows: Iterator[_Window], samples: int) -> list[_Window]:
    batch = []
    while samples > 0 and (window := next(windows, None)):
        batch.append(window)
        samples -= len(window.samples)
    return batch


def timed_words(
    sentences: list[Sentence], matches: list[Match], pauses: "Pauses", step: float
) -> list[TimedWord]:
    """A network marks each letter at one instant, so words are stretched to the pauses."""
    words, letters = [], [-math.inf]
    for match in matches:
        line, typed = sentences[match.number]
        starts, stops = (match.starts * step).tolist(), (match.stops * step).tolist()
        position = -len(typed[0].space)
        for word in typed:
            first = position + len(word.space)
            position = first + len(word.labels)
            words.append((line, slice(word.start, word.stop), match.number, match.confidence))
            letters += [starts[first], stops[position - 1]]
    letters.append(math.inf)
    gaps = [pauses.between(*gap) for gap in zip(letters[::2], letters[1::2], strict=True)]
    return [
        TimedWord(*word, start, end)
        for word, ((_, start), (end, _)) in zip(words, pairwise(gaps), strict=True)
    ]


class Pauses:
    """`letters` are the times at which the network writes one, in order."""

    def __init__(self, speech: list[Span], duration: float, letters: ArrayLike) -> None:
        self._starts = [0.0, *(end for _, end in speech)]
        self._ends = [*(start for start, _ in speech), duration]
        middles = np.add(self._starts, self._ends) / 2
        self._letters_before = np.searchsorted(letters, middles).tolist()
        self._duration = duration

    def between(self, last_letter: float, next_letter: float) -> tuple[Edge, Edge]:
        """Where one word ends and the next begins. Other speech may lie between them."""
        first = bisect_left(self._ends, last_letter - _SLACK)
        numbers = range(first, bisect_right(self._starts, next_letter + _SLACK))
        if not numbers and next_letter - last_letter < _WORDLESS_PAUSE:
            middle = round((last_letter + next_letter) / 2, 3)
            return Edge(middle, middle, 0), Edge(middle, middle, 0)
        after = self._near(numbers, lambda n: self._starts[n] - last_letter)
        before = self._near(numbers[::-1], lambda n: next_letter - self._ends[n])
        middle = (last_letter + next_letter) / 2
        end = Edge(last_letter, min(last_letter + _MARGIN, middle, self._duration), 0)
        start = Edge(next_letter, max(next_letter - _MARGIN, middle, 0), 0)
        if not numbers:
            pause = next_letter - last_letter
            end, start = end._replace(pause=pause), start._replace(pause=pause)
        if after:
            low, high = self._clearest(after, last_letter, next_letter)
            sound = max(self._starts[after[0]], last_letter)
            end = Edge(min(sound, low), min(low + _MARGIN, (low + high) / 2), high - low + _SLACK)
        if before:
            low, high = self._clearest(before, last_letter, next_letter)
            sound = min(self._ends[before[0]], next_letter)
            start = Edge(
                max(sound, high), max(high - _MARGIN, (low + high) / 2), high - low + _SLACK
            )
        if end.cut > start.cut:
            cut = end.cut if end.pause > start.pause else start.cut
            end, start = end._replace(cut=cut), start._replace(cut=cut)
        return Edge(*(round(x, 3) for x in end)), Edge(*(round(x, 3) for x in start))

    def _near(self, numbers: range, distance: Callable[[int], float]) -> list[int]:
        """The pauses that nothing parts from a word but a breath, a click or its own last sound."""
        near: list[int] = []
        for number in numbers:
            letters = abs(
                self._letters_before[number] - self._letters_before[(near or [number])[0]]
            )
            if distance(number) > _REACH or letters > _STRAY_LETTERS:
                break
            near.append(number)
        return near

    def _clearest(self, numbers: list[int], earliest: float, latest: float) -> Span:
        number = max(numbers, key=lambda n: (self._ends[n] - self._starts[n], n))
        low, high = self._starts[number], self._ends[number]
        return min(max(low, earliest), latest), max(min(high, latest), earliest)
