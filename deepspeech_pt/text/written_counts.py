"""Learns a `WrittenForm` from text as people typed it.

It goes to others with the model, so as in scorer/private.py a sentence counts once, and nothing
but a single word is kept of what only one sentence has.
"""

import math
import re
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import TypeVar

from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.normaliser import APOSTROPHES, Normaliser, is_sentence_punctuation
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.text.written_form import ENDS_A_SENTENCE, WrittenForm, clusters, ending_of

T = TypeVar("T")

# Too long for a word, so probably a phrase that was written without spaces.
PHRASE = re.compile(
    "[\u3040-\u9fff\U00020000-\U0003ffff]{5}"  # Chinese and Japanese
    "|[\u0e00-\u109f\u1780-\u17ff]{12}"  # Thai, Lao, Tibetan, Burmese and Khmer
    "|.{30}"
)
_TOKEN = re.compile(r"[^\s。！？]+[。！？]*[”」』）]*")
_MOST_WORDS = 500_000
_SHARED = 2  # sentences
# A text has sentences if so many of its lines show them, as a share or in all.
_LEAST_SHARE, _ENOUGH_LINES = 0.2, 200
_LOWER_CASE_VOTE = 0.02  # of a line with no capital, which may have been normalised already
_SMOOTHING = 2.0  # occurrences that a word borrows from its ending, and that from all words
_LEAST_WEIGHT = 0.3


@dataclass(slots=True)
class _Token:
    plain: str  # as the model spells it
    typed: str  # without the punctuation around it
    opening: str = ""
    mark: str = ""  # that ends a sentence after it


_Line = list[_Token]


def learn_written_form(lines: Iterable[str], alphabet: Alphabet, rules: TextRules) -> WrittenForm:
    """Only what the model cannot write itself. Earlier lines come first in a long text."""
    normalise = cache(Normaliser(alphabet, rules))
    distinct, size = dict[tuple[str, ...], _Line](), 0
    for typed in lines:
        if (line := list(_tokens(typed, normalise))) and not _is_shouted(typed):
            key = tuple(token.plain for token in line)
            if key not in distinct or any(token.mark for token in line):
                distinct[key] = line
            if (size := size + len(line)) > _MOST_WORDS:
                break
    text = list(distinct.values())
    _mend_abbreviations(text)
    shown = [line for line in text if any(token.mark for token in line)]
    if not _is_enough(shown, text):  # capitals alone may show them, a line each
        shown = [line for line in text if _is_capitalised(line[0]) and line[1:]]
        shown = shown if 2 * len(shown) > len(text) > 1 else []
    sentences = [sentence for line in shown for sentence in _sentences(line)]
    openers = [s[0] for s in sentences if s[0].typed.lower() != s[0].typed.upper()]
    has_capitals = 2 * sum(map(_is_capitalised, openers)) > len(openers)
    form = _spellings(text, has_capitals)
    if not sentences:
        return form
    lengths = [math.log(len(sentence)) for sentence in sentences]
    return replace(
        form,
        last=_weights(sentences, -1, ending_of),
        first=_weights(sentences, 0, lambda _: ""),
        marks=_marks(sentences),
        length=[
            round(statistics.fmean(lengths), 2),
            round(max(statistics.pstdev(lengths), 0.5), 2),
        ],
        capitals=_irregular_capitals(openers) if has_capitals else None,
    )


def _tokens(line: str, normalise: Callable[[str], str]) -> Iterator[_Token]:
    """A token that the model writes as several words gives those, with no typed form."""

    def is_dropped(character: str) -> bool:
        is_mark = is_sentence_punctuation(character) or character in APOSTROPHES
        return is_mark and not normalise(character)

    last = None
    for token in _TOKEN.findall(line):
        start, stop = 0, len(token)
        while start < stop and is_dropped(token[start]):
            start += 1
        while start < stop and is_dropped(token[stop - 1]):
            stop -= 1
        typed = token[start:stop]
        words = normalise(typed).split()
        for word in words:
            opening = "".join(mark for mark in token[:start] if mark in "¿¡")
            yield (last := _Token(word, typed if len(words) == 1 else "", opening))
        if last and (end := ENDS_A_SENTENCE.search(token[stop:])):
            last.mark = end[1] if words else f"\u00a0{end[1]}"  # as French sets it off


def _is_shouted(line: str) -> bool:
    """Some corpora are in capitals throughout, which says nothing of how words are written."""
    return line.isupper() and sum(map(str.isupper, line)) > 1


def _is_enough(shown: list[_Line], text: list[_Line]) -> bool:
    return len(shown) >= min(_ENOUGH_LINES, max(_LEAST_SHARE * len(text), _SHARED))


def _is_capitalised(token: _Token) -> bool:
    return token.typed[:1].istitle() and not token.plain[:1].istitle()


def _mend_abbreviations(text: list[_Line]) -> None:
    """The stop belongs to a short word that nearly always has it, but ends no line, as Mr. does.

    In paragraphs of a language with its verbs last, most real ends are inside a line too.
    """
    inner, dotted = Counter[str](), Counter[str]()
    for line in text:
        inner.update({token.plain for token in line[:-1]})
        dotted.update({token.plain for token in line[:-1] if token.mark == "."})
    lasts = Counter(line[-1].plain for line in text)
    inside = dotted.total() / max(dotted.total() + len(text), 1)  # the share of such stops

    def is_abbreviation(word: str) -> bool:
        count = dotted[word]
        is_usual = len(word) <= 4 and count >= max(_SHARED, 0.8 * inner[word])
        return is_usual and inside**count < 0.05 and lasts[word] < (1 - inside) * count / 4

    abbreviations = set(filter(is_abbreviation, dotted))
    for token in (token for line in text for token in line[:-1] if token.plain in abbreviations):
        token.typed, token.mark = token.typed and f"{token.typed}.", ""


def _sentences(line: _Line) -> Iterator[_Line]:
    """What follows the last mark may be a fragment, unless the line has none."""
    stops = [number for number, token in enumerate(line, 1) if token.mark] or [len(line)]
    return (line[start:stop] for start, stop in pairwise([0, *stops]))


def _spellings(text: list[_Line], has_capitals: bool) -> WrittenForm:
    letters, words, pairs = (_votes() for _ in range(3))
    lines_with = Counter[str]()
    for line in text:
        vote = 1 if any(token.typed != token.typed.lower() for token in line) else _LOWER_CASE_VOTE
        keys, before, was_first = set(), None, False
        for token in line:
            is_first = has_capitals and (before is None or bool(before.mark))
            for key, typed in _equivalent_letters(token):
                letters[key][typed] += 1
            if token.typed and not (is_first and token.typed[1:] == token.typed[1:].lower()):
                words[token.plain][token.typed] += vote
            elif token.typed:  # only its capital is in doubt
                words[token.plain][token.plain[0] + token.typed[1:]] += _LOWER_CASE_VOTE / 2
            if before and before.typed and token.typed and not (before.mark or was_first):
                keys.add(pair := f"{before.plain} {token.plain}")
                pairs[pair][f"{before.typed} {token.typed}"] += vote
            before, was_first = token, is_first
        lines_with.update(keys | {token.plain for token in line})
    form = WrittenForm(letters={k: v for k, v in _winners(letters).items() if k != v})
    for word, typed in _winners(words).items():
        is_private = lines_with[word] < _SHARED and PHRASE.search(word)
        if typed != form.with_typed_letters(word) and not is_private:
            form.words[word] = typed
    shared = _winners({pair: votes for pair, votes in pairs.items() if lines_with[pair] >= _SHARED})
    unusual = {k: v for k, v in shared.items() if v != " ".join(form.spelt(k.split(" ")))}
    return replace(form, pairs=unusual)


def _votes() -> dict[str, dict[str, float]]:
    return defaultdict(lambda: defaultdict(float))


def _equivalent_letters(token: _Token) -> Iterator[tuple[str, str]]:
    """Unicode puts marks in one order, and composes letters, where typists may not."""
    if token.plain.isascii():
        return
    for plain, typed in zip(clusters(token.plain), clusters(token.typed.lower()), strict=False):
        if unicodedata.normalize("NFD", plain) == unicodedata.normalize("NFD", typed):
            is_order = plain[0] == typed[0] and plain[2:]
            yield (plain[1:], typed[1:]) if is_order else (plain, typed)


def _winners(votes: Mapping[str, Mapping[T, float]]) -> dict[str, T]:
    """A tie goes to the plain form."""
    return {key: max(own, key=lambda each: (own[each], each == key)) for key, own in votes.items()}


def _weights(sentences: list[_Line], place: int, kind_of: Callable[[str], str]) -> dict[str, float]:
    """How much likelier each word, and each kind of word, is at that place than elsewhere."""
    counts, there, shared = Counter[str](), Counter[str](), Counter[str]()
    for sentence in sentences:
        counts.update(token.plain for token in sentence)
        shared.update({token.plain for token in sentence})
        there[sentence[place].plain] += 1
    usual = min(len(sentences) / counts.total(), 0.9)
    kinds, kinds_there = Counter[str](), Counter[str]()
    for word in (word for word in counts if shared[word] <= _SHARED):  # rare ones are like new ones
        kinds[kind_of(word)] += counts[word]
        kinds_there[kind_of(word)] += there[word]

    def share(hits: int, count: int, expected: float) -> float:
        return (hits + _SMOOTHING * expected) / (count + _SMOOTHING)

    def weight(share: float) -> float:
        return round(math.log(share / (1 - share) * (1 - usual) / usual), 1)

    by_kind = {
        kind: share(kinds_there[kind], count, usual)
        for kind, count in kinds.items()
        if count > 2 * _SHARED
    }
    weights = {kind: weight(value) for kind, value in by_kind.items()}
    for word in (word for word in counts if shared[word] >= _SHARED):
        expected = by_kind.get(kind_of(word), usual)
        own = weight(share(there[word], counts[word], expected))
        if abs(own - weight(expected)) >= _LEAST_WEIGHT:
            weights[word] = own
    return weights


def _marks(sentences: list[_Line]) -> dict[str, list[str]]:
    votes = defaultdict[str, Counter[tuple[str, str]]](Counter)
    for sentence in sentences:
        for key in ("", sentence[0].plain):
            votes[key][sentence[0].opening, sentence[-1].mark] += 1
    winners = _winners(votes)
    return {
        word: list(marks)
        for word, marks in winners.items()
        if not word
        or (marks != winners[""] and votes[word][marks] > max(_SHARED, 0.6 * votes[word].total()))
    }


def _irregular_capitals(openers: list[_Token]) -> dict[str, str]:
    """Such as Turkish's İ."""
    votes = defaultdict[str, Counter[str]](Counter)
    for token in openers:
        if _is_capitalised(token) and token.typed[0] in "İ" + token.plain[0].title():
            votes[token.plain[0]][token.typed[0]] += 1
    return {small: big for small, big in _winners(votes).items() if big != small.title()}
