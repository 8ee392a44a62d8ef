"""A scorer's text, normalised as transcripts are."""

import re
from pathlib import Path

from deepspeech_pt.base.progress import note
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.files import Block
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules

MARKER = re.compile("<(?:/?s|unk|space)>", re.IGNORECASE)
_TWO_CHARACTERS = re.compile(r"\S\S")


class Cleaner:
    """Takes a block at a time."""

    def __init__(self, alphabet: Alphabet, rules: TextRules) -> None:
        self._normalise = Normaliser(alphabet, rules)
        self._alphabet = alphabet
        self._is_spaced_out: dict[Path, bool] = {}
        self._lines = self._changed_lines = self._markers = 0

    def __call__(self, block: Block) -> str:
        """Runs of white space may remain."""
        text, markers = MARKER.subn(" ", block.text)
        self._markers += markers
        self._lines += text.count("\n")
        if not self._normalise.surely_keeps(text):
            text = "\n".join(map(self._clean_line, text.split("\n")))
        if (
            self._alphabet.bytes_mode
            and not block.is_transcript
            and self._spaces_characters(block, text)
        ):
            text = text.replace(" ", "")
        if self._alphabet.long_labels and self._alphabet.space is None:
            text = " ".join(self._alphabet.split(text.replace(" ", "")))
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
