"""Forced alignment: a clip to its transcript, and a long text to a recording that may differ.

For a long text, a label's cost in a frame is how far it lies behind the frame's likeliest class. A
poor model makes true text dear, so nothing is judged by its cost alone: the yardstick, `chance`, is
what a label costs when the text's own words are shuffled and fitted to this recording.
"""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import alignment as native
from deepspeech_pt.base.arrays import Floats, Ints
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.sentences import WILDCARD, Aside, Sentence, TypedWord, labels_of

_MOST_COLUMNS = 124  # a larger alphabet's labels share columns, which bounds the memory
_WILDCARD, _BLANK, _EDGE, _BOUNDARY = range(-4, 0)  # the columns after the labels'
_SCALE, _KNEE, _DEAREST = 64, 2.0, 200  # cost = scale * log(1 + nats / knee), in a byte

# In labels at chance. All were chosen on dev rows, with models of 9% to 71% CER.
_FILLER, _SKIP, _JUMP = 3.5, 3.5, 12.0  # see native/alignment/search.h
_EVIDENCE, _BEAM = 16.0, 8.0
_MID_SPEECH = 1.0  # a sentence begins or ends outside a pause
_PAUSE_PER_SECOND = 1.5  # within a sentence
_WILDCARD_PER_SECOND = 0.5
_FIRST_REWARD = 0.9  # for each label placed, until it is known what a true label costs

_MOST_GAIN = 2.0  # from a detour round a sentence's words, if it is just what is said
_OMISSION = 1.2  # for each label that such a detour leaves out
_ASIDE_GAIN = 0.7  # from a detour at an aside's own place, if the aside is spoken

_LOOKAHEAD_LABELS = 120
_SCOUTS = 32
_PATIENCE_SECONDS = 15
_PLACES, _DECOYS, _DECOY_LABELS, _DECOY_SECONDS = 24, 5, 32, 4.0  # for measuring chance
_LONGEST_WORD = 20  # labels; a longer one may be a phrase in a script without spaces
_SHORTEST_WILDCARD = 0.2  # seconds of speech, for a sentence that has no letters

Labels = NDArray[np.int32]


class Match(NamedTuple):
    """Where a sentence is spoken, in frames."""

    number: int
    words: list[TypedWord]  # with those of its asides that are spoken
    starts: Ints  # of each label
    stops: Ints
    confidence: float

    def covered(self, start: int, stop: int) -> tuple[int, int]:
        """These frames, and any more that it needs."""
        return min(start, self.starts[0]), max(stop, self.stops[-1])


class _Fit(NamedTuple):
    starts: Ints
    stops: Ints
    letters: int  # the labels that are no wildcards
    cost: float  # of each of those, as a share of chance


def force_align(log_probs: Floats, labels: Sequence[int]) -> Labels | None:
    """Each frame's state on the likeliest path: 2i + 1 is label i, and 2i the blank before it.

    None if the frames are too few for the labels.
    """
    blank = log_probs.shape[1] - 1
    costs = np.negative(log_probs, dtype=np.float32, order="C")
    path = native.best_path(costs, np.array(labels, np.int32), blank, blank)
    return path if len(path) else None


def label_frames(path: Labels, count: int) -> tuple[Ints, Ints]:
    """Where each of the labels starts on a path, and where it stops."""
    bounds = np.searchsorted(path, np.arange(1, 2 * count + 1))
    return bounds[::2], bounds[1::2]


class Aligner:
    """Takes a recording's log-probabilities in windows, then finds the sentences in it.

    A frame that no window covers counts as silence.
    """

    def __init__(
        self, sentences: Sequence[Sentence], alphabet: Alphabet, seconds_per_frame: float
    ) -> None:
        self._space, self._step = alphabet.space, seconds_per_frame
        labels = self._spell(sentences)
        counts = np.bincount(labels[labels != WILDCARD], minlength=len(alphabet))
        self._classes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        self._width = min(len(self._classes), _MOST_COLUMNS)
        self._column_of = np.full(len(alphabet) + 1, self._width, np.int32)  # last: the wildcard
        self._column_of[self._classes] = np.arange(len(self._classes)) % _MOST_COLUMNS
        self._labels = self._column_of[labels]
        self._edge_classes = [alphabet.blank] + ([] if alphabet.space is None else [alphabet.space])
        self._costs = self._room = np.zeros((0, self._width + 4), np.uint8)  # [frames, columns]
        self._pauses = np.zeros(0, bool)
        self._blanks = np.zeros(0, np.uint8)  # their costs, before pauses are priced
        self._chance = 1.0  # once measured, in the units of `_costs`

    def add(self, first_frame: int, log_probs: Floats) -> None:
        stop = first_frame + len(log_probs)
        self._resize(max(stop, len(self._costs)))
        scores = np.ascontiguousarray(log_probs.T)  # [classes, frames]
        kept = np.zeros((self._width + 4, len(log_probs)), np.float32)
        kept[: self._width] = scores[self._classes[: self._width]]
        for first in range(self._width, len(self._classes), _MOST_COLUMNS):
            shared = scores[self._classes[first : first + _MOST_COLUMNS]]
            np.maximum(kept[: len(shared)], shared, out=kept[: len(shared)])
        kept[_BLANK], kept[_EDGE] = scores[-1], scores[self._edge_classes].max(axis=0)
        nats = np.maximum(scores.max(axis=0) - kept, 0)
        costs = np.fmin(_SCALE * np.log(1 + nats / _KNEE) + 0.5, _DEAREST)
        self._costs[first_frame:stop] = costs.T

    def letter_frames(self) -> Ints:
        """Those at which the likeliest class becomes a letter."""
        is_letter = self._costs[:, _EDGE] > 0
        return np.flatnonzero(is_letter[1:] & ~is_letter[:-1]) + 1

    def finish(self, pauses: NDArray[np.bool_]) -> None:
        """Call it once, after the last window. `pauses` marks each frame of the recording."""
        self._pauses = pauses
        self._resize(len(pauses))
        if self._width and not pauses.all():
            self._chance = self._measure_chance()
            self._price_pauses()

    def matches(self, sentences: Sequence[Sentence] | None = None) -> list[Match]:
        """The sentences that are spoken, in order; none if the text is not this recording's.

        `sentences` are the same words, cut elsewhere.
        """
        if self._pauses.all() or not self._width:
            return []
        if sentences:
            self._labels = self._column_of[self._spell(sentences)]
        found, _ = self._search(self._labels, _FIRST_REWARD)
        sample = found[:: len(found) // _PLACES + 1].tolist()
        reward = 0.8 + 0.5 * _typical_cost(
            [self._fit(self._sentence_labels(n), *span) for n, *span in sample]
        )
        found, score = self._search(self._labels, reward, backwards_from=found)
        fits = [self._fit(self._sentence_labels(n), *span) for n, *span in found.tolist()]
        matches = list(self._judged(found, fits))
        return matches if self._belongs(matches, _typical_cost(fits), reward, score) else []

    def verified(self, match: Match, start: int, stop: int) -> float:
        """The match's confidence, lowered if these frames hold more than its words, or less.

        Words that a text omits cost little when they are spread over a sentence. They show in how
        much better it fits once the path may take a detour between any two words.
        """
        labels, places = labels_of(match.words, self._space)
        inner = (range(a, b) if b - a > _LONGEST_WORD else [a] for a, b in pairwise(places))
        places = [*chain.from_iterable(inner), len(labels)]
        gain = max(self._detour_gains(labels, places, _OMISSION, *match.covered(start, stop)))
        return min(match.confidence, _confidence(_MOST_GAIN - gain))

    def gap_among(self, words: list[TypedWord], start: int, stop: int) -> int | None:
        """How many of the words precede the speech that they omit, if that is beyond doubt."""
        labels, places = labels_of(words, self._space)
        gains = self._detour_gains(labels, places, _DEAREST, start, stop)
        second, best = np.argsort(gains)[-2:].tolist()
        is_sure = gains[best] - gains[second] > _MOST_GAIN
        return best if is_sure and 0 < best < len(words) else None

    def heard_asides(self, match: Match, start: int, stop: int) -> list[bool]:
        """For each of a sentence's asides, whether these frames have speech in its place."""
        asides = self._sentences[match.number].asides
        return [gain > _ASIDE_GAIN for gain in self._aside_gains(match, asides, start, stop)]

    def with_asides(self, match: Match, asides: list[Aside], start: int, stop: int) -> Match:
        """The sentence placed anew in these frames, with these asides among its words.

        One that is heard only faintly becomes a wildcard, so that no row holds it.
        """
        words, gains = list(match.words), self._aside_gains(match, asides, start, stop)
        for aside, gain in zip(asides[::-1], gains[::-1], strict=True):
            spelling = aside.word.labels if gain > _MOST_GAIN else (WILDCARD,)
            words.insert(aside.position, aside.word._replace(labels=spelling))
        labels = self._column_of[labels_of(words, self._space)[0]]
        if len(self._costs[start:stop]) < len(labels) + np.count_nonzero(labels[1:] == labels[:-1]):
            return match._replace(confidence=0)
        fit = self._fit(labels, start, stop)
        return match._replace(words=words, starts=fit.starts, stops=fit.stops)

    def _aside_gains(self, match: Match, asides: list[Aside], start: int, stop: int) -> list[float]:
        labels, places = labels_of(match.words, self._space)
        places = [places[aside.position] for aside in asides]
        return self._detour_gains(labels, places, _DEAREST, *match.covered(start, stop))

    def _detour_gains(
        self, labels: list[int], places: list[int], omission: float, start: int, stop: int
    ) -> list[float]:
        """In labels at chance. Only what the network hears counts: pauses cost nothing."""
        frames = self._costs[start:stop].astype(np.float32)
        frames[:, _BLANK], frames[:, _WILDCARD] = self._blanks[start:stop], 0
        blank, edge = frames.shape[1] + _BLANK, frames.shape[1] + _EDGE
        columns, omission = self._column_of[labels], omission * self._chance
        gains = native.detour_gains(frames, columns, blank, edge, places, omission)
        return [gain / self._chance for gain in gains]

    def _spell(self, sentences: Sequence[Sentence]) -> Labels:
        spelt = [labels_of(sentence.words, self._space)[0] for sentence in sentences]
        self._sentences = sentences
        self._ends = np.cumsum([len(labels) for labels in spelt], dtype=np.int32)
        return np.fromiter(chain.from_iterable(spelt), np.int32)

    def _resize(self, frames: int) -> None:
        """Frames that are added are silent. The room doubles, so that the copying stays linear."""
        before = len(self._costs)
        if frames > len(self._room):
            self._room = np.zeros((2 * frames, self._width + 4), np.uint8)
            self._room[:before] = self._costs
        self._costs = self._room[:frames]
        self._costs[before:, : self._width] = _DEAREST

    def _judged(self, found: Labels, fits: list[_Fit]) -> Iterator[Match]:
        """A sentence must beat chance. Each neighbour that it touches, in the text or in the
        recording, speaks for it."""
        if not fits:
            return
        typical = _typical_cost(fits)
        numbers, starts, stops = found.T
        joints = (np.append(numbers, len(self._ends)) == np.append(0, numbers + 1)).astype(int)
        joints += np.append(starts, len(self._costs)) == np.append(0, stops)
        bar = 1.5 + 0.5 * max(0.7 - typical, 0)
        for position, fit in enumerate(fits):
            support = 0.35 * float(joints[position] + joints[position + 1])
            lead = (1 - fit.cost) * math.sqrt(fit.letters) + support - bar
            if not fit.letters:
                sound = np.count_nonzero(~self._pauses[fit.starts[0] : fit.stops[-1]])
                lead = -0.5 if sound * self._step >= _SHORTEST_WILDCARD and support > 1 else -2
            if lead > -1:
                number = int(numbers[position])
                words = self._sentences[number].words
                yield Match(number, words, fit.starts, fit.stops, _confidence(lead))

    def _belongs(self, matches: list[Match], typical: float, reward: float, score: float) -> bool:
        """Where that is in doubt, the text must do clearly better than its words shuffled."""
        labels = sum(len(match.starts) for match in matches)
        speech = ~self._pauses
        frames = sum(np.count_nonzero(speech[each.starts[0] : each.stops[-1]]) for each in matches)
        share = max(labels / len(self._labels), frames / np.count_nonzero(speech))
        # Shuffling changes too little of a sentence or two to tell much.
        if share > 0.5 and typical < (0.55 if len(self._ends) > 2 else 0.7):
            return True
        if share < 1 / 3 and labels < 2000:
            return False
        words = [word for each in self._sentences for word in each.words]
        random.Random(0).shuffle(words)
        shuffled = self._column_of[labels_of(words, self._space)[0]]
        _, rival = self._search(np.resize(shuffled, len(self._labels)), reward)
        return score - rival > 3 * math.sqrt(len(matches)) + 2 * len(matches)

    def _measure_chance(self) -> float:
        """The search picks among several sentences, so each place counts its best decoy."""
        generator = random.Random(0)
        speech = np.flatnonzero(~self._pauses)
        width = round(_DECOY_SECONDS / self._step)
        usual = np.median(np.diff(self._ends, prepend=0))
        length = int(min(max(usual, 12), _DECOY_LABELS, len(speech) // 4 + 1))
        of_words, of_letters = [], []
        for first in np.linspace(0, max(len(speech) - width, 0), _PLACES).astype(int):
            frames = self._costs[speech[first : first + width]].astype(np.float32)
            frames[:, _EDGE] = 0
            decoys = [self._decoy(generator, length) for _ in range(_DECOYS)]
            costs = [
                self._path_cost(frames, labels, path) / len(labels)
                if len(labels) and len(path := self._path(frames, labels))
                else _DEAREST
                for labels in (*decoys, decoys[0][::-1].copy())
            ]
            of_words.append(min(costs[:-1]))
            of_letters.append(costs[-1])
        # A text of very few words is its own decoy, unless it is spelt backwards.
        is_tiny = len({word.labels for each in self._sentences[:99] for word in each.words}) < 8
        return float(max(np.median(of_words), np.median(of_letters) * (0.9 if is_tiny else 0.5), 8))

    def _decoy(self, generator: random.Random, length: int) -> Labels:
        labels: list[int] = []
        while len(labels) < length:
            word = generator.choice(generator.choice(self._sentences).words)
            labels += [self._space] if word.is_spaced and self._space is not None else []
            labels += word.labels
        columns = self._column_of[labels[:length]]
        return np.extract(columns != self._width, columns)

    def _price_pauses(self) -> None:
        chance = self._chance

        def spread(per_second: float) -> NDArray[np.uint8]:
            """Whole numbers with that mean."""
            totals = np.arange(len(self._pauses) + 1) * (per_second * chance * self._step)
            return np.diff(totals.round()).clip(0, 255 - _DEAREST).astype(np.uint8)

        waiting = spread(_PAUSE_PER_SECOND) * self._pauses
        self._blanks = self._costs[:, _BLANK].copy()
        self._costs[:, _BLANK] += waiting
        # A wildcard may stand for something unspoken.
        self._costs[:, _WILDCARD] = spread(_WILDCARD_PER_SECOND) + self._pauses * round(chance / 4)
        self._costs[:, _BOUNDARY] = ~self._pauses * np.uint8(min(_MID_SPEECH * chance, 255))
        self._costs[[0, -1], _BOUNDARY] = 0

    def _search(
        self, labels: Labels, reward: float, backwards_from: Labels | None = None
    ) -> tuple[Labels, float]:
        """Rows of sentence, first frame and stop; and their score, in labels at chance."""
        costs, ends, chance, hints = self._costs, self._ends, self._chance, np.zeros((0, 3), "i4")

        def mirrored(rows: Labels) -> Labels:
            sizes = np.array([len(ends) - 1, len(costs), len(costs)], np.int32)
            return np.ascontiguousarray(sizes - rows[::-1, [0, 2, 1]])

        if backwards_from is not None:
            costs, labels, hints = costs[::-1], labels[::-1].copy(), mirrored(backwards_from)
            ends = np.cumsum(np.diff(ends, prepend=0)[::-1], dtype=np.int32)
        rewards = np.zeros(costs.shape[1], np.int32)
        rewards[: self._width] = round(reward * chance)
        found, score = native.search(
            costs,
            labels,
            ends,
            rewards,
            hints,
            filler=round(_FILLER * chance),
            skip=round(_SKIP * chance),
            jump=round(_JUMP * chance),
            lookahead=_LOOKAHEAD_LABELS,
            # A short recording of a long text must reach one too. The work stays linear.
            scouts=max(_SCOUTS, (16 * len(labels) + 500_000) // len(costs)),
            patience=round(_PATIENCE_SECONDS / self._step),
            evidence=round(_EVIDENCE * chance),
            beam=round(_BEAM * chance),
        )
        return found if backwards_from is None else mirrored(found), score / chance

    def _sentence_labels(self, number: int) -> Labels:
        return self._labels[self._ends[number - 1] if number else 0 : self._ends[number]]

    def _fit(self, labels: Labels, start: int, stop: int) -> _Fit:
        frames = self._costs[start:stop].astype(np.float32)
        path = self._path(frames, labels)
        starts, stops = label_frames(path, len(labels))
        letters = int(np.count_nonzero(labels != self._width))
        cost = self._path_cost(frames, labels, path) / self._chance / max(letters, 1)
        return _Fit(start + starts, start + stops, letters, cost)

    def _path(self, frames: Floats, labels: Labels) -> Labels:
        columns = frames.shape[1]
        return native.best_path(frames, labels, columns + _BLANK, columns + _EDGE)

    def _path_cost(self, frames: Floats, labels: Labels, path: Labels) -> float:
        columns = np.full(2 * len(labels) + 1, _BLANK)
        columns[1::2], columns[0], columns[-1] = labels, _EDGE, _EDGE
        return float(frames[np.arange(len(path)), columns[path]].sum())


def _confidence(lead: float) -> float:
    """A half for a sentence that just meets its bar."""
    return round((1 + math.tanh(lead)) / 2, 3)


def _typical_cost(fits: list[_Fit]) -> float:
    """Of a true label, as a share of chance."""
    costs = [fit.cost for fit in fits if fit.letters]
    return min(float(np.median(costs)), 1) if costs else 0.5
