"""What part each character plays in a transcript."""

import unicodedata

BYTE_ORDER_AND_DIRECTION_MARKS = (
    "\ufeff\u200e\u200f\u061c\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
)

# Soft hyphen, zero-width space, word joiner. The zero-width joiners are spelling, so not these.
LINE_BREAK_HINTS = "\u00ad\u200b\u2060"

APOSTROPHES = "'’ʼ‘‛`´＇"  # in the order in which one stands in for the others
HYPHENS = "-‐‑"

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


def describe_character(character: str) -> str:
    """Such as: 'é' U+00E9 LATIN SMALL LETTER E WITH ACUTE."""
    return f"{character!r} U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
