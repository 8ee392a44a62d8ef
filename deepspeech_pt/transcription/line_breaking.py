"""How wide text is in a subtitle, and where a phrase without spaces may be broken."""

import unicodedata

_VIRAMA = 9  # the combining class of the signs that stack or join two consonants
_JOINERS = "\u200d\u2060"
# Thai and Lao write some vowels before their consonant, and others as letters after it.
_LEADING = "เแโใไເແໂໃໄ"
_TRAILING = "ะาำๅະາຳぁぃぅぇぉっゃゅょァィゥェォッャュョ"


def columns(text: str) -> int:
    """A full-width letter takes two. A combining mark counts as one, as players may count it."""
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def may_break(before: str, after: str) -> bool:
    """Between these two characters: not off a mark, inside a stack, or before a full stop."""
    kind = unicodedata.category(after)
    clings_back = (
        kind[0] == "M" or kind in ("Lm", "Pe", "Pf", "Po") or after in _TRAILING + _JOINERS
    )
    clings_on = (
        unicodedata.combining(before) == _VIRAMA
        or unicodedata.category(before) in ("Ps", "Pi")
        or before in _LEADING + _JOINERS
    )
    return not (clings_back or clings_on)
