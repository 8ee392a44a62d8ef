"""Finds the speakers' names that a transcript puts before their turns, as in `ANA: Hello.`"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_TIME = r"[\[(]?\d{1,3}(?::\d\d){1,2}(?:[.,]\d{1,3})?[\])]?"
_NAME = r"[^\W\d_][^\s:：;,!?\"“”«»()[\]]{0,24}(?:,? [^\s:：;,!?\"“”«»[\]]{1,24}){0,4}?"
_NUMBERED = re.compile(r"(?i:speaker)[ _]?\w{1,3}")
_LABEL = re.compile(
    rf"[\s>*_–—-]{{0,8}}(?:{_TIME}[\s–-]{{1,4}})?"
    rf"(?:[\[(](?P<bracketed>(?P<numbered>{_NUMBERED.pattern})|{_NAME})[\])]|(?P<name>{_NAME}))"
    rf"(?: (?:{_TIME}|\([^()]{{1,40}}\)))?[*_]{{0,2}}"
    rf"(?: ?[:：](?![\d/])[*_]{{0,2}}|(?P<tab>\t)| {{2,4}}{_TIME}\s*$|(?(numbered)|(?!)))"
)
_PLAYS_LABEL = re.compile(rf"\s{{0,8}}(?P<name>{_NAME})(?:\.| [–—-]) ")
_SENTENCE_END = re.compile(r"[.!?…][\"”’»]? +")


class Turn(NamedTuple):
    text: str
    name: str = ""  # the label before it
    is_speaker: bool = False  # or else it occurs once in a text with no dialogue: "NOTE: ..."
    is_silent: bool = False  # its form shows that nobody says it


def label_of(line: str) -> str:
    """The name that it starts with, if it has the form of a turn."""
    label = _LABEL.match(line)
    return _name(label) if label and not _is_within_word(label) else ""


def turns_of(lines: Sequence[str], only_sure: bool = False) -> list[list[Turn]]:
    """Each line, cut where a label stands. Only a speaker who is known can begin within a line.

    With `only_sure`, for text that no recording will check, a label that may be speech stays text.
    """
    is_shouted = all(line == line.upper() for line in lines)
    labels = [_LABEL.match(line) for line in lines]
    if not is_shouted:
        labels = [label or other for label, other in zip(labels, _in_a_play(lines), strict=True)]
    if only_sure:
        labels = [None if each and _is_within_word(each) else each for each in labels]
    counts = Counter(_name(label) for label in labels if label)
    is_usual = 2 * counts.total() > sum(bool(line.strip()) for line in lines)

    def is_marked(label: re.Match[str]) -> bool:
        name = _name(label)
        is_capitals = name.isupper() and not is_shouted
        return bool(is_capitals or label["name"] is None or _NUMBERED.fullmatch(name))

    # A tab may be mere layout, and a phrase that occurs once before a colon is usually spoken.
    found = [label for label in labels if label and (is_usual or label.lastgroup != "tab")]
    marked = {_name(label) for label in found if is_marked(label)}
    recurring = {name for name in map(_name, found) if counts[name] > 1}
    names = {name for name in map(_name, found) if name.istitle()} | marked | recurring
    has_brackets = any(label["name"] is None for label in found)
    is_dialogue = bool(recurring or has_brackets or (is_usual and (marked or len(counts) > 1)))
    speakers = set(names) if is_dialogue else set()
    if is_usual and len(counts) > 1:  # also in a script that has no capitals
        names |= {name for name in counts if " " not in name}
    if only_sure:
        likely = {name for name in counts if not any(word[0].islower() for word in name.split())}
        likely |= recurring if all(labels) else set()
        in_full = {name for name in recurring if " " in name and name.istitle()}
        are_most = 2 * sum(counts[name] for name in likely) > len(lines)
        names = speakers = marked | in_full | (likely if are_most else set())

    def turns(line: str, label: re.Match[str] | None) -> Iterator[Turn]:
        turn, start = Turn(""), 0
        if label and (name := _name(label)) in names:
            is_silent = is_dialogue and name in marked
            turn, start = Turn("", name, name in speakers, is_silent), label.end()
        for end in _SENTENCE_END.finditer(line, start) if is_dialogue else ():
            label = _LABEL.match(line, end.end()) if end.end() > start else None
            if label and (name := _name(label)) and (name in speakers or is_marked(label)):
                yield turn._replace(text=line[start : label.start()])
                turn, start = Turn("", name, True, is_marked(label)), label.end()
        yield turn._replace(text=line[start:])

    return [list(turns(*each)) for each in zip(lines, labels, strict=True)]


def _name(label: re.Match[str]) -> str:
    return (label["name"] or label["bracketed"]).rstrip("*_")


def _is_within_word(label: re.Match[str]) -> bool:
    """There a colon may mark a long vowel."""
    return label[0].endswith(":") and label.string[label.end() :][:1].isalpha()


def _in_a_play(lines: Sequence[str]) -> list[re.Match[str] | None]:
    """`HAMLET. To be` is a label only if several names in capitals each come again."""
    labels = [_PLAYS_LABEL.match(line) for line in lines]
    counts = Counter(label["name"] for label in labels if label and label["name"].isupper())
    cast = {name for name, count in counts.items() if count > 1}
    return [
        label if label and len(cast) > 1 and label["name"] in cast else None for label in labels
    ]
