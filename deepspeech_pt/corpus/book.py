"""The file that says which set each row has had, also of rows that are gone. It holds no text."""

import hashlib
import json
import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.row import SET_NAMES

TRAIN, DEV, TEST = range(3)  # as in SET_NAMES

_DAMAGE = (ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)

_T = TypeVar("_T")


class BookRow(NamedTuple):
    """An `Identity` comes first. Names and texts are hashes, and 0 where there is none."""

    digest: int
    recording: int
    span: int
    name: int
    speaker: int
    set: int = TRAIN
    # The rest is ds-import's.
    stamp: int = 0  # of the audio's file
    source: int = 0  # the folder or manifest that it was imported from
    source_text: int = 0  # as they were there, so that a later difference shows who has edited
    source_speaker: int = 0
    state: int = 0
    part: int = 0


@dataclass(frozen=True)
class Book:
    rows: Sequence[BookRow] = ()
    facts: dict[str, Any] = field(default_factory=dict)  # as JSON

    @classmethod
    def read(cls, file: Path) -> "Book":
        """An empty one, if there is no such file."""
        if not file.exists():
            return cls()
        try:
            with file.open("rb") as content, np.lib.npyio.NpzFile(content) as arrays:
                rows = list(map(BookRow._make, arrays["rows"].tolist()))
                facts = dict(json.loads(arrays["facts"].tobytes()))
            if not {row.set for row in rows} <= set(range(len(SET_NAMES))):
                raise ValueError("it names an unknown set")
        except _DAMAGE as error:
            raise InputError(
                f"{file}, which says what set each row is in, is damaged ({error}). Restore it "
                "from a copy, or delete it to go on from the sets as they are."
            ) from error
        return cls(rows, facts)

    def write(self, file: Path) -> None:
        rows = np.array(self.rows, "<i8").reshape(-1, len(BookRow._fields))
        facts = np.frombuffer(json.dumps(self.facts).encode(), np.uint8)
        with atomic_path(file) as partial, partial.open("wb") as content:
            np.savez(content, rows=rows, facts=facts)


def hash_of(text: str | None) -> int:
    if not text:
        return 0
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8)
    return int.from_bytes(digest.digest(), signed=True)


def name_of(clip: Clip) -> int:
    """Of its file, without the suffix, which converting it changes."""
    name = os.path.normpath(clip.file) + (f":{clip.member.name}" if clip.member else "")
    return hash_of(os.path.splitext(name)[0])  # noqa: PTH122


def pair(
    items: Sequence[_T],
    others: Sequence[_T],
    keys: Iterable[Callable[[_T], Hashable]],
    already: Mapping[int, int] | None = None,
) -> dict[int, int]:
    """One to one, by the first key on which two agree. A false key agrees with nothing."""
    partners = dict(already or {})
    for key in keys:
        if len(partners) == min(len(items), len(others)):
            break
        taken, waiting = set(partners.values()), defaultdict(list)
        for number in reversed(range(len(others))):
            if number not in taken:
                waiting[key(others[number])].append(number)
        for number, item in enumerate(items):
            if number not in partners and (found := key(item)) and waiting.get(found):
                partners[number] = waiting[found].pop()
    return partners


def same_audio(rows: Sequence[BookRow], earlier: Sequence[BookRow]) -> dict[int, int]:
    """Silence, and audio that cannot be read, go by their names."""
    return pair(rows, earlier, [lambda row: (row.digest, row.name, row.span), lambda r: r.digest])
