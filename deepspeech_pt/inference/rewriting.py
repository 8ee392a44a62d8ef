"""Writes a model's words as people do: by the user's rules, and in the model's written form."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise
from pathlib import Path

from deepspeech_pt.base.progress import warn
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.decoding.decoder import is_unspaced
from deepspeech_pt.inference.transcript import Segment, WordMetadata
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import WORD_EDGE, Replacer, read_replacements
from deepspeech_pt.text.written_form import ENDS_A_SENTENCE, UNKNOWN_PAUSE, WrittenForm

_Marked = tuple[WordMetadata, bool]  # and whether a rule wrote it


@dataclass(frozen=True)
class Rewriter:
    form: WrittenForm | None = None
    rules: Replacer | None = None

    def __call__(
        self, segments: Sequence[Segment], before: str = "", closes: bool = True
    ) -> list[Segment]:
        """`before` is the written text that they follow. Unless they close, more may come."""
        if not (self.form or self.rules):
            return list(segments)
        rewritten = list(segments)
        for speaker in {segment.speaker for segment in segments}:
            numbers = [n for n, segment in enumerate(segments) if segment.speaker == speaker]
            lines = [self._replaced(segments[number].words) for number in numbers]
            words = iter(self._written(lines, before, closes))
            for number, line in zip(numbers, lines, strict=True):
                others = [
                    self([other], before, closes)[0] for other in segments[number].alternatives
                ]
                own = list(islice(words, len(line)))
                rewritten[number] = replace(segments[number], words=own, alternatives=others)
        return rewritten

    def _replaced(self, words: Sequence[WordMetadata]) -> list[_Marked]:
        """The words that a rule touches are written anew, and share their time."""
        pieces = [" " * word.is_spaced + word.text for word in words]
        text, ends = "".join(pieces), list(accumulate(map(len, pieces)))
        groups: list[tuple[int, int, list[tuple[int, int, str]]]] = []
        for match in self.rules.matches(text) if self.rules else ():
            first = max(bisect_right(ends, match[0]) - (text[match[0]] == " "), 0)
            stop = bisect_left(ends, match[1]) + 1
            if groups and first < groups[-1][1]:
                groups[-1] = groups[-1][0], stop, [*groups[-1][2], match]
            else:
                groups.append((first, stop, [match]))
        result = [(word, False) for word in words]
        for first, stop, matches in reversed(groups):
            new, copied = "", ends[first] - len(pieces[first])
            for start, end, replacement in matches:
                new, copied = new + text[copied:start] + replacement, end
            timed = _timed(new + text[copied : ends[stop - 1]], words[first:stop])
            result[first:stop] = [(word, True) for word in timed]
        return result

    def _written(self, lines: list[list[_Marked]], before: str, closes: bool) -> list[WordMetadata]:
        marked = [each for line in lines for each in line]
        words, form = [word for word, _ in marked], self.form
        if not (form and words):
            return words
        plain = [word.text for word in words]
        pauses = [b.start_time - a.end_time if b.is_spaced else None for a, b in pairwise(words)]
        pauses.append(math.nan if closes else UNKNOWN_PAUSE)
        texts = form.spelt(plain)
        for number, ((word, is_ruled), pause) in enumerate(zip(marked, pauses, strict=True)):
            if is_ruled or pause is None or not word.is_spaced:  # or it is a piece of a longer one
                texts[number] = word.text if is_ruled else form.with_typed_letters(word.text)
        opens = not before or bool(ENDS_A_SENTENCE.search(before))
        ends = form.sentence_ends(plain, pauses, opens, closes)
        for start, stop in zip([0, *ends], [*ends, None], strict=True) if form.marks else ():
            begins = start < len(words) and bool(start or opens)
            opening, closing = form.marks_for(plain[start] if begins and stop else "")
            if begins and not marked[start][1]:
                texts[start] = opening + form.capitalised(texts[start])
            if stop and not re.search(r"[.,;:!?]$", texts[stop - 1]):
                texts[stop - 1] += closing
        return [replace(word, text=text) for word, text in zip(words, texts, strict=True)]


def _timed(text: str, old: Sequence[WordMetadata]) -> list[WordMetadata]:
    new = re.findall(r"(\s*)(\S+)", text)
    if len(new) == len(old):
        return [replace(w, text=t, is_spaced=bool(s)) for w, (s, t) in zip(old, new, strict=True)]
    start, letters = old[0].start_time, [0, *accumulate(len(word) for _, word in new)]
    pace = (old[-1].end_time - start) / max(letters[-1], 1)
    times = pairwise(round(start + pace * count, 6) for count in letters)
    confidence = min(word.confidence for word in old)
    return [
        WordMetadata(word, first, last, confidence, bool(space))
        for (space, word), (first, last) in zip(new, times, strict=True)
    ]


def output_rules(file: Path, model: ModelDescription) -> Replacer | None:
    rules = dict(_as_written_by(model, read_replacements(file)))
    return Replacer(rules.items()) if rules else None


def _as_written_by(
    model: ModelDescription, rules: Iterable[tuple[str, str]]
) -> Iterable[tuple[str, str]]:
    """A rule takes whole words, unless a star opens an end or it swaps one letter for another."""
    normalise = Normaliser(model.alphabet, model.text_rules)
    unwritten = []
    for typed, new in rules:
        bare = typed.replace(WORD_EDGE, "").strip("*") or "*"
        if not (letters := normalise(bare)) or model.alphabet.unknown(letters):
            unwritten.append(typed)
            continue
        old = " " * bare.startswith(" ") + letters + " " * bare.endswith(" ")
        is_letter = len(old) == 1 and old.lower() != new.lower() and WORD_EDGE not in typed
        first, last = (
            "" if is_letter or typed[end] in "* " or is_unspaced(old[end]) else WORD_EDGE
            for end in (0, -1)
        )
        yield first + old + last, new
    if unwritten:
        warn(
            f"--output_replacements: {len(unwritten):,} of the rules can never apply, as the model "
            f"cannot write their left side, such as {unwritten[0]!r}. Spell it as it is spoken."
        )
