"""The one normaliser for transcripts, scorer text and hot words."""

import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache, cached_property
from itertools import pairwise
from typing import Literal
from unicodedata import is_normalized, normalize

from deepspeech_pt.text.alphabet import BYTE_ORDER_AND_DIRECTION_MARKS, Alphabet, describe_character
from deepspeech_pt.text.equivalence import Respeller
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

    With no alphabet, or in bytes mode, case and punctuation stay. The result is composed (NFC),
    but for the letters that the alphabet spells only in another form.
    """

    def __init__(self, alphabet: Alphabet | None = None, rules: TextRules | None = None) -> None:
        rules = rules or TextRules()
        self._alphabet, self._enabled = alphabet, rules.normalize
        self._replace = Replacer(rules.replacements) if rules.replacements else None
        self._fit = _Fitter(alphabet) if alphabet and not alphabet.bytes_mode else None

    def __call__(self, text: str) -> str:
        if not self._enabled:
            text = self._replace(text) if self._replace else text
            return self._fit.respell(text) if self._fit else text
        if self._replace:
            text = self._replace(normalize("NFC", text))
        if not text.isascii():
            text = normalize("NFC", _MARKS.sub("", text))
        return self._fit(text) if self._fit else " ".join(text.split())

    def spellings(self, text: str) -> list[str]:
        """Each way in which the model may write `text`, which has been normalised.

        A model that learnt its text as typed may use any canonically equivalent form.
        """
        if self._fit and self.has_several_spellings:
            return list(dict.fromkeys([text, *self._fit.respell.spellings(text)]))
        return [text]

    @property
    def has_several_spellings(self) -> bool:
        return bool(self._fit and not self._enabled and self._fit.respell.is_ambiguous)

    def surely_keeps(self, text: str) -> bool:
        """A quick test that lines of text would pass unchanged, but for their white space."""
        if self._replace or self._unsettled.search(text) or not is_normalized("NFC", text):
            return False
        return not (self._fit and self._fit.has_long_labels) or self._fit.respell(text) == text

    @cached_property
    def _unsettled(self) -> re.Pattern[str]:
        usual = self._alphabet.characters if self._alphabet and self._fit else string.printable
        settled = "".join(character for character in usual if self(character) == character)
        return re.compile(f"[^\n {re.escape(settled)}]")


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
    def __init__(self, alphabet: Alphabet) -> None:
        self.respell, self.has_long_labels = Respeller(alphabet), bool(alphabet.long_labels)
        self._labels = frozenset(alphabet.characters)
        self._case = _only_case(alphabet.characters)
        self._space = " " if " " in self._labels else ""
        self._outsider = re.compile(f"[^ {re.escape(''.join(alphabet.characters))}]")
        self._stand_ins: dict[str, str] = {}

    def __call__(self, text: str) -> str:
        text = self._fold_case(text)
        if self.has_long_labels or self._outsider.search(text):
            text = self.respell(self._replace_outsiders(text))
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
        return text if text.isascii() else normalize("NFC", text)

    def _stand_in(self, outsider: str) -> str:
        if self.respell(outsider) != outsider:  # the alphabet has it in another form
            return outsider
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
