"""train.tsv, dev.tsv and test.tsv beside clips/; or validated.tsv, where those are empty."""

from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.importers.entries import Entry, find, numbered_lines, only_folder


def read(source: Path) -> Iterator[Entry]:
    folder = only_folder(find(source, "train.tsv", "validated.tsv"))
    tables: dict[str | None, Path] = {
        name: table
        for name in ("train", "dev", "test")
        if _has_rows(table := folder / f"{name}.tsv")
    }
    if "train" not in tables:
        note("The release has no training set, so validated.tsv is divided.")
        tables = {None: folder / "validated.tsv"}
    for name, table in tables.items():
        for row in read_rows(table, labelled=True):
            yield name, row


def _has_rows(table: Path) -> bool:
    return table.is_file() and any(number > 1 for number, _ in numbered_lines(table))
