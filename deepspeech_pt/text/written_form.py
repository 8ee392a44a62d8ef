"""How a model's words are written, and where sentences end. `written_counts.py` learns it."""

import json
import math
import re
import statistics
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from deepspeech_pt.base.errors import InputError

FORMAT_VERSION = 1
ENDS_A_SENTENCE = re.compile(r"([.!?。！？؟۔।॥።፧։။។])[\s\"'”’»«)\]」』）]*$")

_LONGEST_SENTENCE = 80  # words
# The log-odds of a sentence's end, in a pause: these were chosen on Common Voice's dev rows.
_WORD_WEIGHT, _PAUSE_WEIGHT, _EVEN_PAUSE, _SHORT_PAUSE, _BIAS = 0.75, 3.0, 0.3, 0.04, 1.0
UNKNOWN_PAUSE = 0.5  # seconds, after a line whose successor has not been heard


@dataclass(frozen=True)
class WrittenForm:
    """Its keys are words as the model spells them. Its tables are sorted, and hold no sentence."""

    words: dict[str, str] = field(default_factory=dict)  # as they are typed within a sentence
    pairs: dict[str, str] = field(default_factory=dict)  # two that are typed otherwise together
    letters: dict[str, str] = field(default_factory=dict)  # a letter and its marks, or only those
    # Log-likelihood ratios of a sentence's end, after a word and before one. `-ing` stands for
    # the words of that ending that are not listed.
    last: dict[str, float] = field(default_factory=dict)
    first: dict[str, float] = field(default_factory=dict)
    # The marks before and after a sentence, by its first word, and under "" the usual ones.
    # Empty where the text showed no sentences.
    marks: dict[str, list[str]] = field(default_factory=dict)
    length: Sequence[float] = (2.3, 0.6)  # the mean and deviation of the log of their words
    capitals: dict[str, str] | None = None  # irregular ones, if sentences start with a capital

    def __bool__(self) -> bool:
        return bool(self.words or self.pairs or self.letters or self.marks)

    def spelt(self, words: Sequence[str]) -> list[str]:
        spelt = [self.words.get(word) or self.with_typed_letters(word) for word in words]
        for number in range(len(words) - 1) if self.pairs else ():
            if typed := self.pairs.get(f"{words[number]} {words[number + 1]}"):
                spelt[number], _, spelt[number + 1] = typed.partition(" ")
        return spelt

    def with_typed_letters(self, word: str) -> str:
        if not self.letters:
            return word
        typed = self.letters.get
        return "".join(typed(c) or c[0] + typed(c[1:], c[1:]) for c in clusters(word))

    def capitalised(self, word: str) -> str:
        """As the first of a sentence. One with capitals of its own stays, as iPhone does."""
        if self.capitals is None or not word.islower():
            return word
        return self.capitals.get(word[0], word[0].title()) + word[1:]

    def marks_for(self, first_word: str) -> list[str]:
        return self.marks.get(first_word) or self.marks[""]

    def sentence_ends(
        self, words: Sequence[str], pauses: Sequence[float | None], opens: bool, closes: bool
    ) -> list[int]:
        """After how many words each sentence ends, on the likeliest cut of all of them.

        `pauses` are the seconds after each word: NaN if unknown, and None where none can end.
        Unless the words open or close a sentence, it may reach beyond them.
        """
        if not (self.marks and words):
            return []
        evidence = self._evidence(words, pauses)
        scores, starts, whole = [0.0], [0], self._length_scores
        for stop in range(1, len(words) + 1):
            score, start = max(
                (scores[start] + (whole[stop - start] if start or opens else whole[0]), start)
                for start in range(max(stop - _LONGEST_SENTENCE, 0), stop)
            )
            scores.append(score + evidence[stop - 1] * (stop < len(words) or not closes))
            starts.append(start)
        recent = range(max(len(words) - _LONGEST_SENTENCE, 0), len(words) + 1)
        end = len(words) if closes else max(recent, key=scores.__getitem__)
        ends = []
        while end:
            ends.append(end)
            end = starts[end]
        return ends[::-1]

    def _evidence(self, words: Sequence[str], pauses: Sequence[float | None]) -> list[float]:
        known = [pause for pause in pauses if pause is not None and not math.isnan(pause)]
        usual = statistics.median_low([*known, 0, 0])  # some speakers pause after every word
        evidence = []
        for word, following, pause in zip(words, [*words[1:], ""], pauses, strict=True):
            odds = self.last.get(word, self.last.get(ending_of(word), 0))
            odds += self.first.get(following, self.first.get("", 0)) if following else 0
            odds = _BIAS + _WORD_WEIGHT * odds
            if pause is None:
                odds = -1e3
            elif not math.isnan(pause):
                ratio = (max(pause, 0) + _SHORT_PAUSE) / (usual + _EVEN_PAUSE)
                odds += _PAUSE_WEIGHT * math.log(ratio)
            evidence.append(odds)
        return evidence

    @cached_property
    def _length_scores(self) -> list[float]:
        """The log-probability of so many words; and first, that of an end anywhere."""
        mean, deviation = self.length
        return [-mean] + [
            -(((math.log(n) - mean) / deviation) ** 2) / 2 - math.log(n * deviation * 2.507)
            for n in range(1, _LONGEST_SENTENCE + 1)
        ]

    def to_json(self) -> str:
        document = {"format_version": FORMAT_VERSION, **asdict(self)}
        return json.dumps(document, ensure_ascii=False, sort_keys=True, indent=0) + "\n"

    @classmethod
    def read(cls, file: Path) -> "WrittenForm":
        try:
            document = json.loads(file.read_bytes())
            if document.pop("format_version") <= FORMAT_VERSION:
                return cls(**document)._checked()
        except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise InputError(f"{file} is damaged ({error!r}). Copy it again.") from error
        raise InputError(f"{file} was written by a newer deepspeech_pt. Upgrade to use it.")

    def _checked(self) -> "WrittenForm":
        tables = self.words, self.pairs, self.letters, self.capitals or {}
        texts = [text for table in tables for text in table.values()]
        texts += [mark for opening, closing in self.marks.values() for mark in (opening, closing)]
        "".join(texts).encode()
        if not math.isfinite(
            sum([*self.last.values(), *self.first.values(), *self._length_scores])
        ):
            raise ValueError("a weight is no number")
        if self.marks:
            self.marks_for("")
        return self


def ending_of(word: str) -> str:
    return f"-{word[-3:]}"


def clusters(word: str) -> Iterator[str]:
    """Each letter, with the marks that follow it."""
    start = 0
    for place in range(1, len(word) + 1):
        if place == len(word) or unicodedata.category(word[place])[0] != "M":
            yield word[start:place]
            start = place
