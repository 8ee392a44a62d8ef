"""Turns whatever a damaged file does to a parser into a message that names the file."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from google.protobuf.message import DecodeError

from deepspeech_pt.base.errors import InputError


class Damage(ValueError):
    """What is wrong with a file's content, as a clause."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Damage(otherwise)


@contextmanager
def reporting_damage(file: Path, kind: str) -> Iterator[None]:
    """The flatbuffers library checks nothing, so stray offsets surface as all sorts of errors."""
    try:
        yield
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        DecodeError,
        LookupError,
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        is_explained = isinstance(error, Damage | InputError)
        reason = str(error).rstrip(".") if is_explained else "its structure is broken"
        raise InputError(
            f"{file} is cut off, damaged or not {kind} ({reason}). Copy or download it again."
        ) from error
