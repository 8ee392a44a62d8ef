"""Writes that either happen whole or leave what was there before."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deepspeech_pt.base.errors import InputError

_PARTIAL_PREFIX = ".partial-"


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a flat folder; on success it becomes `target`.

    The path keeps the target's suffix. A file replaces an earlier one; a folder must be new.
    """
    if target.exists() and not (target.is_file() or target.is_dir()):
        yield target  # a device or pipe, such as /dev/stdout, must not be replaced
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_name(target)
    try:
        yield partial
        for file in partial.iterdir() if partial.is_dir() else [partial]:
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if target.is_file():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.errno and (not error.filename or str(error.filename).startswith(str(partial))):
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise
    finally:
        _remove(partial)


def write_atomically(target: Path, content: bytes | str) -> None:
    with atomic_path(target) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_atomically(target: Path) -> None:
    """Remove a file or folder so that a kill never leaves half of it under its own name."""
    _remove(target.replace(_partial_name(target)))


def remove_partial_writes(folder: Path) -> None:
    """Clear what a killed process left. The caller must be the folder's only writer."""
    for partial in folder.glob(f"{_PARTIAL_PREFIX}*"):
        _remove(partial)


def require_writable_folder(folder: Path, flag: str) -> None:
    """Make the folder now, so that a bad path is found before the work and not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file" if folder.is_file() else error.strerror
        raise InputError(
            f"{flag}: cannot write to the folder {folder} ({reason}). Choose another path."
        ) from error


def require_writable_file(file: Path, flag: str) -> None:
    if file.is_dir():
        raise InputError(f"{flag}: {file} is a folder. Give the name of a file.")
    require_writable_folder(file.parent, flag)


def _partial_name(target: Path) -> Path:
    return target.with_name(f"{_PARTIAL_PREFIX}{secrets.token_hex(4)}-{target.name}")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
