"""The folder in which checks are remembered. All of it can be made again from the corpus."""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from deepspeech_pt.base.progress import warn

_SECONDS_KEPT_UNUSED = 30 * 86400


def cache_folder(name: str) -> Path:
    root = _configured_root()
    try:
        (root / name).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root / name).close()
    except OSError:
        root = _temporary_root(root)
        (root / name).mkdir(exist_ok=True)
    return root / name


def stamp_of(path: str | bytes | os.PathLike[str]) -> int:
    """Changes whenever the file does, even under `cp -p`. 0 if it cannot be reached."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns)) or 1


def key_of(*parts: object) -> str:
    """A name for something derived from `parts` by this version of the code."""
    return hashlib.sha256(ascii((_code_stamp(), parts)).encode()).hexdigest()[:32]


def mark_used(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def remove_unused(folder: Path) -> None:
    for entry in folder.iterdir():
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > _SECONDS_KEPT_UNUSED:
                shutil.rmtree(entry)


@cache
def _code_stamp() -> int:
    """An upgrade may read a file differently, so it must not trust what came before."""
    package = Path(__file__).parent.parent
    sources = (package / name for name in ("audio", "corpus", "text"))
    return hash(tuple(sorted(file.stat().st_size for top in sources for file in top.rglob("*.py"))))


def _configured_root() -> Path:
    if chosen := os.environ.get("DEEPSPEECH_PT_CACHE"):
        return Path(chosen).absolute()
    usual = {"win32": "~/AppData/Local", "darwin": "~/Library/Caches"}.get(sys.platform, "~/.cache")
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)  # noqa: PTH111
    return Path(base, "deepspeech_pt").absolute()


@cache
def _temporary_root(unwritable: Path) -> Path:
    warn(
        f"Cannot write to {unwritable}, so this check will not be remembered. "
        "Set DEEPSPEECH_PT_CACHE to another folder."
    )
    root = Path(tempfile.mkdtemp(prefix="deepspeech_pt-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root
