"""What part each character plays in a transcript."""

import re
import unicodedata
from collections import Counter

BYTE_ORDER_AND_DIRECTION_MARKS = (
    "\ufeff\u200e\u200f\u061c\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
)

# Soft hyphen, zero-width space, word joiner. The zero-width joiners are spelling, so not these.
LINE_BREAK_HINTS = "\u00ad\u200b\u2060"

APOSTROPHES = "'’ʼ‘‛`´＇"  # in the order in which one stands in for the others
HYPHENS = "-‐‑"
BRACKETED = re.compile(r"\[[^][]{1,80}\]|<[^<>]{1,80}>|\([^()]{1,80}\)")

_ALPHABETIC_SCRIPTS = {"LATIN", "CYRILLIC", "GREEK", "ARMENIAN", "ARABIC", "HEBREW"}

# Unicode files these under punctuation, but they are read aloud or are part of a word's spelling.
_NOT_SENTENCE_PUNCTUATION = frozenset("%&@#/\\*§¶‰‱′″‴٪؉؊٫٬％＆＠＃／＼＊﹪﹠﹫﹟⁊〃〽་༌׳")

# These part two words even when no space is typed beside them.
_SEPARATORS = frozenset(",;:!?…()[]{}¿¡،؛؟۔।॥፡።፣፤")


def is_sentence_punctuation(character: str) -> bool:
    category = unicodedata.category(character)
    return category[0] == "P" and category != "Pc" and character not in _NOT_SENTENCE_PUNCTUATION


def separates_words(punctuation: str) -> bool:
    return punctuation in _SEPARATORS or unicodedata.category(punctuation) == "Pd"


def script_of(letter: str) -> str:
    """LATIN, CYRILLIC and so on."""
    return unicodedata.name(letter, "UNKNOWN").split()[0]


def mixes_scripts(word: str) -> bool:
    """Such as a Latin c in a Russian word. Japanese mixes its scripts by right."""
    return not word.isascii() and len(_ALPHABETIC_SCRIPTS.intersection(map(script_of, word))) > 1


def stray_scripts(letters: Counter[str]) -> set[str]:
    """Those that supply less than a tenth of a text's letters."""
    scripts: Counter[str] = Counter()
    for letter, count in letters.items():
        scripts[script_of(letter)] += count
    return {name for name in _ALPHABETIC_SCRIPTS if 0 < scripts[name] < letters.total() / 10}


def describe_character(character: str) -> str:
    """Such as: 'é' U+00E9 LATIN SMALL LETTER E WITH ACUTE."""
    return f"{character!r} U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
