"""Text on its way into a language model, in blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.text.files import unicode_encoding
from deepspeech_pt.text.streams import read_pieces

_UNDECODED = "\ufffd"
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
_MOST_UNDECODED_SHARE = 0.1


class Block(NamedTuple):
    text: str  # one sentence a line
    source: Path
    done: float = 0  # the share of all the input that ends with it; 0 where that is not known
    is_transcript: bool = False


def read_text_blocks(path: Path) -> Iterator[Block]:
    """A file or pipe in any form of Unicode, plain or compressed. `done` is of this file alone."""
    size = path.stat().st_size
    lines = lost = first_lost = 0
    for text, position in _whole_lines(_decode(path)):
        if _UNDECODED in text:
            before = lines + text.count("\n", 0, text.index(_UNDECODED))
            first_lost = first_lost or before + 1
            split = text.split("\n")
            lost += sum(_UNDECODED in line for line in split)
            text = "\n".join("" if _UNDECODED in line else line for line in split)
        lines += text.count("\n")
        yield Block(text, path, position / size if size else 0)
    if lost > _MOST_UNDECODED_SHARE * lines:
        raise InputError(
            f"{path}, line {first_lost}: not UTF-8, like {lost:,} of its {lines:,} lines. Save "
            "the file as UTF-8."
        )
    if lost:
        warn(
            f"{path}: left out {lost:,} of {lines:,} lines that are not UTF-8. The first is line "
            f"{first_lost}."
        )


def _decode(path: Path) -> Iterator[tuple[str, int]]:
    pieces = read_pieces(path)
    head, position = next(pieces, (b"", 0))
    encoding = unicode_encoding(head)
    start = head[:1024].decode(encoding, "replace")
    if len(_CONTROL.findall(start)) > max(len(start) / 50, 2):
        raise InputError(
            f"{path} is not text. Give UTF-8 text, plain or compressed with gzip, bzip2 or xz."
        )
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    for piece, end in chain([(head, position)], pieces):
        yield decoder.decode(piece).replace("\ufeff", ""), (position := end)
    yield decoder.decode(b"", final=True), position


def _whole_lines(pieces: Iterable[tuple[str, int]]) -> Iterator[tuple[str, int]]:
    unfinished: list[str] = []
    position = 0
    for piece, position in pieces:
        finished, newline, rest = piece.rpartition("\n")
        if newline:
            yield "".join([*unfinished, finished, newline]), position
            unfinished.clear()
        unfinished.append(rest)
    if last := "".join(unfinished):
        yield last + "\n", position
