"""Word lists and word counts, which say what words there are but not how they follow each other."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from deepspeech_pt._native import ngram
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import verbosity
from deepspeech_pt.scorer.cleaning import Cleaner
from deepspeech_pt.text.files import Block, read_text_blocks
from deepspeech_pt.text.written_counts import PHRASE

_WORD = r"(?P<word>[^\s,;./\\]+)"  # not a manifest's file name
_COUNT = r"(?P<count>\d{1,3}(?:[,\s]\d{3}){1,5}|\d{1,18}(?:[.,]\d+)?(?:[eE][-+]?\d\d?)?)"
_GAP = r"[\s,;]+"
_LAYOUTS = tuple(
    map(re.compile, [rf"(?:\d+{_GAP})?{_WORD}{_GAP}{_COUNT}", _COUNT + _GAP + _WORD, _WORD])
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[,\s]\d{3})+")
_LINES_JUDGED, _MOST_HEADINGS, _FITTING_SHARE = 1000, 3, 0.9
_UNLISTED_SHARE, _END_SHARE = 0.05, 0.1  # of a list's probability: for other words, and for </s>


class WordList:
    """A file with a word on each line, and perhaps its count before or after it."""

    def __init__(self, path: Path, layout: re.Pattern[str]) -> None:
        self.path, self._layout = path, layout
        self.has_counts = "count" in layout.groupindex

    @classmethod
    def at(cls, path: Path) -> "WordList | None":
        """None for anything else, and for a pipe, which can be read only once."""
        lines: list[str] = []
        with suppress(InputError), verbosity(logging.ERROR):  # its own reader names any fault
            blocks = read_text_blocks(path) if path.is_file() else ()
            lines = list(islice(chain.from_iterable(map(_lines, blocks)), _LINES_JUDGED))
        for layout in _LAYOUTS:
            fits = [bool(_entry(layout, line)) for line in lines]
            if any(fits[: _MOST_HEADINGS + 1]):
                rows = fits[fits.index(True) :]
                if sum(rows) >= max(_FITTING_SHARE * len(rows), len(fits) / 2 + 0.5):
                    return cls(path, layout)
        return None

    def blocks(self) -> Iterator[Block]:
        """The words alone, one on each line."""
        return (block for block, _ in self._read())

    def counts(self, cleaner: Cleaner) -> dict[str, float]:
        """By normalised word. In a bare list, each line counts once."""
        found: dict[str, float] = defaultdict(float)
        for block, counts in self._read():
            for line, count in zip(cleaner(block).split("\n"), counts, strict=False):
                for word in line.split():
                    found[word] += count
        return {word: count for word, count in found.items() if count and not PHRASE.search(word)}

    def _read(self) -> Iterator[tuple[Block, list[float]]]:
        is_bare = not self.has_counts  # it may then have terms of several words
        for block in read_text_blocks(self.path):
            entries = (_entry(self._layout, line) or (line, is_bare) for line in _lines(block))
            kept = [(word, float(count)) for word, count in entries if count]
            text = "".join(f"{word}\n" for word, _ in kept)
            yield block._replace(text=text), [count for _, count in kept]


def unigram_table(counts: dict[str, float], vocabulary_size: int) -> ngram.Table:
    """As in a Kneser-Ney model, every word has the probability of <unk> besides its own."""
    unknown = _UNLISTED_SHARE / vocabulary_size
    scale = (1 - _UNLISTED_SHARE - _END_SHARE) / sum(counts.values())
    probs = {word: count * scale + unknown for word, count in counts.items()}
    probs |= {"<unk>": unknown, "<s>": 1, "</s>": _END_SHARE + unknown}
    return ngram.unigram_table(list(probs), list(probs.values()))


def _lines(block: Block) -> list[str]:
    lines = block.text.replace('"', "").split("\n")
    return [line for line in (each.strip(" \t\r,;") for each in lines) if line]


def _entry(layout: re.Pattern[str], line: str) -> tuple[str, float] | None:
    if not (match := layout.fullmatch(line)) or PHRASE.search(match["word"]):
        return None
    count = match.groupdict().get("count", "1")
    return match["word"], float(_plain_number(count))


def _plain_number(count: str) -> str:
    count = count.replace(",", "" if _THOUSANDS.fullmatch(count) else ".")
    return "".join(count.split())
