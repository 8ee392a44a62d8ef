"""Finds the speakers' names that a transcript puts before their turns, as in `ANA: Hello.`"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_TIME = r"[\[(]?\d{1,3}(?::\d\d){1,2}(?:[.,]\d{1,3})?[\])]?"
_NAME = r"[^\W\d_][^\s:：;,!?\"“”«»()[\]]{0,24}(?:,? [^\s:：;,!?\"“”«»[\]]{1,24}){0,4}?"
_LABEL = re.compile(
    rf"[\s>*_–—-]{{0,8}}(?:{_TIME}[\s–-]{{1,4}})?"
    rf"(?:[\[(](?P<bracketed>{_NAME})[\])]|(?P<name>{_NAME}))"
    rf"(?: (?:{_TIME}|\([^()]{{1,40}}\)))?[*_]{{0,2}}"
    r"(?: ?[:：](?![\d/])[*_]{0,2}|(?P<tab>\t))"
)
_PLAYS_LABEL = re.compile(rf"\s{{0,8}}(?P<name>{_NAME})(?:\.| [–—-]) ")
_SENTENCE_END = re.compile(r"[.!?…][\"”’»]? +")
_NUMBERED = re.compile(r"(?i)speaker[ _]?\w{1,3}")


class Turn(NamedTuple):
    text: str
    name: str = ""  # the label before it
    is_speaker: bool = False  # or else it is a word that occurs once, as in "Warning: ..."
    is_silent: bool = False  # its form shows that nobody says it


def turns_of(lines: Sequence[str]) -> list[list[Turn]]:
    """Each line, cut where a label stands. Only a speaker who is known can begin within a line."""
    is_shouted = all(line == line.upper() for line in lines)
    labels = [_LABEL.match(line) for line in lines]
    if not is_shouted:
        labels = [label or other for label, other in zip(labels, _in_a_play(lines), strict=True)]
    counts = Counter(_name(label) for label in labels if label)
    is_usual = 2 * counts.total() > sum(bool(line.strip()) for line in lines)

    def is_silent(label: re.Match[str]) -> bool:
        name = _name(label)
        is_marked = label["name"] is None or _NUMBERED.fullmatch(name)
        return bool(is_marked or (name.isupper() and not is_shouted))

    # A tab may be mere layout, and a phrase before a colon is usually spoken.
    found = [label for label in labels if label and (is_usual or label.lastgroup != "tab")]
    speakers = {_name(label) for label in found if is_silent(label) or counts[_name(label)] > 1}
    names = {name for name in map(_name, found) if name.istitle()} | speakers
    if speakers or (is_usual and len(counts) > 1):
        speakers = names
    if is_usual and len(counts) > 1:  # also in a script that has no capitals
        names |= {name for name in counts if " " not in name}

    def turns(line: str, label: re.Match[str] | None) -> Iterator[Turn]:
        turn, start = Turn(""), 0
        if label and (name := _name(label)) in names:
            turn, start = Turn("", name, name in speakers, is_silent(label)), label.end()
        for end in _SENTENCE_END.finditer(line, start) if speakers else ():
            label = _LABEL.match(line, end.end()) if end.end() > start else None
            if label and (name := _name(label)) and (name in speakers or is_silent(label)):
                yield turn._replace(text=line[start : label.start()])
                turn, start = Turn("", name, True, is_silent(label)), label.end()
        yield turn._replace(text=line[start:])

    return [list(turns(*each)) for each in zip(lines, labels, strict=True)]


def _name(label: re.Match[str]) -> str:
    return (label["name"] or label["bracketed"]).rstrip("*_")


def _in_a_play(lines: Sequence[str]) -> list[re.Match[str] | None]:
    """`HAMLET. To be` is a label only if several names in capitals each come again."""
    labels = [_PLAYS_LABEL.match(line) for line in lines]
    counts = Counter(label["name"] for label in labels if label and label["name"].isupper())
    cast = {name for name, count in counts.items() if count > 1}
    return [
        label if label and len(cast) > 1 and label["name"] in cast else None for label in labels
    ]
