"""Counts the characters of a corpus, to derive its alphabet and point out what looks wrong."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.text.alphabet import MAX_LABELS, Alphabet, describe_character
from deepspeech_pt.text.normaliser import (
    APOSTROPHES,
    BRACKETED,
    LINE_BREAK_HINTS,
    Normaliser,
    is_sentence_punctuation,
)
from deepspeech_pt.text.rules import WORD_EDGE, TextRules, spell_for_replacements

_INNER_APOSTROPHE = re.compile(rf"[^\W\d][{APOSTROPHES.replace('ʼ', '')}][^\W\d]")
_JOINERS = "\u200c\u200d"  # spelling in Persian and the Indic scripts
_COMMON_SYMBOL = 0.05  # the share of rows from which a symbol counts as part of the spelling
_RARE_SHARE, _RARE_COUNT = 1e-4, 5
_SHOWN = 12
_ENGLISH = f" {string.ascii_lowercase}'"  # in the order that DeepSpeech's scorers need
_ALPHABETIC_SCRIPTS = {"LATIN", "CYRILLIC", "GREEK", "ARMENIAN", "ARABIC", "HEBREW"}
_MOST_IN_FILE = 1000
_CONTEXT = 30  # characters shown on either side of an example
_MAX_WORDS = 300_000
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_LOOK_ALIKES = {
    "LATIN": "aceopxyijsABCEHKMOPTXIJS",
    "CYRILLIC": "асеорхуіјѕАВСЕНКМОРТХІЈЅ",
    "GREEK": "   ο      ΑΒ ΕΗΚΜΟΡΤΧΙ  ",
}
# Keyboards differ in which of each family they give for one letter.
_TWINS = ["'ʼ’ʻ‘ꞌʹ′`´", "əǝә", "ɛε", "gɡ", "ː꞉:", "șş", "țţ", "یي", "کك"]
_INSTRUCTIONS = """\
## Each rule is `old -> new`, and a line that starts with # is a comment.
## To use a rule, remove its # and write what is spoken after the arrow.
## Quotes keep spaces, as in: % -> " percent". \\b stands for the edge of a word.

"""
_MIXED = "Words that mix scripts"
_TWIN = "Look-alike labels: if they are the same letter, merge them"
_NUMBERS = "Numbers: write them as they are spoken"
_FOREIGN = "Words in another script: spell them as they sound"
_OUTSIDERS = "Characters outside the alphabet: spell them, or add them to it"
_BRACKETS = "Text in brackets: if it is not spoken, leave the right side empty"


class Census:
    """Add every transcript, then ask."""

    def __init__(self, rules: TextRules) -> None:
        self._normalises, self._normalise = rules.normalize, Normaliser(None, rules)
        self._rows = 0
        self._words: Counter[str] = Counter()  # far fewer to count than characters
        self._characters: Counter[str] = Counter()
        self._mixed_words: Counter[str] = Counter()
        self._has_apostrophe = False

    def add(self, transcript: str) -> None:
        self._rows += 1
        text = self._normalise(transcript)
        self._words.update(text.split(" "))
        self._characters[" "] += text.count(" ")
        if len(self._words) > _MAX_WORDS:
            self._count_words()

    def has_labels(self) -> bool:
        return bool(self._labels.keys() - {" "})

    def alphabet(self) -> Alphabet:
        if len(self._labels) > MAX_LABELS:
            raise InputError(
                f"The text has over {MAX_LABELS:,} characters. Use --bytes_output_mode."
            )
        labels = sorted(self._labels, key=lambda label: (label != " ", label))
        if set(labels) <= set(_ENGLISH):
            labels.sort(key=_ENGLISH.index)
        return Alphabet(tuple(labels))

    def remarks(self) -> list[str]:
        if not (labels := self._labels):
            return []
        scripts = _Scripts(labels, self._mixed_words)
        strays = [label for label, _ in labels.most_common() if scripts.is_stray(label)]
        digits = sorted(label for label in labels if unicodedata.category(label)[0] == "N")
        few = min(max(_RARE_SHARE * labels.total(), _RARE_COUNT), labels.total() / len(labels) / 20)
        rare = [label for label in sorted(labels, key=labels.__getitem__) if labels[label] < few]
        findings = {
            "Digits became labels, though they are spoken as words": digits,
            "Letters of another script than the rest became labels": strays,
            "Rare labels, which a model will hardly learn": [
                label for label in rare if label not in digits and label not in strays
            ],
            "Left out of the alphabet, so their rows are unusable": [
                character
                for character in self._characters
                if character not in labels and not self._is_dropped(character)
            ],
        }
        remarks = [f"{title}: {self._list(found)}." for title, found in findings.items() if found]
        if mixed := [word for word, _ in self._mixed_words.most_common() if scripts.mixes(word)]:
            remarks.append(f"Words that mix scripts: {_abridge(mixed)}.")
        for twin, first in _twins_among(labels).items():
            remarks.append(
                f"{describe_character(first)} and {describe_character(twin)} look alike, and "
                "became two labels. If they are the same letter, give --text_replacements a file "
                f"with the rule `{twin} -> {first}`."
            )
        return remarks

    @cached_property
    def _labels(self) -> Counter[str]:
        self._count_words()
        labels = Counter({c: n for c, n in self._characters.items() if n and self._is_label(c)})
        if self._normalises:
            if self._has_apostrophe:
                labels["'"] = sum(self._characters[mark] for mark in APOSTROPHES)
            # With the label ı, every I would be read as Turkish: not for one foreign name.
            if labels["ı"] < labels["i"] / 50:
                del labels["ı"]
        return labels

    def _count_words(self) -> None:
        for word, count in self._words.items():
            self._has_apostrophe = self._has_apostrophe or bool(_INNER_APOSTROPHE.search(word))
            if len(self._mixed_words) < _MAX_WORDS and _has_two_scripts(word):
                for run in filter(_has_two_scripts, _letter_runs(word)):
                    self._mixed_words[run] += count
            if self._normalises:
                word = unicodedata.normalize("NFC", word.replace("İ", "i").lower())
            for character in word:
                self._characters[character] += count
        self._words.clear()

    def _is_label(self, character: str) -> bool:
        category = unicodedata.category(character)
        if category in ("Cc", "Cs") or character == "\ufeff":
            return False
        if not self._normalises or category[0] in "LMN" or character in " " + _JOINERS:
            return True
        is_common = self._characters[character] > max(_COMMON_SYMBOL * self._rows, 1)
        return is_common and not self._is_dropped(character)

    def _is_dropped(self, character: str) -> bool:
        return self._normalises and (
            is_sentence_punctuation(character)
            or character in " " + LINE_BREAK_HINTS
            or (character in APOSTROPHES and self._has_apostrophe)
        )

    def _list(self, characters: Iterable[str]) -> str:
        return _abridge([f"{_show(c)} ({self._characters[c]:,})" for c in characters])


class _Finding(NamedTuple):
    kind: str
    text: str
    guess: str = ""


class Suggester:
    """Add every transcript as typed, then ask for the draft."""

    def __init__(self, alphabet: Alphabet, rules: TextRules) -> None:
        self._alphabet = alphabet
        self._replace, self._fit = Normaliser(None, rules), Normaliser(alphabet)
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, transcript: str) -> None:
        text = self._replace(transcript)
        for word in BRACKETED.findall(text) + BRACKETED.sub(" ", text).split():
            if word in self._examples or len(self._examples) < _MAX_WORDS:
                self._counts[word] += 1
                self._examples.setdefault(word, text)

    def file_text(self) -> str:
        return _INSTRUCTIONS + self.draft(_MOST_IN_FILE)

    def draft(self, most: int) -> str:
        """The commonest `most` findings of each kind. Only a sure rule is not commented out."""
        counts, examples = self._findings()
        lines = []
        for kind in (_MIXED, _TWIN, _NUMBERS, _FOREIGN, _OUTSIDERS, _BRACKETS):
            found = [finding for finding, _ in counts.most_common() if finding.kind == kind]
            lines += [f"## {kind}"] if found else []
            for finding in found[:most]:
                context = _context(examples[finding], finding.text)
                lines += [f"## {counts[finding]:,} x, as in: {context}", _rule(finding)]
            lines += [f"## ... and {len(found) - most:,} more"] if found[most:] else []
            lines += [""] if found else []
        return "\n".join(lines)

    def _findings(self) -> tuple[Counter[_Finding], dict[_Finding, str]]:
        letters: Counter[str] = Counter()
        mixed: Counter[str] = Counter()
        for word, count in self._counts.items():
            for character in word:
                letters[character] += count
            for run in filter(_has_two_scripts, _letter_runs(word)):
                mixed[run] += count
        scripts = _Scripts(letters, mixed)
        fitted = {character: self._fit(character) for character in letters}
        twins = _twins_among(set(fitted.values()).intersection(self._alphabet.labels))
        twins = {typed: twins[label] for typed, label in fitted.items() if label in twins}
        outsiders = {typed for typed, label in fitted.items() if self._alphabet.unknown(label)}
        counts: Counter[_Finding] = Counter()
        examples: dict[_Finding, str] = {}
        for word, count in self._counts.items():
            for finding in self._examine(word, scripts, outsiders, twins):
                counts[finding] += count
                examples.setdefault(finding, self._examples[word])
        return counts, examples

    def _examine(
        self, word: str, scripts: "_Scripts", outsiders: set[str], twins: dict[str, str]
    ) -> Iterator[_Finding]:
        for number in _NUMBER.findall(word):
            yield _Finding(_NUMBERS, number)
        if BRACKETED.fullmatch(word):
            yield _Finding(_BRACKETS, word)
            return
        for twin in filter(twins.__contains__, word):
            yield _Finding(_TWIN, twin, twins[twin])
        for is_letters, run in groupby(_NUMBER.sub(" ", word), _is_letter):
            text = "".join(run)
            if is_letters and scripts.mixes(text):
                yield _Finding(_MIXED, text, scripts.mended(text))
            elif is_letters and scripts.is_stray(text[0]):
                yield _Finding(_FOREIGN, text, scripts.mended(text))
            else:
                for outsider in filter(outsiders.__contains__, text):
                    yield _Finding(_OUTSIDERS, outsider, self._plain_form(outsider))

    def _plain_form(self, character: str) -> str:
        parts = unicodedata.normalize("NFKD", character)
        plain = "".join(part for part in parts if not unicodedata.combining(part))
        return plain if plain.isalpha() and not self._alphabet.unknown(self._fit(plain)) else ""


class _Scripts:
    """Which script a text is in, and which letters it borrows, as Mboshi's Latin does ε and ω.

    A borrowed letter often stands in words of the main script, and has no twin there.
    """

    def __init__(self, characters: Counter[str], mixed_words: Counter[str]) -> None:
        totals: Counter[str] = Counter()
        scripts: Counter[str] = Counter()
        for letter in filter(str.isalpha, characters):
            totals[_base(letter).lower()] += characters[letter]
            scripts[_script_of(letter)] += characters[letter]
        self._main = max(scripts, key=scripts.__getitem__, default="")
        self._strays = {
            name for name in _ALPHABETIC_SCRIPTS if scripts[name] < scripts.total() / 10
        }
        self._twins = {
            letter: twin
            for letters in _LOOK_ALIKES.values()
            for letter, twin in zip(letters, _LOOK_ALIKES.get(self._main, ""), strict=False)
            if " " not in (letter, twin)
        }
        inside: Counter[str] = Counter()
        for word, count in mixed_words.items():
            if self._main in map(_script_of, word):
                for letter in filter(str.islower, word):
                    inside[_base(letter)] += count
        self._borrowed = {
            letter for letter in inside.keys() - self._twins if inside[letter] > totals[letter] / 3
        }

    def is_stray(self, character: str) -> bool:
        """Of a script that supplies less than a tenth of the letters."""
        return character.isalpha() and self._script(character) in self._strays

    def mixes(self, word: str) -> bool:
        return _has_two_scripts(word, self._script)

    def mended(self, word: str) -> str:
        """The word with each letter's twin in the main script; nothing if a letter has none."""
        mended = "".join(self._twins.get(letter, letter) for letter in word)
        return mended if set(map(self._script, mended)) <= {self._main, "COMBINING"} else ""

    def _script(self, letter: str) -> str:
        return self._main if _base(letter).lower() in self._borrowed else _script_of(letter)


def _has_two_scripts(word: str, script_of: Callable[[str], str] | None = None) -> bool:
    """Such as a Latin c in a Russian word. Japanese mixes its scripts by right."""
    scripts = () if word.isascii() else map(script_of or _script_of, word)
    return len(_ALPHABETIC_SCRIPTS.intersection(scripts)) > 1


def _twins_among(labels: Collection[str]) -> dict[str, str]:
    """Each label that looks like an earlier one of its family, and that one."""
    families = ([twin for twin in family if twin in labels] for family in _TWINS)
    return {twin: family[0] for family in families for twin in family[1:]}


def _letter_runs(word: str) -> Iterator[str]:
    return ("".join(run) for is_letters, run in groupby(word, _is_letter) if is_letters)


def _base(letter: str) -> str:
    return unicodedata.normalize("NFD", letter)[0]


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


def _rule(finding: _Finding) -> str:
    old = spell_for_replacements(finding.text)
    if finding.kind in (_MIXED, _FOREIGN):
        old = WORD_EDGE + old + WORD_EDGE
    is_sure = finding.kind == _MIXED and finding.guess
    return f"{'' if is_sure else '# '}{old} -> {finding.guess}".rstrip()


def _context(text: str, part: str) -> str:
    alone = re.search(rf"(?<!\w){re.escape(part)}(?!\w)", text)
    start = alone.start() if alone else text.find(part)
    end = start + len(part) + _CONTEXT
    start = max(start - _CONTEXT, 0)
    near = "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
    return "".join(character if character.isprintable() else " " for character in near).strip()


def _script_of(letter: str) -> str:
    """LATIN, CYRILLIC and so on."""
    return unicodedata.name(letter, "UNKNOWN").split()[0]


def _show(character: str) -> str:
    is_plain = character.isalnum() or (character.isascii() and character.isprintable())
    return character if is_plain else describe_character(character)


def _abridge(items: list[str]) -> str:
    more = f" and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else ""
    return ", ".join(items[:_SHOWN]) + more
