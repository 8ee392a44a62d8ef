"""Unpacks a downloaded corpus, and packs manifests into WebDataset shards.

Unpacking makes only plain files, and only inside the target folder.
"""

import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath
from typing import IO

from deepspeech_pt.audio.clip import AudioError
from deepspeech_pt.base.atomic import (
    all_or_none,
    move,
    remove_atomically,
    require_writable_file,
    require_writable_folder,
)
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import storable_name
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.corpus.cache import unpacking_limit
from deepspeech_pt.corpus.manifests import estimate_rows, read_rows
from deepspeech_pt.corpus.report import count_of
from deepspeech_pt.corpus.row import Row, describe_problem
from deepspeech_pt.corpus.writing import PackedAudio, packed_audio, shard_writer
from deepspeech_pt.importers.importing import report_left_out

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
        move(partial, target)
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, InputError) or getattr(error, "errno", None):
            raise
        raise InputError(f"{source} is cut off or damaged ({error}). Download it again.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return target


def pack(manifests: Sequence[Path], folder: Path, shard_bytes: float, overwrite: bool) -> list[str]:
    """NAME.csv becomes NAME-000000.tar and so on. Returns a line about each manifest."""
    earlier = _earlier_shards(manifests, folder)
    if earlier and not overwrite:
        raise InputError(f"{earlier[0]} exists. Choose another --output_dir, or add --overwrite.")
    require_writable_folder(folder, "--output_dir")
    left_out: list[Row] = []
    written: set[Path] = set()
    lines = []
    with all_or_none():
        for manifest in manifests:
            shards, rows = _pack_one(manifest, folder, shard_bytes, left_out)
            written.update(shards)
            pattern = folder / f"{manifest.stem}-{{000000..{len(shards) - 1:06}}}.tar"
            lines.append(f"{pattern if shards[1:] else shards[0]}: {count_of(rows, 'row')}")
        for stale in set(earlier) - written:
            remove_atomically(stale)
        if left_out:
            report_left_out(left_out, folder)
    return lines


def _unpack(source: Path, files: Iterator[_File], folder: Path) -> None:
    limit, total = unpacking_limit(source, folder), 0
    written: set[tuple[str, ...]] = set()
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


def _earlier_shards(manifests: Sequence[Path], folder: Path) -> list[Path]:
    stems = [manifest.stem for manifest in manifests]
    if twice := [stem for stem in stems if stems.count(stem) > 1]:
        raise InputError(f"Two manifests are named {twice[0]}. Pack them into different folders.")
    shards = sorted(
        path
        for path in folder.glob("*.tar")
        if (match := re.fullmatch(r"(.*)-\d{6}", path.stem)) and match[1] in stems
    )
    for shard in shards:
        require_writable_file(shard, "--output_dir")
    return shards


def _pack_one(
    manifest: Path, folder: Path, shard_bytes: float, left_out: list[Row]
) -> tuple[list[Path], int]:
    shards: list[Path] = []
    count, size = 0, shard_bytes
    with ExitStack() as open_shard:
        for row, audio in _with_audio(manifest, left_out):
            if size >= shard_bytes:
                open_shard.close()
                shards.append(folder / f"{manifest.stem}-{len(shards):06}.tar")
                add = open_shard.enter_context(shard_writer(shards[-1]))
            size = add(row, audio)
            count += 1
    if not shards:
        raise InputError(f"{manifest} has no row to pack.\n  {describe_problem(left_out[-1])}")
    return shards, count


def _with_audio(manifest: Path, left_out: list[Row]) -> Iterator[tuple[Row, PackedAudio]]:
    with progress(f"Packing {manifest}", estimate_rows(manifest)) as advance:
        for row in read_rows(manifest):
            advance()
            if row.problem:
                left_out.append(row)
                continue
            try:
                yield row, packed_audio(row.clip)
            except AudioError as error:
                left_out.append(row._replace(problem=error.problem, detail=error.detail))
