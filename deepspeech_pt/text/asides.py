"""Finds what is printed in a text but seldom read aloud: verse numbers, footnote marks, [notes]."""

import re
from collections.abc import Callable

_REFERENCE = r"\d{1,3}(?::\d{1,3}){1,2}(?:[.,–-]\d{1,3})?"  # 4:2, 4:2-3, or a time
_NUMBER = r"\d{1,4}(?:[.–-]\d{1,3}){0,2}"
_CLOSING = r"[.,;:!?…”’»\")。，।॥۔]"
_ASIDE = re.compile(
    r"\[[^][]{1,80}\](?![^\W\d_\u2e80-\u9fff\u0e00-\u0eff])|\[\^?\d{1,4}\]"  # not "[T]he"
    r"|\{[^{}]{1,80}\}|<[^<>]{1,80}>"
    rf"|[(﴾﴿۝]\s?(?:{_REFERENCE}|{_NUMBER})(?:\s?[)﴾﴿]|(?<=۝\d)|(?<=۝\d\d)|(?<=۝\d\d\d))(?!\d)"
    rf"|(?:^\s*(?:\d ?)?[^\W\d_]{{2,20}}\.? |(?<!\w)){_REFERENCE}(?!\d)[.:]?"  # "Mark 4:2"
    rf"|^\s*(?:\\v )?{_NUMBER}[a-z]?[.):]?(?=\s)"
    r"|^\s*(?:\(?(?:[a-z]|[ivx]{2,5})\)|[IVX]{1,5}\.)(?=\s)"
    r"|(?<!\w)\([^\s\d()]{1,20}(?: [^\s\d()]{1,20})?\)(?!\w)"  # "(laughs)"
    rf"|(?<=\D{_CLOSING})\d{{1,3}}(?!\S)"  # a footnote's number, set on the line
    rf"|(?:(?<=\D[.!?…。।॥۔] )|(?<=[.!?][”’»\"] )|(?<=\s\s)|(?<=\t)){_NUMBER}[.)]?(?!\S)"
    r"|(?P<mark>[⁰¹²³⁴-⁹①-⑳]+|[*¶§۞۩]+(?!\w)|(?<!\w)[*¶§]+)"
    r"|(?P<numeral>(?<![\w.,:/$€£-])\d{1,3}(?![.,:/-]?\d|%)|(?<=[^\W\d_])\d{1,3}(?!\w))"
)
_REACH = 3  # among the text's numerals, for the one that a verse's number follows or precedes


def aside_spans(lines: list[str], is_spelt: Callable[[str], bool]) -> list[list[tuple[int, int]]]:
    """For each line. A numeral within a sentence is an aside if it counts up with others.

    `is_spelt` tells whether the alphabet has a mark, as it has where digits stand for tones.
    """
    found = [(row, match) for row, line in enumerate(lines) for match in _ASIDE.finditer(line)]
    values = [_last_number(match[0]) for _, match in found]
    spans: list[list[tuple[int, int]]] = [[] for _ in lines]
    for position, (row, match) in enumerate(found):
        line, (start, stop) = lines[row], match.span()
        after = line[stop : stop + 1]
        is_in_word = line[start - 1 : start].isalpha() or after.isalpha()
        if (match["mark"] or (match["numeral"] and is_in_word)) and is_spelt(match[0]):
            continue
        if match["numeral"] and not after.isupper():
            earlier = values[max(position - _REACH, 0) : position]
            value, *later = values[position : position + _REACH + 1]
            if value - 1 not in earlier and value + 1 not in later:
                continue
        spans[row].append((start, stop))
    return spans


def _last_number(aside: str) -> int:
    numbers = re.findall(r"\d+", aside)
    return int(numbers[-1]) if numbers else -2
