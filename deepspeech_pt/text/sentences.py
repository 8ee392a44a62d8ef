"""Cuts typed lines into words and sentences, each with the labels that stand for it."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, groupby
from typing import NamedTuple

from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules

WILDCARD = -1  # in place of labels, for what the alphabet cannot spell

_FEWEST_LABELS, _MOST_LABELS = 24, 200  # of a sentence that is cut from a longer line
_LONGEST_WORD = 60  # characters; a longer run is a script without spaces
_CLOSING = r"[\s\"'”’»«)\]」』）]*$"
_SENTENCE_END = re.compile(f"[.!?…。！？؟۔।॥።፧։။។]{_CLOSING}")
_CLAUSE_END = re.compile(f"[,;:—–，、；：،؛፣፤]{_CLOSING}")
_IDEOGRAPH = re.compile("[\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")


class Word(NamedTuple):
    start: int  # in its line, with the punctuation around it
    stop: int
    labels: tuple[int, ...]
    space: tuple[int, ...]  # what parts it from the word before


class Sentence(NamedTuple):
    line: int  # from 0
    words: list[Word]

    @property
    def labels(self) -> list[int]:
        spelt = [label for word in self.words for label in (*word.space, *word.labels)]
        return spelt[len(self.words[0].space) :]


def sentences_of(lines: Sequence[str], alphabet: Alphabet, rules: TextRules) -> list[Sentence]:
    """In order. A line of nothing but punctuation has none."""
    normalise = Normaliser(alphabet, replace(rules, normalize=True))
    space = () if alphabet.space is None else (alphabet.space,)

    @cache
    def spell(typed: str) -> tuple[int, ...]:
        text = normalise(typed)
        unknown = set(alphabet.unknown(text))
        if not any(
            unicodedata.category(character)[0] in "LMNS" or character in "%&@§"
            for character in text
        ) and (unknown or alphabet.bytes_mode or not text.strip("'-")):
            return ()
        labels: list[int] = []
        for is_unknown, run in groupby(text, unknown.__contains__):
            labels += [WILDCARD] if is_unknown else alphabet.encode("".join(run))
        return tuple(labels)

    sentences = []
    for number, line in enumerate(lines):
        words: list[Word] = []
        opening = None  # where punctuation begins that belongs to the next word
        for start, stop in _word_spans(line):
            if labels := spell(line[start:stop]):
                start, opening = start if opening is None else opening, None
                words.append(Word(start, stop, labels, space if line[start - 1].isspace() else ()))
            elif opening is None and (not words or unicodedata.category(line[start]) in "Ps Pi"):
                opening = start
            elif opening is None:
                words[-1] = words[-1]._replace(stop=stop)
        if words:
            words[-1] = words[-1]._replace(stop=len(line.rstrip()))
            sentences += [Sentence(number, part) for part in _split(line, words)]
    return sentences


def _word_spans(line: str) -> Iterator[tuple[int, int]]:
    """A script without spaces is taken letter by letter."""
    for run in re.finditer(r"\S+", line):
        if len(run[0]) <= _LONGEST_WORD and not _IDEOGRAPH.search(run[0]):
            yield run.span()
            continue
        starts = [
            position
            for position in range(run.start() + 1, run.end())
            if unicodedata.category(line[position])[0] != "M"
        ]
        yield from zip([run.start(), *starts], [*starts, run.end()], strict=True)


def _split(line: str, words: list[Word]) -> Iterator[list[Word]]:
    """At each sentence's end; what is still too long, at a comma or else between two words."""
    before = [0, *accumulate(len(word.space) + len(word.labels) for word in words)]
    first, clause = 0, None
    for position, word in enumerate(words[:-1], 1):
        if min(before[position] - before[first], before[-1] - before[position]) < _FEWEST_LABELS:
            continue
        typed = line[word.start : word.stop]
        if _CLAUSE_END.search(typed):
            clause = position
        if _SENTENCE_END.search(typed):
            cut = position
        elif before[position + 1] - before[first] > _MOST_LABELS:
            cut = clause or position
        else:
            continue
        yield words[first:cut]
        first, clause = cut, None
    yield words[first:]
