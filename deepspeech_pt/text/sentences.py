"""Cuts typed lines into words and sentences, each with the labels that stand for it."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.asides import aside_spans
from deepspeech_pt.text.normaliser import HYPHENS, Normaliser
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.text.speakers import turns_of

WILDCARD = -1  # in place of labels, for what the alphabet cannot spell

_FEWEST_LABELS, _MOST_LABELS = 24, 200  # of a sentence that is cut from a longer line
_NARROWEST_COLUMN = 50  # characters, of text that may be wrapped
_LONGEST_WORD = 60  # characters; a longer run is a script without spaces
_CLOSING = r"[\s\"'”’»«)\]」』）]*$"
_SENTENCE_END = re.compile(f"[.!?…。！？؟۔।॥።፧։။។]{_CLOSING}")
_CLAUSE_END = re.compile(f"[,;:—–，、；：،؛፣፤]{_CLOSING}")
_IDEOGRAPH = re.compile("[\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")
_BRACKETS = "[{<"  # of a note such as [inaudible], which no row may hold
_SOFT_HYPHENS = "\u00ad¬"  # the second is how OCR programs write it
_BROKEN = re.compile(f"[^{HYPHENS}][{HYPHENS}{_SOFT_HYPHENS}‒⸗֊᠆﹣－]$")
# The points of Hebrew, Arabic and Syriac, the tatweel, and Cyrillic's stress mark. Everyday
# spelling does without them.
OPTIONAL_MARK = re.compile(
    "[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670"
    "\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed\u0711\u0730-\u074a\u08d3-\u08ff]"
    "|(?<=[\u0400-\u04ff])\u0301"
)


class TypedWord(NamedTuple):
    line: int  # from 0
    text: str  # with the punctuation around it
    labels: tuple[int, ...]
    is_spaced: bool  # from the word before


class Aside(NamedTuple):
    """What may or may not be read aloud, such as a verse's number. The recording decides."""

    position: int  # how many of the sentence's words come before it
    word: TypedWord
    name: str = ""  # if it is a label before a turn


class Sentence(NamedTuple):
    words: list[TypedWord]
    asides: list[Aside]
    paragraph: int  # a line or a turn, or lines that run on
    speaker: str | None
    goes_on: bool  # it is a piece of a long one, cut where no punctuation stands


def labels_of(words: Sequence[TypedWord], space: int | None) -> tuple[list[int], list[int]]:
    """The labels; and how many of them precede each word's space, followed by their number."""
    labels: list[int] = []
    places = [0]
    for word in words:
        if labels and word.is_spaced and space is not None:
            labels.append(space)
        labels += word.labels
        places.append(len(labels))
    return labels, places


def recut(pieces: list[Sentence], position: int) -> list[Sentence]:
    """The same pieces, with the nearest of their joints made a full stop after so many words."""
    words = [word for piece in pieces for word in piece.words]
    joints = [0, *accumulate(len(piece.words) for piece in pieces)]
    asides = [
        aside._replace(position=aside.position + first)
        for piece, first in zip(pieces, joints, strict=False)
        for aside in piece.asides
    ]
    moved = min(range(1, len(pieces)), key=lambda number: abs(joints[number] - position))
    joints[moved] = position
    return [
        piece._replace(words=own, asides=own_asides, goes_on=piece.goes_on and number != moved)
        for number, (piece, (own, own_asides)) in enumerate(
            zip(pieces, _parts(words, asides, joints), strict=True), 1
        )
    ]


def _parts(
    words: list[TypedWord], asides: list[Aside], joints: list[int]
) -> Iterator[tuple[list[TypedWord], list[Aside]]]:
    """An aside goes with the word after it."""
    left = deque(asides)
    for first, stop in pairwise(joints):
        own = []
        while left and (left[0].position < stop or stop == len(words)):
            aside = left.popleft()
            own.append(aside._replace(position=aside.position - first))
        yield words[first:stop], own


@dataclass
class _Paragraph:
    words: list[TypedWord]
    asides: list[Aside]
    speaker: str | None
    has_label: bool
    is_full: bool  # its line was wrapped

    @property
    def is_heading(self) -> bool:
        """A name or a verse's number on a line of its own, which belongs to the next."""
        return not self.words and not any(each.word.text[0] in _BRACKETS for each in self.asides)

    def extend(self, other: "_Paragraph") -> None:
        shift = len(self.words)
        self.asides += [each._replace(position=each.position + shift) for each in other.asides]
        self.words += other.words
        self.is_full = other.is_full


def sentences_of(lines: Sequence[str], alphabet: Alphabet, rules: TextRules) -> list[Sentence]:
    """In order. A line of nothing but punctuation has none."""
    speller = _Speller(alphabet, rules)
    parts = [
        (number, part) for number, line in enumerate(lines) for part in line.splitlines() or [""]
    ]
    labelled = turns_of([part for _, part in parts])
    full = _full_lines([part for _, part in parts])
    turns = [(number, turn) for number, each in enumerate(labelled) for turn in each]
    asides = aside_spans([turn.text for _, turn in turns], speller.is_spelt)
    paragraphs, speaker = [], None
    for (number, turn), spans in zip(turns, asides, strict=True):
        line, speaker = parts[number][0], turn.name if turn.is_speaker else speaker
        found = speller.words(line, turn.text, spans)
        paragraph = _Paragraph(*found, speaker, bool(turn.name), full[number])
        if turn.name and not turn.is_silent:
            label = speller.word(line, f"{turn.name}:", is_spaced=True)
            paragraph.asides.insert(0, Aside(0, label, turn.name))
        paragraphs.append(paragraph)
    joined = enumerate(_joined(paragraphs, speller))
    return [sentence for number, paragraph in joined for sentence in _sentences(paragraph, number)]


class _Speller:
    def __init__(self, alphabet: Alphabet, rules: TextRules) -> None:
        self._alphabet = alphabet
        self._normalise = Normaliser(alphabet, replace(rules, normalize=True))
        self._spell = cache(self._spelling)

    def is_spelt(self, text: str) -> bool:
        return not (self._alphabet.bytes_mode or self._alphabet.unknown(self._normalise(text)))

    def word(self, line: int, typed: str, is_spaced: bool) -> TypedWord:
        return TypedWord(line, *self._spell(typed), is_spaced)

    def words(
        self, line: int, typed: str, spans: list[tuple[int, int]]
    ) -> tuple[list[TypedWord], list[Aside]]:
        """Punctuation that stands alone joins a word. `spans` are those of the asides."""
        text, offsets = _without(typed, spans)
        words: list[TypedWord] = []
        starts, opening = [], ""  # punctuation that belongs to the next word
        for start, stop in _word_spans(text):
            word = self.word(line, text[start:stop], not start or text[start - 1].isspace())
            spaced = " " * word.is_spaced + word.text
            if word.labels:
                if opening:
                    word = TypedWord(
                        line, (opening + spaced).lstrip(), word.labels, opening[0] == " "
                    )
                words.append(word)
                starts.append(start)
                opening = ""
            elif opening or not words or unicodedata.category(text[start]) in ("Ps", "Pi"):
                opening += spaced
            else:
                words[-1] = words[-1]._replace(text=words[-1].text + spaced)
        if words and opening:
            words[-1] = words[-1]._replace(text=words[-1].text + opening)
        asides = []
        for (start, stop), offset in zip(spans, offsets, strict=True):
            word = self.word(line, " ".join(typed[start:stop].split()), is_spaced=True)
            if word.text[0] in _BRACKETS:
                word = word._replace(labels=(WILDCARD,))
            if word.labels:
                asides.append(Aside(bisect_left(starts, offset), word))
        return words, asides

    def _spelling(self, typed: str) -> tuple[str, tuple[int, ...]]:
        """The word without the optional marks that the alphabet lacks, and its labels."""
        alphabet, text = self._alphabet, self._normalise(typed)
        unknown = set(alphabet.unknown(text))
        if unknown and OPTIONAL_MARK.search(text):
            composed = unicodedata.normalize("NFC", typed)
            typed = OPTIONAL_MARK.sub(lambda mark: mark[0] * (mark[0] not in unknown), composed)
            text = self._normalise(typed)
            unknown = set(alphabet.unknown(text))
        if not any(
            unicodedata.category(character)[0] in "LMNS" or character in "%&@§"
            for character in text
        ) and (unknown or alphabet.bytes_mode or not text.strip("'-")):
            return typed, ()
        labels: list[int] = []
        for is_unknown, run in groupby(text, unknown.__contains__):
            labels += [WILDCARD] if is_unknown else alphabet.encode("".join(run))
        return typed, tuple(labels)


def _without(text: str, spans: list[tuple[int, int]]) -> tuple[str, list[int]]:
    """The text without the spans, and where in it each stood."""
    borders = pairwise([(0, 0), *spans, (len(text), len(text))])
    kept = [text[start:stop] for (_, start), (stop, _) in borders]
    return "".join(kept), list(accumulate(map(len, kept[:-1])))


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


def _full_lines(lines: list[str]) -> list[bool]:
    """Which lines end only because the column does. None, unless most lines are of one width."""
    lengths = [len(line.rstrip()) if after.strip() else 0 for line, after in pairwise([*lines, ""])]
    followed = sorted(filter(None, lengths))
    width = followed[len(followed) * 9 // 10] if len(followed) > 4 else 0
    is_wrapped = width >= _NARROWEST_COLUMN and followed[len(followed) // 3] > 0.8 * width
    return [is_wrapped and length > 0.7 * width for length in lengths]


def _joined(paragraphs: list[_Paragraph], speller: _Speller) -> list[_Paragraph]:
    """Lines run on if they are wrapped or end in half a word, which a page's number may follow."""

    @cache
    def counts() -> Counter[str]:
        """Of the words, but not those that may be the second half of one."""
        return Counter(_bare(word.text) for each in paragraphs for word in each.words[1:])

    result: list[_Paragraph] = []
    last = None  # the place in the result of the last paragraph with letters
    for paragraph in paragraphs:
        words = paragraph.words
        if not (paragraph.has_label or any(map(_has_letters, words))):
            result += [paragraph] if words or paragraph.asides else []
            continue
        if result and (heading := result[-1]).is_heading:
            del result[-1]
            paragraph.asides[:0] = heading.asides
            paragraph.has_label |= heading.has_label
        if last is not None and not paragraph.has_label and (before := result[last]).words:
            head = before.words[-1]
            if mended := _BROKEN.search(head.text) and _mended(head.text, words[0].text, counts()):
                del before.words[-1], result[last + 1 :]
                words[0] = speller.word(words[0].line, mended, head.is_spaced)
            is_wrapped = before.is_full and not _SENTENCE_END.search(head.text)
            if mended or (is_wrapped and before is result[-1]):
                before.extend(paragraph)
                continue
        last = len(result)
        result.append(paragraph)
    return result


def _mended(head: str, tail: str, counts: Counter[str]) -> str | None:
    """The rest of the text shows whether the hyphen is a compound's. None if it breaks no word."""
    stem = head[:-1]
    if len(stem) > _LONGEST_WORD or not (tail[0].isalpha() and any(map(str.isalpha, stem))):
        return None
    if head[-1] in _SOFT_HYPHENS:
        return stem + tail
    joined, compound = counts[_bare(stem + tail)], counts[_bare(head + tail)]
    if compound > joined:
        return head + tail
    if not joined and tail[0].isupper() and not stem.isupper():
        return None  # a speaker broke off
    are_words = all(len(part) > 2 and counts[part] for part in (_bare(stem), _bare(tail)))
    return head + tail if are_words and not joined else stem + tail


def _bare(word: str) -> str:
    return re.sub(r"^\W+|\W+$", "", word).casefold()


def _has_letters(word: TypedWord) -> bool:
    return any(map(str.isalpha, word.text))


def _sentences(paragraph: _Paragraph, number: int) -> Iterator[Sentence]:
    """A line of nothing but asides is timed like any other, if it is spoken."""
    words = paragraph.words or [aside.word for aside in paragraph.asides]
    asides = paragraph.asides if paragraph.words else []
    for own, own_asides in _parts(words, asides, [0, *_sentence_ends(words)]):
        has_end = _SENTENCE_END.search(own[-1].text) or _CLAUSE_END.search(own[-1].text)
        goes_on = own[-1] is not words[-1] and not has_end
        yield Sentence(own, own_asides, number, paragraph.speaker, goes_on)


def _sentence_ends(words: list[TypedWord]) -> Iterator[int]:
    """A sentence that is too long may be many, with gaps between them, so its pieces are short."""
    before = [0, *accumulate(word.is_spaced + len(word.labels) for word in words)]

    def cuts(first: int, stop: int, is_anywhere: bool) -> Iterator[int]:
        for position in range(first + 1, stop):
            shorter = min(before[position] - before[first], before[stop] - before[position])
            if shorter >= _FEWEST_LABELS and (
                is_anywhere or _SENTENCE_END.search(words[position - 1].text)
            ):
                yield (first := position)
        yield stop

    for first, stop in pairwise([0, *cuts(0, len(words), False)] if words else []):
        yield from (
            cuts(first, stop, True) if before[stop] - before[first] > _MOST_LABELS else [stop]
        )
