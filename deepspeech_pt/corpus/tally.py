"""Counts what the check finds in a set, and puts it into words."""

import re
from collections import Counter

from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.checking import CheckedRow
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.text.normaliser import BRACKETED, Normaliser

_EXAMPLES = 3
_SPACED_OUT = re.compile(r"\S(?: \S){3,}")


class Tally:
    def __init__(self, description: ModelDescription) -> None:
        self._lacks_space = description.alphabet.space is None
        self._replace = Normaliser(None, description.text_rules)
        self.rows = self.usable = self.changed = 0
        self.seconds = 0.0
        self.problems: Counter[str] = Counter()
        self.examples: dict[str, list[Row]] = {}
        self._oddities: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, checked: CheckedRow) -> None:
        row, typed, audio, _ = checked
        self.rows += 1
        if self._lacks_space and typed and len(typed.split(maxsplit=1)) > 1:
            self._count("spaces", row)
        if row.problem:
            self.problems[row.problem] += 1
            if self.problems[row.problem] <= _EXAMPLES:
                self.examples.setdefault(row.problem, []).append(row)
            return
        self.usable += 1
        self.seconds += audio.seconds
        if not audio.digest:
            self._count("silent", row)
        if typed and (text := row.transcript):
            if text != typed:
                self.changed += 1
                match = BRACKETED.search(typed) and BRACKETED.search(self._replace(typed))
                if match and match[0][0] not in text:
                    self._count("bracketed", row)
            if _SPACED_OUT.fullmatch(text):
                self._count("spaced out", row)

    def headline(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.problems.most_common())
        rows, changed = count_of(self.rows, "row"), count_of(self.changed, "transcript")
        return (
            f"{self.usable:,} of {rows} usable, {spell_duration(self.seconds)}."
            + (f" Unusable: {counts}." if counts else "")
            + (f" Normalising changed {changed}." if self.changed else "")
        )

    def warnings(self) -> list[str]:
        """What is allowed, but probably not meant."""
        messages = {
            "spaces": "The alphabet has no space label, but there are spaces in {rows}. The model "
            "will run words together. To keep them apart, add a line that holds one space.",
            "silent": "The audio is pure silence in {rows}.",
        }
        return self._spell(messages)

    def notes(self) -> list[str]:
        messages = {
            "bracketed": "There is text in brackets in {rows}. The brackets are dropped and the "
            "words kept. Remove those that are not spoken, by hand or with --text_replacements."
        }
        if self._oddities["spaced out"] > self.usable / 2:
            messages["spaced out"] = (
                "There is a space between all characters in {rows}. WER and a word scorer will "
                "count characters, and CER the spaces too: go by the CER without spaces."
            )
        return self._spell(messages)

    def _count(self, oddity: str, row: Row) -> None:
        self._oddities[oddity] += 1
        if oddity not in self._first:
            self._first[oddity] = row.place

    def _spell(self, messages: dict[str, str]) -> list[str]:
        return [
            message.format(rows=f"{count_of(count, 'row')} (first: {self._first[oddity]})")
            for oddity, message in messages.items()
            if (count := self._oddities[oddity])
        ]


def describe_problem(row: Row) -> str:
    audio = f" {row.clip}:" if row.clip.file else ""
    return f"{row.place}: {row.problem}:{audio} {row.detail}"


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spell_duration(seconds: float) -> str:
    small = f"{seconds:.1f} s" if seconds < 60 else f"{seconds / 60:.1f} minutes"
    return f"{seconds / 3600:,.2f} hours" + (f" ({small})" if seconds < 3600 else "")
