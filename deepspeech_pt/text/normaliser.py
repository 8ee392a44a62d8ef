"""The one normaliser for transcripts, scorer text and hot words."""

import re
import unicodedata
from collections.abc import Collection
from typing import Literal
from unicodedata import normalize

from deepspeech_pt.text.alphabet import BYTE_ORDER_AND_DIRECTION_MARKS, Alphabet
from deepspeech_pt.text.rules import Replacer, TextRules

# Soft hyphen, zero-width space, word joiner. The zero-width joiners are spelling, so not these.
LINE_BREAK_HINTS = "\u00ad\u200b\u2060"

APOSTROPHES = "'’ʼ‘‛`´＇"  # in the order in which one stands in for the others
HYPHENS = "-‐‑"
BRACKETED = re.compile(r"\[[^][]{1,80}\]|<[^<>]{1,80}>|\([^()]{1,80}\)")

# Unicode files these under punctuation, but they are read aloud or are part of a word's spelling.
_NOT_SENTENCE_PUNCTUATION = frozenset("%&@#/\\*§¶‰‱′″‴٪؉؊٫٬％＆＠＃／＼＊﹪﹠﹫﹟⁊〃〽་༌׳")

# These part two words even when no space is typed beside them.
_SEPARATORS = frozenset(",;:!?…()[]{}¿¡،؛؟۔।॥፡።፣፤")
_MARKS = re.compile(f"[{BYTE_ORDER_AND_DIRECTION_MARKS}]")
_SINGLE_QUOTED = re.compile(r"(?<!\w)‘([^‘]*?)’(?!\w)")
# "wait...what", "end.Next" and "3.5", but not "U.S.A."
_DOTS_BETWEEN_WORDS = re.compile(r"\.(?:\.+|(?<=\w\w\.)(?=\w\w)|(?<=\d\.)(?=\d))")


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
