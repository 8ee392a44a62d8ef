"""Unpacks a downloaded corpus. It makes only plain files, and only inside the target folder."""

import bz2
import gzip
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from deepspeech_pt.base.atomic import move, remove_atomically, write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import storable_name
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.corpus.tar import MAX_NAME, TarWalk
from deepspeech_pt.corpus.unpacked import Room

_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
# By content: browsers unpack a download and keep the .gz.
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, ValueError, OverflowError, RuntimeError),  # the last: a password or unknown method
)

_File = tuple[str, int, IO[bytes]]  # name, size, content


def unpack_if_archive(source: Path, output: Path) -> Path:
    """The folder in `output` that holds an archive's files. Any other source is given back."""
    suffix = next((suffix for suffix in _SUFFIXES if source.name.lower().endswith(suffix)), "")
    if not (suffix and source.is_file()):
        return source
    target = output / (source.name[: -len(suffix)].strip(".") or "unpacked")
    receipt, status = output / f".unpacked-{target.name}", source.stat()
    version = f"{status.st_size} {status.st_mtime_ns}"
    if target.is_dir() and (
        receipt.read_text() == version
        if receipt.is_file()
        else status.st_mtime <= target.stat().st_mtime
    ):
        note(f"Using {target}, which is unpacked already. Remove it to unpack again.")
        return target
    if target.is_dir() and not _is_as_unpacked(target, receipt):
        raise InputError(
            f"{source} has changed, and {target} may hold changes of your own. Move that folder "
            "away to import the archive, or import the folder."
        )
    partial = output / f".unpacking-{target.name}"
    if partial.exists():
        remove_atomically(partial)
    partial.mkdir()
    try:
        _unpack(source, _zip_files(source) if suffix == ".zip" else _tar_files(source), partial)
        if target.is_dir():
            remove_atomically(target)
        move(partial, target)
        write_atomically(receipt, version)
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, InputError) or getattr(error, "errno", None):
            raise
        raise InputError(f"{source} is cut off or damaged ({error}). Download it again.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return target


def _is_as_unpacked(folder: Path, receipt: Path) -> bool:
    if not receipt.is_file():
        return False
    unpacked = receipt.stat().st_mtime_ns
    return all(path.lstat().st_mtime_ns <= unpacked for path in (folder, *folder.rglob("*")))


def _unpack(source: Path, files: Iterator[_File], folder: Path) -> None:
    room, total = Room(source, folder.parent, "choose an --output_dir on another disk"), 0
    written: set[tuple[str, ...]] = set()
    with progress(f"Unpacking {source}", None) as advance:
        for name, size, content in files:
            path = PureWindowsPath(name)  # knows both kinds of slash, and drives
            if path.anchor or ".." in path.parts or not path.parts:
                raise InputError(
                    f"{source} holds {name!r}, which would land outside the output folder. "
                    "Do not trust this archive."
                )
            room.require(total := total + size)
            file = folder.joinpath(*map(storable_name, path.parts))
            # macOS and Windows take names that differ only in case for one.
            is_taken = path.parts not in written and file.is_file()
            if is_taken or any(storable_name(part) != part for part in path.parts):
                reason = "tell from an earlier one" if is_taken else "store"
                raise InputError(
                    f"{source} holds {name!r}, a name that this disk cannot {reason}. Unpack and "
                    "import it on Linux, or under WSL."
                )
            written.add(path.parts)
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            advance()


def _zip_files(source: Path) -> Iterator[_File]:
    with zipfile.ZipFile(source) as archive:
        for entry in archive.infolist():
            if not (
                entry.filename.endswith(("/", "\\")) or stat.S_ISLNK(entry.external_attr >> 16)
            ):
                if len(entry.filename) > MAX_NAME:
                    raise zipfile.BadZipFile(f"a name has {len(entry.filename):,} characters")
                with archive.open(entry) as content:
                    yield entry.filename, entry.file_size, content


def _tar_files(source: Path) -> Iterator[_File]:
    with source.open("rb") as file:
        opener = _OPENERS.get(file.read(3), open)
    links = 0
    with opener(source, "rb") as file:
        for entry in (walk := TarWalk(file)):
            if walk.breaks:
                break
            if entry.isreg():
                yield entry.name, entry.size, walk.content(entry)
            elif not entry.isdir():
                links += 1
    if walk.breaks:
        raise tarfile.ReadError(f"there is no sound entry at byte {walk.breaks[0]:,}")
    if walk.is_cut_inside_entry:
        raise tarfile.ReadError("it ends inside a file")
    if links:
        warn(f"{source}: {links:,} links and devices were not unpacked.")
