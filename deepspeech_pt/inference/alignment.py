"""Times the lines and words of an untimed text in a recording of any length."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.progress import progress
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.decoding.alignment import Aligner, Match
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.emissions import Emissions
from deepspeech_pt.inference.word_edges import Edge, Pauses, Span
from deepspeech_pt.text.sentences import Sentence, TypedWord, labels_of, recut, sentences_of

_LONGEST_GAP = 60  # seconds, of speech omitted within a line, that is sought word by word
_ASIDE_REACH = 1.5  # seconds: how far from its sentence an aside may be said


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
    speaker: str | None = None  # who begins it


class TimedWord(NamedTuple):
    typed: TypedWord
    sentence: int
    confidence: float  # the sentence's
    start: Edge
    end: Edge


@dataclass(frozen=True)
class Alignment:
    sentences: Sequence[Sentence]
    words: list[TimedWord]  # of the sentences that are spoken
    speakers: list[str | None]  # of each sentence
    pauses: Pauses

    def found_lines(self, typed: Sequence[str]) -> list[AlignedLine]:
        """A line's confidence falls with the share of its words that are not found."""
        found = {word.sentence for word in self.words}
        unspoken = (each for number, each in enumerate(self.sentences) if number not in found)
        missing = Counter(word.line for sentence in unspoken for word in sentence.words)
        lines = []
        for number, group in groupby(self.words, lambda word: word.typed.line):
            words = list(group)
            times = words[0].start.cut, words[-1].end.cut
            confidence = sum(word.confidence for word in words) / (len(words) + missing[number])
            timed = [AlignedWord(each.typed.text, each.start.time, each.end.time) for each in words]
            speaker = self.speakers[words[0].sentence]
            lines.append(
                AlignedLine(number + 1, typed[number], *times, round(confidence, 3), timed, speaker)
            )
        return lines

    def lines(self, typed: Sequence[str]) -> list[AlignedLine]:
        """All that are not empty."""
        found = {line.line: line for line in self.found_lines(typed)}
        return [
            found.get(number) or AlignedLine(number, text, None, None, 0.0, [])
            for number, text in enumerate(typed, 1)
            if text.strip()
        ]


def align_lines(
    acoustic: AcousticModel, blocks: Iterable[Floats], lines: Sequence[str]
) -> list[AlignedLine]:
    description = acoustic.description
    sentences = sentences_of(lines, description.alphabet, description.text_rules)
    return align(description, Emissions(acoustic, blocks), sentences).lines(lines)


def align(
    description: ModelDescription,
    emissions: Emissions,
    sentences: Sequence[Sentence],
    expected_seconds: float | None = None,
) -> Alignment:
    step, space = description.seconds_per_output_frame, description.alphabet.space
    aligner = Aligner(sentences, description.alphabet, step)
    with progress("Aligning", expected_seconds) as advance:
        done = 0.0
        for first_frame, log_probs in emissions:
            aligner.add(first_frame, log_probs)
            advance(first_frame * step - done, status=f"minute {first_frame * step / 60:.0f}")
            done = first_frame * step
    is_pause = np.ones(int(emissions.duration / step), bool)
    for start, end in emissions.speech:
        is_pause[round(start / step) : round(end / step)] = False
    aligner.finish(is_pause)
    pauses = Pauses(emissions.speech, emissions.duration, (aligner.letter_frames() * step).tolist())

    matches = aligner.matches()
    if (mended := _cut_at_gaps(aligner, sentences, matches, pauses, step)) != list(sentences):
        matches = aligner.matches(sentences := mended)

    matches, spoken_names = _with_spoken_asides(aligner, sentences, matches, pauses, step)
    edges = iter(
        _edges([span for each in matches for span in _word_spans(each, space, step)], pauses)
    )
    words = []
    for match in matches:
        own = [next(edges) for _ in match.words]
        cuts = round(own[0][0].cut / step), round(own[-1][1].cut / step)
        confidence = aligner.verified(match, *cuts)
        # The search favours pauses between sentences, and may move a word over one to have it so.
        if match.number and sentences[match.number - 1].goes_on:
            own[0] = own[0][0]._replace(pause=0), own[0][1]
        if sentences[match.number].goes_on:
            own[-1] = own[-1][0], own[-1][1]._replace(pause=0)
        words += [
            TimedWord(word, match.number, confidence, *pair)
            for word, pair in zip(match.words, own, strict=True)
        ]
    speakers = [None if each.speaker in spoken_names else each.speaker for each in sentences]
    return Alignment(sentences, words, speakers, pauses)


def _cut_at_gaps(
    aligner: Aligner,
    sentences: Sequence[Sentence],
    matches: list[Match],
    pauses: Pauses,
    step: float,
) -> list[Sentence]:
    """Where a text without punctuation omits speech, the nearest piece's end is moved there.

    The place is sought between each two pieces that fit well and do not adjoin.
    """
    mended = list(sentences)
    pieces = (
        each
        for each in matches
        if sentences[each.number].goes_on or sentences[each.number - 1].goes_on
    )
    sound = [
        each for each in pieces if aligner.verified(each, each.starts[0], each.stops[-1]) > 0.5
    ]
    for before, after in pairwise(sound):
        first, last, start, stop = before.number, after.number, before.starts[0], after.stops[-1]
        if last - first > 4 or (stop - start) * step > _LONGEST_GAP:
            continue
        if not all(each.goes_on for each in mended[first:last]):
            continue
        if last > first + 1 or pauses.has_speech(before.stops[-1] * step, after.starts[0] * step):
            words = [word for each in mended[first : last + 1] for word in each.words]
            if position := aligner.gap_among(words, start, stop):
                mended[first : last + 1] = recut(mended[first : last + 1], position)
    return mended


def _with_spoken_asides(
    aligner: Aligner,
    sentences: Sequence[Sentence],
    matches: list[Match],
    pauses: Pauses,
    step: float,
) -> tuple[list[Match], set[str]]:
    """Also gives the labels that prove to be spoken, and so are nobody's name.

    A reader says a label every time or never. One who says most other asides says the rest too,
    though a poor model may not hear them.
    """
    if not any(sentences[match.number].asides for match in matches):
        return matches, set()
    spans = [(each.starts[0] * step, each.stops[-1] * step) for each in matches]
    edges, reach = _edges(spans, pauses), round(_ASIDE_REACH / step)
    floors = [0, *(round(end.cut / step) for _, end in edges)]
    ceilings = [*(round(start.cut / step) for start, _ in edges[1:]), round(pauses.duration / step)]
    frames = [
        (max(each.starts[0] - reach, floor), min(each.stops[-1] + reach, ceiling))
        for each, floor, ceiling in zip(matches, floors, ceilings, strict=False)
    ]
    heard = [
        list(zip(sentences[match.number].asides, aligner.heard_asides(match, *span), strict=True))
        for match, span in zip(matches, frames, strict=True)
    ]
    leads: Counter[str] = Counter({"": -4})  # of those heard over those not, by name
    for aside, is_heard in (pair for pairs in heard for pair in pairs):
        leads[aside.name] += 1 if is_heard else -1
    result: list[Match] = []
    for match, (start, stop), pairs in zip(matches, frames, heard, strict=True):
        spoken = [
            each for each, is_heard in pairs if leads[each.name] > 0 or (is_heard and not each.name)
        ]
        start = max(start, result[-1].stops[-1]) if result else start
        result.append(aligner.with_asides(match, spoken, start, stop) if spoken else match)
    return result, set(+leads)


def _word_spans(match: Match, space: int | None, step: float) -> Iterator[Span]:
    """From each word's first letter to its last."""
    starts, stops = (match.starts * step).tolist(), (match.stops * step).tolist()
    for word, stop in zip(match.words, labels_of(match.words, space)[1][1:], strict=True):
        yield starts[stop - len(word.labels)], stops[stop - 1]


def _edges(spans: list[Span], pauses: Pauses) -> list[tuple[Edge, Edge]]:
    """The start and the end of each span of letters."""
    letters = [-math.inf, *(time for span in spans for time in span), math.inf]
    gaps = map(pauses.between, letters[::2], letters[1::2]) if spans else ()
    return [(start, end) for (_, start), (end, _) in pairwise(gaps)]
