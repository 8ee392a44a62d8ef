"""What is remembered between runs. All of it can be made again from the corpus."""

import atexit
import hashlib
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.atomic import atomic_path, require_writable_folder
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.corpus.row import Measurement
from deepspeech_pt.text.files import read_pieces

_PACKAGE = Path(__file__).parent.parent
_DECODERS = ("av", "soundfile")
_MAX_EXPANSION = 1000  # audio and text shrink far less
_SECONDS_KEPT_UNUSED = 30 * 86400
_SECONDS_BETWEEN_WRITES = 2
_SCHEMA = """CREATE TABLE IF NOT EXISTS clips (
    key BLOB PRIMARY KEY, stamp INTEGER, samples INTEGER, rate INTEGER, channels INTEGER,
    format TEXT, digest INTEGER, remarks TEXT
) WITHOUT ROWID"""


def cache_folder(name: str) -> Path:
    usual = user_cache_path("deepspeech_pt", appauthor=False, opinion=False)
    root = Path(os.environ.get("DEEPSPEECH_PT_CACHE") or usual).absolute()
    try:
        require_writable_folder(root / name, "DEEPSPEECH_PT_CACHE")
    except InputError:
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


def unpacked_copy(source: Path, write: Callable[[BinaryIO], None]) -> Path:
    """The file that `write` makes from `source`: made once, and again when `source` changes."""
    root = cache_folder("unpacked")
    folder = root / key_of(str(source.resolve()))
    copy = folder / key_of(stamp_of(source))
    if not copy.is_file():
        remove_unused(root)
        for stale in folder.glob("[!.]*"):
            if stale != copy:
                stale.unlink(missing_ok=True)
        with atomic_path(copy) as partial, partial.open("wb") as file:
            write(file)
    mark_used(folder)
    return copy


def decompress(source: Path) -> Path:
    def write(target: BinaryIO) -> None:
        limit = unpacking_limit(source, Path(target.name).parent)
        for piece, _ in read_pieces(source):
            if target.tell() > limit:
                raise InputError(
                    f"{source} unpacks to more than {limit >> 20:,} MB. Unpack it yourself, "
                    "on a disk with room, and give the result."
                )
            target.write(piece)

    return unpacked_copy(source, write)


def unpacking_limit(source: Path, target: Path) -> int:
    """The most bytes that `source` may unpack to."""
    plausible = max(_MAX_EXPANSION * source.stat().st_size, 64 << 20)
    return min(plausible, shutil.disk_usage(target).free)


class MeasurementCache:
    """Holds only good clips: a fault may lie with the disk or the network, and pass."""

    def __init__(self) -> None:
        self._path = cache_folder("clips") / "measurements-2.sqlite"
        self._version = int(key_of()[:15], 16)
        self._unwritten: list[tuple[object, ...]] = []
        self._last_write = time.monotonic()
        self._database: sqlite3.Connection | None = None
        with self._forgetting_on_error():
            self._database = sqlite3.connect(self._path, timeout=30)
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.execute(_SCHEMA)

    def get(self, clips: Sequence[Clip], stamps: Sequence[int]) -> list[Measurement | None]:
        keys = [_clip_key(clip) for clip in clips]
        found = {}
        with self._forgetting_on_error():
            if self._database:
                query = f"SELECT * FROM clips WHERE key IN ({','.join('?' * len(keys))})"
                found = {
                    (key, stamp ^ self._version): Measurement(*values)
                    for key, stamp, *values in self._database.execute(query, keys)
                }
        return [found.get(entry) for entry in zip(keys, stamps, strict=True)]

    def put(self, entries: Iterable[tuple[Clip, int, Measurement]]) -> None:
        self._unwritten += [
            (_clip_key(clip), stamp ^ self._version, *measurement[:6])
            for clip, stamp, measurement in entries
            if not measurement.problem
        ]
        if time.monotonic() - self._last_write > _SECONDS_BETWEEN_WRITES:
            self._write()

    def close(self) -> None:
        self._write()
        if self._database:
            self._database.close()

    def _write(self) -> None:
        with self._forgetting_on_error():
            if self._database and self._unwritten:
                with self._database:
                    statement = "REPLACE INTO clips VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                    self._database.executemany(statement, self._unwritten)
        self._unwritten, self._last_write = [], time.monotonic()

    @contextmanager
    def _forgetting_on_error(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            warn(f"This check will not be remembered: {self._path}: {error}.")
            if self._database:
                self._database.close()
            self._database = None
            if not isinstance(error, sqlite3.OperationalError):  # damaged, not locked or full
                with suppress(OSError):
                    self._path.unlink()


def _clip_key(clip: Clip) -> bytes:
    is_whole = not (clip.member or clip.is_segment) and clip.channel is None
    name = os.fspath(clip.file) if is_whole else ascii(clip)
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).digest()


@cache
def _code_stamp() -> str:
    """An upgrade, ours or a decoder's, may read a file differently."""
    digest = hashlib.sha256()
    for name in ("audio", "config", "corpus", "text"):
        for source in sorted((_PACKAGE / name).rglob("*.py")):
            digest.update(source.read_bytes())
    for library in _DECODERS:  # when it was installed: asking its version costs more than a start
        origin = (spec := find_spec(library)) and spec.origin
        with suppress(OSError):
            digest.update(str(Path(origin or library).stat().st_mtime_ns).encode())
    return digest.hexdigest()


@cache
def _temporary_root(unwritable: Path) -> Path:
    warn(
        f"Cannot write to {unwritable}, so this check will not be remembered. "
        "Set DEEPSPEECH_PT_CACHE to another folder."
    )
    root = Path(tempfile.mkdtemp(prefix="deepspeech_pt-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root
