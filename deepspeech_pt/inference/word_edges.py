"""Where words start and end, and where a clip may be cut beside them.

A network marks each letter at one instant, so words are stretched to the pauses. Where noise or an
echo hides those, a stretch in which the network writes nothing counts as one.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple

# In seconds.
_SLACK = 0.01  # a letter this near a pause touches it
_REACH = 1.0  # of speech past a word's outermost letter, which a network may write early or late
_ECHO = 2.0  # of sound after a word, if the network writes nothing in it
_WORDLESS = 0.4  # between two letters: what is more is a pause
_MARGIN = 0.4  # of the pause on either side of a line
_CLEAR_PAUSE = 0.35  # parts a word safely from speech that the text omits
_LONGEST_BREATH = 0.3
_LONGEST_NOISE = 0.45

_STRAY_LETTERS = 1  # that a network may write for a click or a breath
_NOISE_LETTERS = 8  # that a poor one may write for short noises

Span = tuple[float, float]


class Edge(NamedTuple):
    """A word's start or end, in seconds."""

    time: float  # of its sound
    cut: float  # for a clip that begins or ends with it
    pause: float  # the length of the pause that the cut lies in; 0 if there is none


class Pauses:
    """`letters` are the times at which the network writes one, in order."""

    def __init__(self, speech: list[Span], duration: float, letters: list[float]) -> None:
        self.speech, self.duration, self._letters = speech, duration, letters
        self._starts = [0.0, *(end for _, end in speech)]
        self._ends = [*(start for start, _ in speech), duration]

    def between(self, last_letter: float, next_letter: float) -> tuple[Edge, Edge]:
        """Where one word ends and the next begins. Other speech may lie between them."""
        first = bisect_left(self._ends, last_letter - _SLACK)
        numbers = range(first, bisect_right(self._starts, next_letter + _SLACK))
        if not numbers and next_letter - last_letter < _WORDLESS:
            middle = round((last_letter + next_letter) / 2, 3)
            return Edge(middle, middle, 0), Edge(middle, middle, 0)
        end = self._end(numbers, last_letter, next_letter)
        start = self._start(numbers[::-1], last_letter, next_letter)
        if end.cut > start.cut:
            cut = end.cut if end.pause > start.pause else start.cut
            end, start = end._replace(cut=cut), start._replace(cut=cut)
        if self._has_words(end.cut, start.cut):
            end, start = (
                edge if edge.pause >= _CLEAR_PAUSE else edge._replace(pause=0)
                for edge in (end, start)
            )
        return Edge(*(round(x, 3) for x in end)), Edge(*(round(x, 3) for x in start))

    def has_speech(self, start: float, end: float) -> bool:
        """More than a breath or a click."""
        return self._sound(start, end) > _LONGEST_BREATH or self._count(start, end) > _STRAY_LETTERS

    def _has_words(self, start: float, end: float) -> bool:
        letters = self._count(start, end)
        is_long = self._sound(start, end) > _LONGEST_NOISE
        return letters > (_STRAY_LETTERS if is_long else _NOISE_LETTERS)

    def _end(self, numbers: range, last: float, next_letter: float) -> Edge:
        def is_near(number: int) -> bool:
            start = self._starts[number]
            is_echo = start - last <= _ECHO and self._count(last, start) <= _STRAY_LETTERS
            return start - last <= _REACH or (is_echo and number == numbers[0])

        if near := self._near(numbers, is_near):
            low, high = self._clearest(near, last, next_letter)
            sound = min(max(self._starts[near[0]], last), low, last + _REACH)
            return Edge(sound, min(low + _MARGIN, (low + high) / 2), high - low + _SLACK)
        # The word's own last sound may give a letter more.
        first = bisect_left(self._letters, last)
        heard = [time for time in self._letters[first : first + 2] if time < next_letter]
        low = heard.pop(0) if heard and heard[0] - last < _WORDLESS else last
        high = min([*heard, next_letter])
        cut = min(low + _REACH, max((low + high) / 2, high - _MARGIN), self.duration)
        return Edge(last, cut, self._wordless(low, high))

    def _start(self, numbers: range, last_letter: float, first: float) -> Edge:
        if near := self._near(numbers, lambda number: first - self._ends[number] <= _REACH):
            low, high = self._clearest(near, last_letter, first)
            sound = max(min(self._ends[near[0]], first), high)
            return Edge(sound, max(high - _MARGIN, (low + high) / 2), high - low + _SLACK)
        stop = bisect_left(self._letters, first - _SLACK)
        heard = [time for time in self._letters[max(stop - 2, 0) : stop] if time > last_letter]
        high = heard.pop() if heard and first - heard[-1] < _WORDLESS else first
        low = max([*heard, last_letter])
        return Edge(first, max(high - _MARGIN, (low + high) / 2, 0), self._wordless(low, high))

    def _wordless(self, low: float, high: float) -> float:
        """The length of the pause between two letters."""
        return max(min(high - low, self.duration) - _WORDLESS + _SLACK, 0)

    def _sound(self, start: float, end: float) -> float:
        first = bisect_right(self.speech, start, key=lambda span: span[1])
        stop = bisect_left(self.speech, end, key=lambda span: span[0])
        return sum(min(high, end) - max(low, start) for low, high in self.speech[first:stop])

    def _count(self, start: float, end: float) -> int:
        return bisect_left(self._letters, end) - bisect_left(self._letters, start)

    def _near(self, numbers: range, is_near: Callable[[int], bool]) -> list[int]:
        """The pauses that nothing parts from a word but a breath, a click or its own last sound."""
        near: list[int] = []
        for number in numbers:
            middles = [(self._starts[n] + self._ends[n]) / 2 for n in (numbers[0], number)]
            if not is_near(number) or abs(self._count(*middles)) > _STRAY_LETTERS:
                break
            near.append(number)
        return near

    def _clearest(self, numbers: list[int], earliest: float, latest: float) -> Span:
        number = max(numbers, key=lambda n: (self._ends[n] - self._starts[n], n))
        low, high = self._starts[number], self._ends[number]
        return min(max(low, earliest), latest), max(min(high, latest), earliest)
