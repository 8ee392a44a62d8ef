"""Writes scorer packages."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.scorer.acceptor import Acceptor, acceptor_pieces
from deepspeech_pt.scorer.reader import (
    MAX_WEIGHT,
    PACKAGE_HEADER,
    PACKAGE_MAGIC,
    PACKAGE_VERSION,
    open_scorer,
)
from deepspeech_pt.scorer.trailer import Trailer, closing_bytes, trailer_bytes
from deepspeech_pt.text.streams import PIECE_BYTES

_HAS_WORDS_AT = 100


def write_package(
    target: Path,
    model_bytes: NDArray[np.uint8],
    acceptor: Acceptor,
    trailer: Trailer,
    alpha: float,
    beta: float,
) -> None:
    bytes_mode = bool(trailer.alphabet and trailer.alphabet.bytes_mode)
    with atomic_path(target) as partial:
        _write(partial, _pieces(model_bytes, acceptor, trailer, bytes_mode, alpha, beta))


def write_weights(
    path: str | os.PathLike[str], alpha: float, beta: float, unknown_word_penalty: float | None
) -> None:
    """Change a package's default weights. Whoever has it open keeps the earlier file."""
    if not all(abs(weight) <= MAX_WEIGHT for weight in (alpha, beta, unknown_word_penalty or 0)):
        raise InputError(f"A scorer's weights must be numbers within ±{MAX_WEIGHT:,.0f}.")
    scorer = open_scorer(path)
    if not scorer.stored_acceptor:
        raise InputError(
            f"{path} is a bare language model, which has no place for weights. Make it a scorer "
            "with `ds-scorer package`."
        )
    trailer = replace(scorer.trailer, unknown_word_penalty=unknown_word_penalty)
    pieces = _pieces(
        scorer.model_bytes, scorer.stored_acceptor, trailer, scorer.bytes_mode, alpha, beta
    )
    with atomic_path(Path(path).resolve()) as partial:
        _write(partial, pieces)
        del scorer, trailer, pieces  # Windows cannot replace a file that is mapped


def _pieces(
    model_bytes: NDArray[np.uint8],
    acceptor: Acceptor,
    trailer: Trailer,
    bytes_mode: bool,
    alpha: float,
    beta: float,
) -> Iterator[bytes]:
    yield bytes(model_bytes[:_HAS_WORDS_AT]) + b"\0"
    for start in range(_HAS_WORDS_AT + 1, len(model_bytes), PIECE_BYTES):
        yield bytes(model_bytes[start : start + PIECE_BYTES])
    yield PACKAGE_HEADER.pack(PACKAGE_MAGIC, PACKAGE_VERSION, bytes_mode, alpha, beta)
    yield from acceptor_pieces(acceptor, len(model_bytes) + PACKAGE_HEADER.size)
    yield trailer_bytes(trailer)


def _write(path: Path, pieces: Iterable[bytes]) -> None:
    checksum = 0
    with path.open("wb") as file:
        for piece in pieces:
            file.write(piece)
            checksum = google_crc32c.extend(checksum, piece)
        file.write(closing_bytes(checksum))
