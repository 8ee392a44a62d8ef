"""Cuts a result into the lines of subtitles and tiers.

They run from pause to pause, since a poor model leaves much speech unwritten.
"""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise

from deepspeech_pt.inference.pauses import SpeechSegment, split_at_pauses
from deepspeech_pt.inference.recogniser import CandidateTranscript, Metadata
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.inference.transcript import Segment, WordMetadata
from deepspeech_pt.transcription.formats.cues import fitted

_SHORTEST_WORDLESS = 0.4  # seconds, with its margins; a shorter sound is a click or a breath


def lines_of(
    result: Metadata, heard: SpeechSegment | None, rate: int, pauses: PauseSettings
) -> Iterator[Segment]:
    """`heard` is the result's audio, which is searched for pauses if it was taken whole."""
    best = result.transcripts[0]
    words, spans = list(_fitted_words(best)), [(best.start_time, best.end_time)]
    if heard and not heard.speech:
        parts = split_at_pauses([heard.samples], rate, replace(pauses, split_above=0))
        spans = [(part.start / rate, (part.start + len(part.samples)) / rate) for part in parts]
    if words and not spans:
        spans = [(words[0].start_time, words[-1].end_time)]
    borders = [(before[1] + after[0]) / 2 for before, after in pairwise(spans)]
    groups: list[list[WordMetadata]] = [[] for _ in spans]
    for word in words:
        groups[bisect(borders, (word.start_time + word.end_time) / 2)].append(word)
    score = best.confidence  # the first line has it, so that the lines add up to it
    for (start, end), group in zip(spans, groups, strict=True):
        if group or end - start >= _SHORTEST_WORDLESS:
            within = [_within(word, start, end) for word in group]
            yield Segment(start, end, within, is_draft=True, score=score)
            score = 0.0


def _fitted_words(best: CandidateTranscript) -> Iterator[WordMetadata]:
    starts = (token.start_time for token in best.tokens for _ in token.text.strip(" "))
    for word in best.words:
        yield from fitted(word, list(islice(starts, len(word.text))))


def _within(word: WordMetadata, start: float, end: float) -> WordMetadata:
    first, last = (min(max(time, start), end) for time in (word.start_time, word.end_time))
    return replace(word, start_time=first, end_time=last)
