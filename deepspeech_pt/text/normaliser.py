"""The one normaliser for transcripts, scorer text and hot words."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache
from itertools import pairwise
from typing import Literal
from unicodedata import normalize

from deepspeech_pt.text.alphabet import BYTE_ORDER_AND_DIRECTION_MARKS, Alphabet, describe_character
from deepspeech_pt.text.rules import Replacer, TextRules

# Soft hyphen, zero-width space, word joiner. The zero-width joiners are spelling, so not these.
LINE_BREAK_HINTS = "\u00ad\u200b\u2060"

APOSTROPHES = "'’ʼ‘‛`´＇"  # in the order in which one stands in for the others
HYPHENS = "-‐‑"
BRACKETED = re.compile(r"\[[^][]{1,80}\]|<[^<>]{1,80}>|\([^()]{1,80}\)|\{[^{}]{1,80}\}")

# Unicode files these under punctuation, but they are read aloud or are part of a word's spelling.
_NOT_SENTENCE_PUNCTUATION = frozenset("%&@#/\\*§¶‰‱′″‴٪؉؊٫٬％＆＠＃／＼＊﹪﹠﹫﹟⁊〃〽་༌׳")

# These part two words even when no space is typed beside them.
_SEPARATORS = frozenset(",;:!?…()[]{}¿¡،؛؟۔।॥፡።፣፤")
_MARKS = re.compile(f"[{BYTE_ORDER_AND_DIRECTION_MARKS}]")
_SINGLE_QUOTED = re.compile(r"(?<!\w)‘([^‘]*?)’(?!\w)")
# "wait...what", "end.Next" and "3.5", but not "U.S.A."
_DOTS_BETWEEN_WORDS = re.compile(r"\.(?:\.+|(?<=\w\w\.)(?=\w\w)|(?<=\d\.)(?=\d))")
# Marks that some orthography uses as letters, for length, clicks or the glottal stop.
_MARK = f"[!:;?·•‧†‡‖״{APOSTROPHES}]"
_LETTER = r"[^\W\d_\u2e80-\u9fff\u0e00-\u0eff]|[\u0300-\u036f]"  # of scripts that use spaces
_BESIDE_LETTERS = re.compile(
    rf"(?<={_LETTER})(?P<inside>{_MARK}|[\"¡¿]|(?<=\w\w)\.(?=[a-z]))(?={_LETTER})"
    rf"|(?<![^\s\"“«(])(?P<start>{_MARK}){_MARK}*(?={_LETTER})"
    rf"|(?<={_LETTER})(?P<end>[{APOSTROPHES}])(?!\w)"
)
# _MARK, or one of ."¡¿ inside a word. With a set at its start, a search skips ahead quickly.
_ANY_MARK = re.compile(rf"{_MARK[:-1]}.\"¡¿](?:(?<={_MARK})|(?<=\w.)\w)")
_QUOTED = re.compile(r"(?<!\w)['‘]([^‘]{1,500}?)['’](?!\w)")
_PLACES = {"inside": "inside", "start": "the start of", "end": "the end of"}
_AS_LETTERS = {":": "ː", "!": "ǃ", "?": "ʔ", "·": "ꞏ", "‡": "ǂ", "‖": "ǁ"}
_INNER_CAPITALS = 0.02  # the share of rows from which they are more than a few names


class Normaliser:
    """Brings text as near to an alphabet as it can come without losing anything that is spoken.

    With no alphabet, or in bytes mode, case and punctuation stay.
    """

    def __init__(self, alphabet: Alphabet | None = None, rules: TextRules | None = None) -> None:
        rules = rules or TextRules()
        self._enabled = rules.normalize
        self._replace = Replacer(rules.replacements) if rules.replacements else None
        self._fit = _Fitter(alphabet.characters) if alphabet and not alphabet.bytes_mode else None

    def __call__(self, text: str) -> str:
        if not self._enabled:
            return self._replace(text) if self._replace else text
        if self._replace:
            text = self._replace(normalize("NFC", text))
        if not text.isascii():
            text = normalize("NFC", _MARKS.sub("", text))
        return self._fit(text) if self._fit else " ".join(text.split())


class LostSpelling:
    """Finds what the normaliser removes though it may be a letter. Add each transcript as typed."""

    def __init__(self, alphabet: Alphabet, rules: TextRules) -> None:
        self._replace = Normaliser(None, rules)
        fit = Normaliser(alphabet, TextRules(rules.normalize))
        self._has_replacements = bool(rules.replacements)
        self._removes = cache(lambda mark: fit(mark) == "")
        self._folds_case = fit("a") == fit("A")
        self._rows = self._rows_with_capitals = 0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._examples: dict[str, dict[str, None]] = defaultdict(dict)  # by mark; "" for capitals

    def add(self, transcript: str) -> None:
        self._rows += 1
        is_plain = transcript.isascii() and not self._has_replacements
        text = transcript.lstrip() if is_plain else self._replace(transcript)
        for word in _QUOTED.sub(r"\1", text).split() if _ANY_MARK.search(text) else ():
            for found in _BESIDE_LETTERS.finditer(word):
                if (place := found.lastgroup) and self._removes(found[place]):
                    self._counts[found[place], place] += 1
                    self._keep_example(found[place], word)
        if self._folds_case and not text[1:].islower():
            words = list(filter(_has_inner_capital, text.split()))
            self._rows_with_capitals += bool(words)
            for word in words:
                self._keep_example("", word)

    def remarks(self) -> list[str]:
        remarks = []
        for mark in dict.fromkeys(mark for (mark, _), _ in self._counts.most_common()):
            places = " and ".join(
                f"{spelt} {count:,} word{'s' * (count > 1)}"
                for place, spelt in _PLACES.items()
                if (count := self._counts[mark, place])
            )
            letter = "ʼ" if mark in APOSTROPHES else _AS_LETTERS.get(mark)
            rule = f", or make it one with the --text_replacements rule `{mark} -> {letter}`"
            remarks.append(
                f"{describe_character(mark)} is removed from {places} "
                f"({', '.join(self._examples[mark])}). If it is a letter, list it in the alphabet "
                f"file (--alphabet_config_path){rule if letter else ''}."
            )
        if self._rows_with_capitals > _INNER_CAPITALS * self._rows:
            remarks.append(
                f"Capitals inside words are merged with small letters in "
                f"{self._rows_with_capitals:,} of {self._rows:,} rows "
                f"({', '.join(self._examples[''])}). If they are letters of their own, list both "
                "cases in the alphabet file (--alphabet_config_path), or give --nonormalize_text."
            )
        return remarks

    def _keep_example(self, kind: str, word: str) -> None:
        if len(self._examples[kind]) < 3 and word.isprintable():
            self._examples[kind][word[:30]] = None


class _Fitter:
    def __init__(self, labels: Collection[str]) -> None:
        self._labels = frozenset(labels)
        self._case = _only_case(labels)
        self._space = " " if " " in self._labels else ""
        self._outsider = re.compile(f"[^ {re.escape(''.join(labels))}]")
        self._stand_ins: dict[str, str] = {}
        # NFC takes some letters apart, such as Hindi's U+095B, which older alphabets list whole.
        self._whole_labels = [
            (parts, label)
            for label in labels
            if (parts := normalize("NFC", label)) != label and not self._labels.issuperset(parts)
        ]

    def __call__(self, text: str) -> str:
        text = self._fold_case(text)
        for parts, label in self._whole_labels:
            text = text.replace(parts, label)
        if self._outsider.search(text):
            text = self._replace_outsiders(text)
        return self._space.join(text.split())

    def _fold_case(self, text: str) -> str:
        if self._case == "lower":
            if "ı" in self._labels:  # Turkish and its neighbours pair I with ı, and İ with i
                text = text.replace("I", "ı")
            folded = text.replace("İ", "i").lower()
        elif self._case == "upper":
            if "İ" in self._labels:
                text = text.replace("i", "İ")
            if "ß" in self._labels:
                folded = "ß".join(part.upper() for part in text.split("ß"))
            else:
                folded = text.upper()
        else:
            return text
        return folded if folded.isascii() else normalize("NFC", folded)

    def _replace_outsiders(self, text: str) -> str:
        if "‘" in text and "‘" not in self._labels:
            text = _SINGLE_QUOTED.sub(r"\1", text)
        if "." in text and "." not in self._labels:
            text = _DOTS_BETWEEN_WORDS.sub(" ", text)
        for outsider in set(self._outsider.findall(text)):
            if outsider not in self._stand_ins:
                self._stand_ins[outsider] = self._stand_in(outsider)
            text = text.replace(outsider, self._stand_ins[outsider])
        return text if text.isascii() or self._whole_labels else normalize("NFC", text)

    def _stand_in(self, outsider: str) -> str:
        for family in (APOSTROPHES, HYPHENS, "σς" if self._case else ""):
            if outsider in family and (known := [kin for kin in family if kin in self._labels]):
                return known[0]
        if is_sentence_punctuation(outsider):
            return " " if _separates_words(outsider) else ""
        return "" if outsider in LINE_BREAK_HINTS else outsider


def is_sentence_punctuation(character: str) -> bool:
    category = unicodedata.category(character)
    return category[0] == "P" and category != "Pc" and character not in _NOT_SENTENCE_PUNCTUATION


def _separates_words(punctuation: str) -> bool:
    return punctuation in _SEPARATORS or unicodedata.category(punctuation) == "Pd"


def _only_case(labels: Collection[str]) -> Literal["lower", "upper", None]:
    has_upper = any(label != label.lower() for label in labels)
    has_lower = any(label != label.upper() for label in labels if label != "ß")
    if has_upper == has_lower:
        return None
    return "upper" if has_upper else "lower"


def _has_inner_capital(word: str) -> bool:
    return any(a.islower() and b.isupper() for a, b in pairwise(word))
