"""Counts the characters of a corpus, to derive its alphabet and point out what looks wrong."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.text.alphabet import MAX_LABELS, Alphabet
from deepspeech_pt.text.characters import (
    APOSTROPHES,
    LINE_BREAK_HINTS,
    describe_character,
    is_sentence_punctuation,
    mixes_scripts,
    script_of,
    stray_scripts,
)
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules

_INNER_APOSTROPHE = re.compile(rf"[^\W\d][{APOSTROPHES.replace('ʼ', '')}][^\W\d]")
_JOINERS = "\u200c\u200d"  # spelling in Persian and the Indic scripts
_COMMON_SYMBOL = 0.05  # the share of rows from which a symbol counts as part of the spelling
_RARE_SHARE, _RARE_COUNT = 1e-4, 5
_MAX_WORDS = 500_000
_SHOWN = 12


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
        scripts = stray_scripts(letters)
        strays = [letter for letter, _ in letters.most_common() if script_of(letter) in scripts]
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
            if len(self._mixed_words) < _MAX_WORDS and mixes_scripts(word):
                self._mixed_words.update(filter(mixes_scripts, re.findall(r"[^\W\d_]+", word)))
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


def _show(character: str) -> str:
    is_plain = character.isalnum() or (character.isascii() and character.isprintable())
    return character if is_plain else describe_character(character)


def _abridge(items: list[str]) -> str:
    more = f" and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else ""
    return ", ".join(items[:_SHOWN]) + more
