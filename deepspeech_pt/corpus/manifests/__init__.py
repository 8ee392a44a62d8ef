"""Reads every kind of manifest as rows. The kind is told from the content."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES, Clip
from deepspeech_pt.base.atomic import protect
from deepspeech_pt.base.errors import InputError, explain_os_error
from deepspeech_pt.corpus.manifests.arrow import ARROW_SIGNATURES, read_arrow, saved_data_set
from deepspeech_pt.corpus.manifests.copied import COPY_SIGNATURE, read_copy
from deepspeech_pt.corpus.manifests.shards import manifest_of, read_sample_database, read_shard
from deepspeech_pt.corpus.manifests.tables import read_json_lines, read_table
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.unpacked import decompress
from deepspeech_pt.text.files import encoding_of, unicode_encoding

_HEAD_BYTES = 4096
_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".tar", ".tgz", ".parquet", ".arrow", ".sdb"}
_COMPRESSED = re.compile(rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ\0")
_JSON_OBJECT = re.compile(r'^[\s\ufeff\[]*\{\s*["\']', re.MULTILINE)
_SYSTEM_FOLDERS = {"$recycle.bin", "lost+found", "system volume information"}  # at a disk's top
_NUMBER_RANGE = re.compile(r"\{(\d{1,6})\.\.(\d{1,6})\}")


def read_rows(path: Path, *, labelled: bool = False) -> Iterator[Row]:
    """Every data row, in order, with its transcript as typed. Unclear rows come with a problem.

    Unless `labelled`, transcripts may be absent, and `path` may be a folder of audio.
    """
    path = Path(path)
    try:
        rows = _read_folder(path, labelled) if path.is_dir() else _read(path, labelled)
        if (first := next(rows, None)) is None:
            raise InputError(
                f"{path} has no {'audio' if path.is_dir() else 'rows'}. Check the file."
            )
        yield first
        yield from rows
    except OSError as error:
        raise InputError(explain_os_error(error)) from error


def is_manifest(path: Path) -> bool:
    """Tells a manifest from an audio file, without reading all of it."""
    suffix = path.suffix.lower()
    if suffix in AUDIO_SUFFIXES or not path.is_file():
        return False
    if suffix in _SUFFIXES:
        return True
    head = _head(path)
    is_text = re.match(r"[^\0\ufffd]{32}", _as_text(head))
    return bool(is_text or _COMPRESSED.match(head) or _is_tar(head))


def expand_patterns(manifests: Iterable[Path]) -> list[Path]:
    """Spell out `shard-{000..019}.tar` and `shard-*.tar`, which not every shell does, and the
    folders of `save_to_disk`.
    """
    found: list[Path] = []
    for manifest in map(Path, manifests):
        name = str(manifest)
        if os.path.lexists(name):
            found += saved_data_set(manifest) or [manifest]
        elif match := _NUMBER_RANGE.search(name):
            numbers = range(int(match[1]), int(match[2]) + 1)
            names = [name.replace(match[0], f"{n:0{len(match[1])}}") for n in numbers]
            found += map(Path, names or [name])
        else:
            found += map(Path, sorted(glob.glob(name)) or [name])  # noqa: PTH207
    for manifest in found:
        protect(manifest, "a manifest")
    return found


def audio_files(folder: Path) -> list[Path]:
    return files_below(folder, lambda name: os.path.splitext(name)[1] in AUDIO_SUFFIXES)  # noqa: PTH122


def files_below(folder: Path, is_wanted: Callable[[str], bool]) -> list[Path]:
    """In order of path, without hidden ones. `is_wanted` is asked with names in lower case."""

    def refuse(error: OSError) -> None:
        raise InputError(
            f"The folder {error.filename} cannot be read ({error.strerror}), so its files would be "
            f"missed. Make it readable, or move it out of {folder}."
        ) from error

    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if name[0] != "."
            and name.lower() not in _SYSTEM_FOLDERS
            and os.path.realpath(Path(parent, name)) not in visited
        ]
        for link in (Path(parent, name) for name in names if "." not in name):
            try:
                link.stat()
            except OSError as error:  # a link to a folder on a disk that is not there
                refuse(error)
        found += [
            Path(parent, name) for name in names if name[0] != "." and is_wanted(name.lower())
        ]
    return sorted(found)


def estimate_rows(path: Path) -> int | None:
    """For a progress bar. None if it cannot be told quickly."""
    if path.suffix.lower() not in (".csv", ".tsv", ".json", ".jsonl", ".txt") or not path.is_file():
        return None
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))


def _read_folder(folder: Path, labelled: bool) -> Iterator[Row]:
    if labelled:
        raise InputError(
            f"{folder} is a folder. Give a manifest, or make one with `ds-import folder`."
        )
    for number, file in enumerate(audio_files(folder), 1):
        yield Row(folder, number, Clip(str(file.absolute())), None)


def _read(manifest: Path, labelled: bool) -> Iterator[Row]:
    if manifest.exists() and not manifest.is_file():
        raise InputError(f"{manifest} is a pipe or device. Save the manifest as a file.")
    content = decompress(manifest) if _COMPRESSED.match(_head(manifest)) else manifest
    head = _head(content)
    if _is_tar(head) and labelled and (text_of_shard := manifest_of(manifest)):
        rows, shard = _read(text_of_shard, labelled), str(manifest.absolute())
        return (row for row in rows if row.clip.file == shard)
    if _is_tar(head):
        return read_shard(manifest, content, labelled)
    if head.startswith(b"SAMPLEDB"):
        return read_sample_database(manifest, content, labelled)
    if head.startswith(ARROW_SIGNATURES):
        return read_arrow(manifest, content, head, labelled)
    if head.startswith(COPY_SIGNATURE):
        return read_copy(manifest)
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(
            f"{manifest} is a spreadsheet or a zip archive. Save it as CSV (UTF-8), or unpack it."
        )
    text = _as_text(head)
    if not text.strip("\0\ufeff \t\r\n"):
        return iter(())
    if "\0" in text[:32]:
        raise InputError(
            f"{manifest} is not a manifest. Give a CSV, TSV, JSON Lines, tar, Parquet, Arrow or "
            ".sdb file that lists audio with its transcripts."
        )
    reader = read_json_lines if _JSON_OBJECT.search(text) else read_table
    return reader(manifest, content, encoding_of(content), labelled)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _as_text(head: bytes) -> str:
    return head.decode(unicode_encoding(head), "replace")


def _is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ")
