"""Keeps the export that a new one replaces, outside the folder that gets handed on."""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deepspeech_pt.base.atomic import move, remove_atomically, scratch_beside
from deepspeech_pt.base.progress import note

_MOST_KEPT = 10


@contextmanager
def keeping_replaced(export_dir: Path, parts: Iterable[Path]) -> Iterator[None]:
    """If the block changes any of those files or flat folders, all are kept as they were."""
    export_dir = export_dir.resolve()
    below = (file for part in parts for file in (part.iterdir() if part.is_dir() else [part]))
    if not (files := [file.parent.resolve() / file.name for file in below if file.is_file()]):
        yield
        return
    shelf = Path(f"{export_dir}.earlier")
    if not os.access(export_dir.parent, os.W_OK):  # such as a container's volume
        shelf = export_dir / ".earlier"
    numbers = sorted(int(each.name) for each in shelf.glob("*") if each.name.isdecimal())
    target = shelf / str(max(numbers, default=0) + 1)
    with scratch_beside(target) as copy:
        copies = {
            file: copy
            / (file.relative_to(export_dir) if file.is_relative_to(export_dir) else file.name)
            for file in files
        }
        for file, kept in copies.items():
            kept.parent.mkdir(exist_ok=True)
            shutil.copy2(file, kept)
        move(copy, target)  # first, so that a kill loses nothing
    try:
        yield
    finally:
        kept_files = (target / kept.relative_to(copy) for kept in copies.values())
        if all(
            f.is_file() and filecmp.cmp(f, k, False) for f, k in zip(files, kept_files, strict=True)
        ):
            remove_atomically(target)
            with suppress(OSError):
                shelf.rmdir()
        else:
            note(f"The earlier export is kept in {target}.")
            for number in numbers[: 1 - _MOST_KEPT]:
                remove_atomically(shelf / str(number))
