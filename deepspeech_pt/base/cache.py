"""The folder of what is remembered between runs. All of it can be made again from users' files.

An entry is a folder in one of its sections. Each process lists the entries that it uses in a lease,
and those stay, however old, for as long as it lives.
"""

import atexit
import hashlib
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from deepspeech_pt.base.atomic import move, require_writable_folder, scratch_beside
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn

_SECONDS_KEPT_UNUSED = 30 * 86400


def cache_folder(section: str) -> Path:
    usual = user_cache_path("deepspeech_pt", appauthor=False, opinion=False)
    root = Path(os.environ.get("DEEPSPEECH_PT_CACHE") or usual).absolute()
    (folder := _writable_root(root, section) / section).mkdir(parents=True, exist_ok=True)
    return folder


def stamp_of(path: str | bytes | os.PathLike[str]) -> int:
    """Changes whenever the file does, even under `cp -p`. 0 if it cannot be reached."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns)) or 1


def name_for(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


@contextmanager
def writing_cached(file: Path) -> Iterator[BinaryIO]:
    """It appears whole, and at once: a command's own `all_or_none` does not hold it back."""
    with scratch_beside(file) as scratch:
        with (scratch / file.name).open("wb") as content:
            yield content
            content.flush()
            os.fsync(content.fileno())
        move(scratch / file.name, file)


def mark_used(entry: Path) -> None:
    """Keep it while this process lives, and for 30 days from now."""
    with suppress(OSError):
        _lease(entry, os.getpid())
    with suppress(OSError):
        os.utime(entry)


def remove_unused(section: Path, outdated: str | None = None) -> None:
    """Entries whose names start with `outdated` go whatever their age, unless they are in use."""
    in_use = _entries_in_use()
    for entry in section.iterdir():
        with suppress(OSError):
            is_due = _is_old(entry) or (outdated and entry.name.startswith(outdated))
            if is_due and entry.name not in in_use:
                shutil.rmtree(entry)


@cache
def _lease(entry: Path, process: int) -> None:
    lease = cache_folder("leases") / f"{socket.gethostname()}.{process}"
    if not lease.exists():
        _entries_in_use()  # clears the leases of processes that have ended
    with lease.open("ab") as names:
        names.write(os.fsencode(entry.name) + b"\n")


def _entries_in_use() -> set[str]:
    import psutil

    names: set[str] = set()
    for lease in cache_folder("leases").iterdir():
        host, _, process = lease.name.rpartition(".")
        with suppress(OSError, ValueError):
            is_here = host == socket.gethostname()  # another machine cannot be asked
            if psutil.pid_exists(int(process)) if is_here else not _is_old(lease):
                names.update(os.fsdecode(lease.read_bytes()).splitlines())
            elif process.isdecimal():
                lease.unlink()
    return names


def _is_old(path: Path) -> bool:
    return time.time() - path.stat().st_mtime > _SECONDS_KEPT_UNUSED


@cache
def _writable_root(root: Path, section: str) -> Path:
    try:
        require_writable_folder(root / section, "DEEPSPEECH_PT_CACHE")
    except InputError:
        return _temporary_root(root)
    return root


@cache
def _temporary_root(unwritable: Path) -> Path:
    warn(
        f"Cannot write to {unwritable}, so this check will not be remembered. "
        "Set DEEPSPEECH_PT_CACHE to another folder."
    )
    root = Path(tempfile.mkdtemp(prefix="deepspeech_pt-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root
