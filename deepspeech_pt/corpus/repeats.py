"""Finds rows whose audio is the same, sample for sample, under whatever name."""

from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from deepspeech_pt.corpus.row import Row

RepeatKind = Literal["duplicate", "conflict", "shared"]


class Repeat(NamedTuple):
    kind: RepeatKind
    place: str
    earlier_place: str


class Repeats:
    """Keeps 32 bytes a row."""

    def __init__(self) -> None:
        self._manifests: dict[Path, int] = {}
        self._records = array("q")

    def add(self, row: Row, digest: int) -> None:
        if digest:
            manifest = self._manifests.setdefault(row.manifest, len(self._manifests))
            self._records.extend((digest, manifest, row.line, hash(row.transcript)))

    def __iter__(self) -> Iterator[Repeat]:
        """In file order, each row that repeats an earlier one."""
        records = np.array(self._records, np.int64).reshape(-1, 4)
        order = np.argsort(records[:, 0], kind="stable")
        repeated = np.flatnonzero(records[order[1:], 0] == records[order[:-1], 0])
        names = list(self._manifests)
        for position in repeated[np.argsort(order[repeated + 1])]:
            earlier, later = records[order[position : position + 2]].tolist()
            kind: RepeatKind = "duplicate" if earlier[3] == later[3] else "conflict"
            yield Repeat(
                kind if earlier[1] == later[1] else "shared",
                *(f"{names[record[1]]}, line {record[2]}" for record in (later, earlier)),
            )
