"""Cuts an alignment into training rows, and says why any of its text makes none."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.inference.alignment import Alignment, TimedWord
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.sentences import WILDCARD, Sentence, TypedWord
from deepspeech_pt.transcription.aligning.settings import AlignmentOutputs

_Words = list[TimedWord]


class Cut(NamedTuple):
    """A training row, or what would have been one but for the `reason`."""

    line: int  # from 1
    text: str
    start: float | None = None
    end: float | None = None
    confidence: float | None = None
    reason: str = ""
    speaker: str | None = None


def cuts_of(
    alignment: Alignment, description: ModelDescription, outputs: AlignmentOutputs
) -> list[Cut]:
    """The text that was found, in order. Lines with no pause between them share a row."""
    normalise = Normaliser(description.alphabet, description.text_rules)

    def fault(words: _Words) -> str:
        typed = [word.typed for word in words]
        has_wildcard = any(WILDCARD in word.labels for word in typed)
        if has_wildcard or description.alphabet.unknown(normalise(text_of(typed))):
            return "alphabet"
        return "unsure" if words[0].confidence < outputs.min_confidence else ""

    def cut(words: _Words) -> Cut:
        first, start, end = words[0], words[0].start, words[-1].end
        reasons = [faults[word.sentence] for word in words]
        reasons += ["no_pause"] * (not (start.pause and end.pause))
        reasons += ["too_long"] * (end.cut - start.cut > outputs.max_clip_seconds)
        text, confidence = text_of(w.typed for w in words), min(w.confidence for w in words)
        reason, speaker = next(filter(None, reasons), ""), alignment.speakers[first.sentence]
        return Cut(first.typed.line + 1, text, start.cut, end.cut, confidence, reason, speaker)

    by_sentence = groupby(alignment.words, lambda word: word.sentence)
    faults = {number: fault(list(words)) for number, words in by_sentence}
    return [
        cut(words)
        for passage in _passages(alignment, joins_lines=True)
        for stretch in _sound_and_faulty(passage, faults, alignment.sentences)
        for words in _shortened(stretch, outputs.max_clip_seconds)
    ]


def unspoken_cuts(sentences: Sequence[Sentence], found: Collection[int]) -> list[Cut]:
    return [
        Cut(sentence.words[0].line + 1, text_of(sentence.words), reason="not_spoken")
        for number, sentence in enumerate(sentences)
        if number not in found
    ]


def clips_of(alignment: Alignment, longest: float) -> Iterator[_Words]:
    """All that was found, however unsure, with each line apart."""
    for passage in _passages(alignment, joins_lines=False):
        yield from _shortened(passage, longest)


def text_of(words: Iterable[TypedWord]) -> str:
    return "".join(" " * word.is_spaced + word.text for word in words).lstrip(" ")


def _passages(alignment: Alignment, joins_lines: bool) -> Iterator[_Words]:
    """Each is of one speaker, and has no gap in the text or in the recording."""
    sentences, speakers = alignment.sentences, alignment.speakers

    def parts(before: TimedWord, after: TimedWord) -> bool:
        first, second = before.sentence, after.sentence
        if first == second and not sentences[first].goes_on:
            return False
        if second > first + 1 or speakers[first] != speakers[second]:
            return True
        if alignment.pauses.has_speech(before.end.cut, after.start.cut):
            return True
        is_new_line = sentences[first].paragraph != sentences[second].paragraph
        return is_new_line and (bool(before.end.pause) or not joins_lines)

    return _split(alignment.words, parts)


def _sound_and_faulty(
    passage: _Words, faults: dict[int, str], sentences: Sequence[Sentence]
) -> Iterator[_Words]:
    """A fault costs its sentence and the words up to the nearest pauses, and no more."""

    def parts(before: TimedWord, after: TimedWord) -> bool:
        return bool(before.end.pause and after.start.pause)

    def is_sound(words: _Words) -> bool:
        has_pauses = bool(words[0].start.pause and words[-1].end.pause)
        return has_pauses and not any(faults[w.sentence] or w.sentence in run_into for w in words)

    first, last = passage[0], passage[-1]
    run_into = set()  # sentences that other speech adjoins, and which may have taken some of it
    if not (first.start.pause or (first.sentence and sentences[first.sentence - 1].goes_on)):
        run_into.add(first.sentence)
    if not (last.end.pause or sentences[last.sentence].goes_on):
        run_into.add(last.sentence)
    for _, phrases in groupby(_split(passage, parts), is_sound):
        yield [word for words in phrases for word in words]


def _shortened(words: _Words, longest: float) -> Iterator[_Words]:
    """If they are too long, their sentences; and parts of those, from pause to pause."""

    def ends_sentence(before: TimedWord, after: TimedWord) -> bool:
        return before.sentence != after.sentence and bool(before.end.pause)

    if words[-1].end.cut - words[0].start.cut <= longest:
        yield words
        return
    for sentence in _split(words, ends_sentence):
        yield from _cut_at_pauses(sentence, longest)


def _cut_at_pauses(words: _Words, longest: float) -> Iterator[_Words]:
    """Each cut is in the longest pause within reach, or else in the next pause."""
    first, pauses = 0, list[int]()
    for position, word in enumerate(words):
        while pauses and word.end.cut - words[first].start.cut > longest:
            last = max(reversed(pauses), key=lambda number: words[number].end.pause)
            yield words[first : last + 1]
            first, pauses = last + 1, [number for number in pauses if number > last]
        if word.end.pause:
            pauses.append(position)
    yield words[first:]


def _split(words: _Words, parts: Callable[[TimedWord, TimedWord], bool]) -> Iterator[_Words]:
    first = 0
    for position in range(1, len(words) + 1):
        if position == len(words) or parts(words[position - 1], words[position]):
            yield words[first:position]
            first = position
