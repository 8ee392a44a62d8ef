"""Unpacks a downloaded corpus. Only plain files are made, and only inside the target folder."""

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from deepspeech_pt.base.atomic import remove_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.corpus.manifests.unpacking import unpacking_limit

_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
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
    if target.is_dir():
        note(f"Using {target}, which is unpacked already. Remove it to unpack again.")
        return target
    partial = output / f".unpacking-{target.name}"
    if partial.exists():
        remove_atomically(partial)
    partial.mkdir()
    try:
        _unpack(source, _zip_files(source) if suffix == ".zip" else _tar_files(source), partial)
        partial.rename(target)
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, InputError) or getattr(error, "errno", None):
            raise
        raise InputError(f"{source} is cut off or damaged ({error}). Download it again.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return target


def _unpack(source: Path, files: Iterator[_File], folder: Path) -> None:
    limit, total = unpacking_limit(source, folder), 0
    with progress(f"Unpacking {source}", None) as advance:
        for name, size, content in files:
            path = PureWindowsPath(name)  # knows both kinds of slash, and drives
            if path.anchor or ".." in path.parts or not path.parts:
                raise InputError(
                    f"{source} holds {name!r}, which would land outside the output folder. "
                    "Do not trust this archive."
                )
            if (total := total + size) > limit:
                raise InputError(
                    f"{source} unpacks to more than {limit >> 20:,} MB. Unpack it yourself, on a "
                    "disk with room, and give the folder."
                )
            file = folder.joinpath(*path.parts)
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
                with archive.open(entry) as content:
                    yield entry.filename, entry.file_size, content


def _tar_files(source: Path) -> Iterator[_File]:
    links = 0
    with tarfile.open(source) as archive:
        end = 0
        for entry in archive:
            if archive.offset <= end:
                raise tarfile.ReadError("an entry has a negative size")
            end = archive.offset
            if entry.isreg() and (content := archive.extractfile(entry)):
                yield entry.name, entry.size, content
            elif not entry.isdir():
                links += 1
        # tarfile takes a damaged header for the end. Reading on also checks a gzip's checksum.
        stream = archive.fileobj
        assert stream
        stream.seek(end)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"there is no entry at byte {end:,}")
        stream.read(1 << 24)
    if links:
        warn(f"{source}: {links:,} links and devices were not unpacked.")
