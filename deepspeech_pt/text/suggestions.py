"""Drafts a replacements file from what a corpus holds that a model should not learn to write."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.characters import BRACKETED, mixes_scripts, script_of, stray_scripts
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.replacements import WORD_EDGE, spell_for_replacements
from deepspeech_pt.text.rules import TextRules

_MAX_WORDS = 300_000
_MOST_IN_FILE = 1000
_CONTEXT = 30  # characters shown on either side of an example
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_LOOK_ALIKES = {
    "LATIN": "aceopxyABCEHKMOPTX",
    "CYRILLIC": "асеорхуАВСЕНКМОРТХ",
    "GREEK": "   ο   ΑΒ ΕΗΚΜΟΡΤΧ",
}

_INSTRUCTIONS = """\
## Each rule is `old -> new`, and a line that starts with # is a comment.
## To use a rule, remove its # and write what is spoken after the arrow.
## Quotes keep spaces, as in: % -> " percent". \\b stands for the edge of a word.

"""
_MIXED = "Words that mix scripts"
_NUMBERS = "Numbers: write them as they are spoken"
_FOREIGN = "Words in another script: spell them as they sound"
_OUTSIDERS = "Characters outside the alphabet: spell them, or add them to it"
_BRACKETS = "Text in brackets: if it is not spoken, leave the right side empty"


class _Finding(NamedTuple):
    kind: str
    text: str
    guess: str = ""


class Suggester:
    """Add every transcript as typed, then ask for the draft."""

    def __init__(self, alphabet: Alphabet, rules: TextRules) -> None:
        self._alphabet = alphabet
        self._replace, self._fit = Normaliser(None, rules), Normaliser(alphabet)
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, transcript: str) -> None:
        text = self._replace(transcript)
        for word in BRACKETED.findall(text) + BRACKETED.sub(" ", text).split():
            if word in self._examples or len(self._examples) < _MAX_WORDS:
                self._counts[word] += 1
                self._examples.setdefault(word, text)

    def file_text(self) -> str:
        return _INSTRUCTIONS + self.draft(_MOST_IN_FILE)

    def draft(self, most: int) -> str:
        """The commonest `most` findings of each kind. Only a sure rule is not commented out."""
        counts, examples = self._findings()
        lines = []
        for kind in (_MIXED, _NUMBERS, _FOREIGN, _OUTSIDERS, _BRACKETS):
            found = [finding for finding, _ in counts.most_common() if finding.kind == kind]
            lines += [f"## {kind}"] if found else []
            for finding in found[:most]:
                context = _context(examples[finding], finding.text)
                lines += [f"## {counts[finding]:,} x, as in: {context}", _rule(finding)]
            lines += [f"## ... and {len(found) - most:,} more"] if found[most:] else []
            lines += [""] if found else []
        return "\n".join(lines)

    def _findings(self) -> tuple[Counter[_Finding], dict[_Finding, str]]:
        letters: Counter[str] = Counter()
        for word, count in self._counts.items():
            for letter in filter(str.isalpha, word):
                letters[letter] += count
        strays = stray_scripts(letters)
        main = script_of(letters.most_common(1)[0][0]) if letters else ""
        outsiders = {c for c in set("".join(self._counts)) if self._alphabet.unknown(self._fit(c))}
        counts: Counter[_Finding] = Counter()
        examples: dict[_Finding, str] = {}
        for word, count in self._counts.items():
            for finding in self._examine(word, main, strays, outsiders):
                counts[finding] += count
                examples.setdefault(finding, self._examples[word])
        return counts, examples

    def _examine(
        self, word: str, main: str, strays: set[str], outsiders: set[str]
    ) -> Iterator[_Finding]:
        for number in _NUMBER.findall(word):
            yield _Finding(_NUMBERS, number)
        if BRACKETED.fullmatch(word):
            yield _Finding(_BRACKETS, word)
            return
        for is_letters, run in groupby(_NUMBER.sub(" ", word), _is_letter):
            text = "".join(run)
            if is_letters and mixes_scripts(text):
                yield _Finding(_MIXED, text, _in_script(text, main))
            elif is_letters and script_of(text[0]) in strays:
                yield _Finding(_FOREIGN, text, _in_script(text, main))
            else:
                for outsider in filter(outsiders.__contains__, text):
                    yield _Finding(_OUTSIDERS, outsider, self._plain_form(outsider))

    def _plain_form(self, character: str) -> str:
        parts = unicodedata.normalize("NFKD", character)
        plain = "".join(part for part in parts if not unicodedata.combining(part))
        return plain if plain.isalpha() and not self._alphabet.unknown(self._fit(plain)) else ""


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


def _in_script(word: str, script: str) -> str:
    """The word with each letter's twin in that script, or nothing if some letter has none."""
    twins = {
        letter: twin
        for letters in _LOOK_ALIKES.values()
        for letter, twin in zip(letters, _LOOK_ALIKES.get(script, ""), strict=False)
    }
    mended = "".join(twins.get(letter, letter) for letter in word)
    return mended if set(map(script_of, mended)) <= {script, "COMBINING"} else ""


def _rule(finding: _Finding) -> str:
    old = spell_for_replacements(finding.text)
    if finding.kind in (_MIXED, _FOREIGN):
        old = WORD_EDGE + old + WORD_EDGE
    is_sure = finding.kind == _MIXED and finding.guess
    return f"{'' if is_sure else '# '}{old} -> {finding.guess}".rstrip()


def _context(text: str, part: str) -> str:
    alone = re.search(rf"(?<!\w){re.escape(part)}(?!\w)", text)
    start = alone.start() if alone else text.find(part)
    end = start + len(part) + _CONTEXT
    start = max(start - _CONTEXT, 0)
    near = "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
    return "".join(character if character.isprintable() else " " for character in near).strip()
