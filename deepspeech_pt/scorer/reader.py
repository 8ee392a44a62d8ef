"""Opens a scorer package, a KenLM binary or an ARPA file, and trusts nothing in it."""

import math
import os
import struct
from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import ngram
from deepspeech_pt.base.checksums import crc32c
from deepspeech_pt.base.errors import InputError, explain_os_error
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.scorer.content import pieces_of, read_content
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.trailer import CLOSING_SIZE, NewerVersionError, read_trailer
from deepspeech_pt.scorer.vocabulary import MARKERS, read_acceptor
from deepspeech_pt.scorer.workspace import Workspace
from deepspeech_pt.text.files import read_pieces

__all__ = ["Scorer", "open_scorer", "open_verified", "verify"]

PACKAGE_HEADER = struct.Struct("<iiBdd")  # magic, version, bytes mode, alpha, beta
PACKAGE_MAGIC, PACKAGE_VERSION = 0x54524945, 6
MAX_WEIGHT = 1e6

_SORTED_AT_ONCE, _LARGEST_IN_MEMORY = 32 << 20, 32 << 20  # bytes; the second of a temporary file
_MOST_PARSED_QUICKLY = 2_000_000  # n-grams
_KENLM_MAGIC = b"mmap lm "
_LOOKALIKES = {
    b"EIRT": "It is a trie from DeepSpeech 0.6 or earlier: give the lm.binary that goes with it.",
    b"version https://git-lfs": "It is a Git LFS pointer: run `git lfs pull` to get the file.",
}


def open_scorer(path: str | os.PathLike[str], workspace: Workspace | None = None) -> Scorer:
    """Read a package or a binary. An ARPA file, compressed or not, becomes a trie.

    That is exact and in memory, or else quantised and in a file of the `workspace`.
    """
    path = Path(path)
    try:
        if path.is_fifo():
            return _open_arpa(path, workspace)
        with path.open("rb") as file:
            is_binary = file.read(len(_KENLM_MAGIC)) == _KENLM_MAGIC
            return _open_binary(path, file) if is_binary else _open_arpa(path, workspace)
    except OSError as error:
        raise InputError(explain_os_error(error)) from error
    except ngram.FormatError as error:
        raise _damaged(path, error) from None
    except NewerVersionError:
        raise InputError(
            f"{path} was written by a newer deepspeech_pt. Upgrade to open it."
        ) from None


def open_verified(path: Path, workspace: Workspace | None = None) -> Scorer:
    """`open_scorer`, and then a check of every n-gram of a trie that was not made here."""
    scorer = open_scorer(path, workspace)
    if not scorer.is_arpa:
        verify(scorer)
    return scorer


def verify(scorer: Scorer) -> None:
    try:
        scorer.model.verify()
    except ngram.FormatError as error:
        raise _damaged(scorer.path, error) from None


def _damaged(path: Path, reason: ngram.FormatError) -> InputError:
    return InputError(f"{path} cannot be used: {reason}. Copy or build it again.")


def _arpa_pieces(path: Path) -> Generator[bytes, None, None]:
    pieces = read_pieces(path)
    first, before = next(pieces, (b"", 0))
    if b"\\data\\" not in first:
        hints = (hint for start, hint in _LOOKALIKES.items() if first.startswith(start))
        hint = next(hints, "To make a scorer from text, use `ds-scorer build`.")
        if first.startswith(_KENLM_MAGIC):
            hint = "It is a compressed copy of one: unpack it first."
        what = "is not a scorer, a KenLM binary or an ARPA file" if first else "is empty"
        raise InputError(f"{path} {what}. {hint}")
    yield first
    with progress(f"Reading {path}", path.stat().st_size or None, before) as advance:
        for piece, position in pieces:
            yield piece
            advance(position - before)
            before = position


def _open_arpa(path: Path, workspace: Workspace | None) -> Scorer:
    with closing(_arpa_pieces(path)) as pieces:
        if workspace:
            table = workspace.read_arpa(pieces)
            trie = workspace.mapped_trie(table)
        else:
            make_file = partial(SpooledTemporaryFile, _LARGEST_IN_MEMORY)
            table = ngram.read_arpa(pieces, _SORTED_AT_ONCE, make_file)
            trie = table.to_trie(quantise_bits=0, pointer_bits=0)
            trie.flags.writeable = False
            if sum(table.counts) > _MOST_PARSED_QUICKLY:
                note(f"{path} is parsed at every start. `ds-scorer package` does that once.")
    words = [word for word in table.words() if word not in MARKERS]
    return Scorer(path, trie, ngram.Model(trie), word_list=words, is_arpa=True)


def _open_binary(path: Path, file: BinaryIO) -> Scorer:
    content = read_content(file)
    model = ngram.Model(content)
    model_bytes, rest = content[: model.size], content[model.size :]
    if model.has_words:
        return Scorer(path, model_bytes, model, word_list=_read_word_list(model, rest))
    if not len(rest):
        return Scorer(path, model_bytes, model)

    bytes_mode, alpha, beta = _read_package_header(rest)
    acceptor, end = read_acceptor(content, model.size + PACKAGE_HEADER.size)
    trailer, checksum = read_trailer(content[end:])
    if checksum is not None and checksum != crc32c(pieces_of(content[:-CLOSING_SIZE])):
        raise ngram.FormatError("its checksum is wrong")
    too_few_labels = trailer.alphabet is not None and len(trailer.alphabet) < acceptor.labels_needed
    # A few states can spell billions of words, and no real vocabulary so outgrows its model.
    if too_few_labels or acceptor.word_count > 10 * model.word_count + 10_000_000:
        raise ngram.FormatError("its vocabulary is damaged")
    return Scorer(path, model_bytes, model, trailer, acceptor, None, bytes_mode, alpha, beta)


def _read_word_list(model: ngram.Model, rest: NDArray[np.uint8]) -> list[str]:
    *words, after_last = bytes(rest).decode(errors="replace").split("\0")
    if after_last or len(words) != model.word_count or words[0] != "<unk>":
        raise ngram.FormatError("its word list is cut off or damaged")
    return [word for word in words if word not in MARKERS]


def _read_package_header(rest: NDArray[np.uint8]) -> tuple[bool, float, float]:
    if len(rest) < PACKAGE_HEADER.size:
        raise ngram.FormatError("it is cut off after its language model")
    magic, version, bytes_mode, alpha, beta = PACKAGE_HEADER.unpack_from(rest.data)
    if magic != PACKAGE_MAGIC:
        raise ngram.FormatError("what follows its language model is not a scorer's vocabulary")
    if version != PACKAGE_VERSION:
        raise ngram.FormatError(f"its format is version {version}, not {PACKAGE_VERSION}")
    if bytes_mode > 1 or not all(math.fabs(weight) <= MAX_WEIGHT for weight in (alpha, beta)):
        raise ngram.FormatError("its mode, alpha or beta is damaged")
    return bool(bytes_mode), alpha, beta
