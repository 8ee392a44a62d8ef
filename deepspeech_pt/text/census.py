"""Counts the characters of a corpus, to derive its alphabet and point out what looks wrong."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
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
_ALPHABETIC_SCRIPTS = {"LATIN", "CYRILLIC", "GREEK", "ARMENIAN", "ARABIC", "HEBREW"}
_MOST_IN_FILE = 1000
_CONTEXT = 30  # characters shown on either side of an example
_MAX_WORDS = 300_000
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_LOOK_ALIKES = {
    "LATIN": "aceopxyABCEHKMOPTX",
    "CYRILLIC": "асеорхуАВСЕНКМОРТХ",
    "GREEK": "   ο   ΑΒ ΕΗΚΜΟΡΤΧ",
}
_INSTRUCTIONS = """\
## Each rule is `old -> new`, and a line that starts with # is a comment.
## To use a rule, remove its # and write what is spoken after the arrow.
## Quotes keep spaces, as in: % -> " percent". \\b stands for the edge of a word.

"""
_MIXED = "Words that mix scripts"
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
        return Alphabet(tuple(sorted(self._labels, key=lambda label: (label != " ", label))))

    def remarks(self) -> list[str]:
        labels = self._labels
        letters = Counter({label: count for label, count in labels.items() if label.isalpha()})
        scripts = _stray_scripts(letters)
        strays = [letter for letter, _ in letters.most_common() if _script_of(letter) in scripts]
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
        if mixed := [word for word, _ in self._mixed_words.most_common()]:
            remarks.append(f"Words that mix scripts: {_abridge(mixed)}.")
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
            if len(self._mixed_words) < _MAX_WORDS and _mixes_scripts(word):
                self._mixed_words.update(filter(_mixes_scripts, re.findall(r"[^\W\d_]+", word)))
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
        for kind in (_MIXED, _NUMBERS, _FOREIGN, _OUTSIDERS, _BRACKETS):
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
        for word, count in self._counts.items():
            for letter in filter(str.isalpha, word):
                letters[letter] += count
        strays = _stray_scripts(letters)
        main = _script_of(letters.most_common(1)[0][0]) if letters else ""
        outsiders = {c for c in set("".join(self._counts)) if self._alphabet.unknown(self._fit(c))}
        counts: Counter[_Finding] = Counter()
        examples: dict[_Finding, str] = {}
        for word, count in self._counts.items():
            for finding in self._examine(word, main, strays, outsiders):
                counts[finding] += count
                examples.setdefault(finding, self._examples[word])
        return counts, examples

    def _examine(
        self, word: str, main: str, strays: set[str], outsiders: set[str]
    ) -> Iterator[_Finding]:
        for number in _NUMBER.findall(word):
            yield _Finding(_NUMBERS, number)
        if BRACKETED.fullmatch(word):
            yield _Finding(_BRACKETS, word)
            return
        for is_letters, run in groupby(_NUMBER.sub(" ", word), _is_letter):
            text = "".join(run)
            if is_letters and _mixes_scripts(text):
                yield _Finding(_MIXED, text, _in_script(text, main))
            elif is_letters and _script_of(text[0]) in strays:
                yield _Finding(_FOREIGN, text, _in_script(text, main))
            else:
                for outsider in filter(outsiders.__contains__, text):
                    yield _Finding(_OUTSIDERS, outsider, self._plain_form(outsider))

    def _plain_form(self, character: str) -> str:
        parts = unicodedata.normalize("NFKD", character)
        plain = "".join(part for part in parts if not unicodedata.combining(part))
        return plain if plain.isalpha() and not self._alphabet.unknown(self._fit(plain)) else ""


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


def _in_script(word: str, script: str) -> str:
    """The word with each letter's twin in that script, or nothing if some letter has none."""
    twins = {
        letter: twin
        for letters in _LOOK_ALIKES.values()
        for letter, twin in zip(letters, _LOOK_ALIKES.get(script, ""), strict=False)
    }
    mended = "".join(twins.get(letter, letter) for letter in word)
    return mended if set(map(_script_of, mended)) <= {script, "COMBINING"} else ""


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


def _mixes_scripts(word: str) -> bool:
    """Such as a Latin c in a Russian word. Japanese mixes its scripts by right."""
    return not word.isascii() and len(_ALPHABETIC_SCRIPTS.intersection(map(_script_of, word))) > 1


def _stray_scripts(letters: Counter[str]) -> set[str]:
    """Those that supply less than a tenth of a text's letters."""
    scripts: Counter[str] = Counter()
    for letter, count in letters.items():
        scripts[_script_of(letter)] += count
    return {name for name in _ALPHABETIC_SCRIPTS if 0 < scripts[name] < letters.total() / 10}


def _show(character: str) -> str:
    is_plain = character.isalnum() or (character.isascii() and character.isprintable())
    return character if is_plain else describe_character(character)


def _abridge(items: list[str]) -> str:
    more = f" and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else ""
    return ", ".join(items[:_SHOWN]) + more
