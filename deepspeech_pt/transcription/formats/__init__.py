"""Writes a `Transcript`. A format is a module with a `FORMAT`, named in ../settings.py."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, cast

from deepspeech_pt.importers.fingerprints import Line
from deepspeech_pt.inference.transcript import Transcript

CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
WORDLESS = "..."  # marks speech without text, in formats where empty text is a pause


class WriteOptions(NamedTuple):
    name: str | None = None  # of the recording, where several share the output
    folder: Path | None = None  # where the file is saved
    extended: bool = False
    utterance_id: str = "stdin"


class Format(NamedTuple):
    suffix: str
    write: Callable[[Transcript, WriteOptions], str]
    # Its segments run from pause to pause, also in a short clip, and a file has one recording.
    has_lines: bool = False
    has_alternatives: bool = False
    is_incremental: bool = False  # each segment can be written alone, as live audio needs
    # Where editors keep no fingerprints: the lines that ds-import will read, and which are drafts.
    logged_lines: Callable[[Transcript], list[tuple[Line, bool]]] | None = None


def format_named(name: str) -> Format:
    return cast(Format, import_module(f"{__name__}.{name}").FORMAT)


def printable(text: str) -> str:
    return CONTROLS.sub("\ufffd", text)
