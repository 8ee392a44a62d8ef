"""Normalises a language model's text as transcripts are normalised, a block at a time."""

import re
import string
import unicodedata
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from deepspeech_pt.base.progress import note
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.census import Census
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.text.source import Block

_MARKER = re.compile("<(?:/?s|unk|space)>", re.IGNORECASE)
_TWO_CHARACTERS = re.compile(r"\S\S")
_SAMPLED_CHARACTERS = 500_000


class Cleaner:
    def __init__(self, alphabet: Alphabet, rules: TextRules) -> None:
        self._normalise = Normaliser(alphabet, rules)
        self._bytes_mode = alphabet.bytes_mode
        self._is_spaced_out: dict[Path, bool] = {}
        self._lines = self._changed_lines = self._markers = 0
        labels = string.printable if alphabet.bytes_mode else alphabet.labels
        settled = "".join(label for label in labels if self._normalise(label) == label)
        self._unsettled = re.compile("." if rules.replacements else f"[^\n {re.escape(settled)}]")

    def __call__(self, block: Block) -> str:
        """Runs of white space may remain."""
        text, markers = _MARKER.subn(" ", block.text)
        self._markers += markers
        self._lines += text.count("\n")
        if self._unsettled.search(text) or not unicodedata.is_normalized("NFC", text):
            text = "\n".join(map(self._clean_line, text.split("\n")))
        if self._bytes_mode and not block.is_transcript and self._spaces_characters(block, text):
            text = text.replace(" ", "")
        return text

    def report(self) -> None:
        if self._changed_lines:
            note(f"Normalising changed {self._changed_lines:,} of {self._lines:,} lines.")
        if self._markers:
            note(f"Removed {self._markers:,} markers such as <s>, </s> and <unk> from the text.")

    def _clean_line(self, line: str) -> str:
        cleaned = self._normalise(line)
        self._changed_lines += cleaned != line and cleaned.split() != line.split()
        return cleaned

    def _spaces_characters(self, block: Block, text: str) -> bool:
        """DeepSpeech's bytes mode needed a space between characters. Those are not to be learnt."""
        if block.source not in self._is_spaced_out:
            is_spaced_out = " " in text.strip() and not _TWO_CHARACTERS.search(text)
            self._is_spaced_out[block.source] = is_spaced_out
            if is_spaced_out:
                note(f"{block.source} has a space between all characters. Those are left out.")
        return self._is_spaced_out[block.source]


def provisional_alphabet(
    blocks: Iterator[Block], rules: TextRules
) -> tuple[Alphabet, Iterator[Block]]:
    """What training would derive from the start of this text, plus a space; and the text again."""
    census, sample = Census(rules), []
    for block in blocks:
        sample.append(block)
        for line in _MARKER.sub(" ", block.text).split("\n"):
            if line:
                census.add(line)
        if sum(len(taken.text) for taken in sample) >= _SAMPLED_CHARACTERS:
            break
    labels = census.alphabet().labels if census.has_labels() else string.ascii_lowercase
    return Alphabet(tuple(sorted({" ", *labels}))), chain(sample, blocks)


def final_alphabet(provisional: Alphabet, words: list[str]) -> Alphabet:
    """With the letters that came later. English gets the order of DeepSpeech's own models."""
    characters = set("".join(words))
    letters = {c for c in characters if unicodedata.category(c)[0] in "LM"}
    labels = {" "} | letters | (characters & set(provisional.labels))
    english = f" {string.ascii_lowercase}'"
    return Alphabet(tuple(english if labels.issubset(english) else sorted(labels)))
