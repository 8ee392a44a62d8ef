"""Parquet and Arrow files, with the audio embedded as Hugging Face stores it, or named by path.

One clip cannot be read from Parquet without its whole row group, and training reads in random
order. So embedded audio is copied once into the cache, each clip after its length.
"""

import json
from collections.abc import Iterator
from contextlib import closing
from itertools import repeat
from pathlib import Path
from typing import Any

from deepspeech_pt.audio.clip import Clip, Member
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests.records import Content, Record, RecordReader
from deepspeech_pt.corpus.row import Row, bad_row
from deepspeech_pt.corpus.unpacked import unpacked_copy

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
ARROW_SIGNATURES = _PARQUET, _ARROW_FILE, _ARROW_STREAM

_CLIPS_AT_ONCE, _ROWS_AT_ONCE = 4, 1024


def saved_data_set(folder: Path) -> list[Path] | None:
    """The Arrow files of a folder that `save_to_disk` has written."""
    try:
        if (splits := folder / "dataset_dict.json").is_file():
            first = folder / json.loads(splits.read_bytes())["splits"][0]
            raise InputError(f"{folder} holds several splits. Give one, such as {first}.")
        if not (folder / "dataset_info.json").is_file() or not (folder / "state.json").is_file():
            return None
        listed = json.loads((folder / "state.json").read_bytes())["_data_files"]
        return [folder / each["filename"] for each in listed] or None
    except (json.JSONDecodeError, UnicodeError, LookupError, TypeError) as error:
        raise InputError(f"{folder} does not list its files properly. Save it again.") from error


def read_arrow(manifest: Path, content: Path, head: bytes, labelled: bool) -> Iterator[Row]:
    try:
        import pyarrow
    except ImportError:
        raise InputError(
            f"{manifest} is Parquet or Arrow, which need pyarrow: "
            "pip install 'deepspeech_pt[parquet]'"
        ) from None
    try:
        table = _Parquet(content) if head.startswith(_PARQUET) else _Arrow(content, head)
        with closing(table):
            yield from _read(manifest, table, labelled)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{manifest} is cut off or damaged ({reason}). Copy it again.") from error


class _Parquet:
    def __init__(self, path: Path) -> None:
        from pyarrow.parquet import ParquetFile

        self._file = ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        self.schema, self.close = self._file.schema_arrow, self._file.close

    def records(self, columns: list[str], at_once: int) -> Iterator[Record]:
        """A column may be a field, such as audio.path."""
        if not columns:
            yield from repeat({}, self._file.metadata.num_rows)
            return
        for batch in self._file.iter_batches(at_once, columns=columns, use_threads=False):
            yield from batch.to_pylist()


class _Arrow:
    def __init__(self, path: Path, head: bytes) -> None:
        from pyarrow import ipc

        self._path, self._is_stream = str(path), head.startswith(_ARROW_STREAM)
        self._open = ipc.open_stream if self._is_stream else ipc.open_file
        with path.open("rb") as file:
            self.schema = self._open(file).schema

    def close(self) -> None:
        pass

    def records(self, columns: list[str], at_once: int) -> Iterator[Record]:
        import pyarrow

        # Text is picked out of a map. Audio is read, as its mapped pages would count as memory.
        opened = pyarrow.OSFile if at_once == _CLIPS_AT_ONCE else pyarrow.memory_map
        with opened(self._path) as file:
            reader = self._open(file)
            if not self._is_stream:
                reader = map(reader.get_batch, range(reader.num_record_batches))
            for batch in reader:
                batch.validate(full=True)
                for start in range(0, len(batch), at_once):
                    part = batch.slice(start, at_once)
                    values = dict(self._column(part, name) for name in columns)
                    yield from ({k: v[n] for k, v in values.items()} for n in range(len(part)))

    def _column(self, batch: Any, name: str) -> tuple[str, list[Any]]:
        if name in self.schema.names:
            return name, batch[name].to_pylist()
        name, _, field = name.rpartition(".")
        return name, batch[name].field(field).to_pylist()


def _read(manifest: Path, table: _Parquet | _Arrow, labelled: bool) -> Iterator[Row]:
    if len(set(table.schema.names)) < len(table.schema):
        raise InputError(f"{manifest}: two columns have one name. Rename or remove one.")
    contents = {field.name: _content_of(field.type) for field in table.schema}
    reader = RecordReader(manifest, str(manifest), contents, labelled)
    wanted = [name for name in reader.wanted if name != reader.embedded]
    if (name := reader.embedded) and "path" in _fields_of(table.schema.field(name).type):
        wanted.append(f"{name}.path")
    clips = _copied_clips(manifest, table, reader, name) if name else repeat(None)
    records = zip(table.records(wanted, _ROWS_AT_ONCE), clips, strict=False)
    for number, (record, clip) in enumerate(records, 1):
        if isinstance(clip, str):
            yield bad_row(manifest, number, clip, "unreadable")
        else:
            yield reader.row(number, record, clip)


def _fields_of(kind: Any) -> list[str]:
    return [field.name for field in kind] if str(kind).startswith("struct") else []


def _content_of(kind: Any) -> Content:
    if {"bytes", "array"} & set(_fields_of(kind)):
        return "audio"
    return (
        "raw" if any(word in str(kind).partition("<")[0] for word in ("binary", "list")) else None
    )


def _copied_clips(
    manifest: Path, table: _Parquet | _Arrow, reader: RecordReader, column: str
) -> Iterator[Clip | str | None]:
    """For each row: its audio in the cached copy, what is wrong with that, or None if it has none.

    In the copy, a negative length is that of such a complaint.
    """

    def pieces() -> Iterator[bytes]:
        for record in table.records([column, *filter(None, [reader.rate])], _CLIPS_AT_ONCE):
            try:
                sign, content = 1, reader.audio_of(record) or b""
            except (ValueError, TypeError) as error:
                sign, content = -1, str(error).encode(errors="replace")
            yield (sign * len(content)).to_bytes(8, signed=True)
            yield content

    copy = unpacked_copy(manifest, "clips after their lengths", pieces())
    with copy.open("rb") as file:
        while length := file.read(8):
            if (size := int.from_bytes(length, signed=True)) < 0:
                yield file.read(-size).decode()
                continue
            member = Member("", file.tell(), size, str(copy))
            yield Clip(str(manifest.absolute()), member) if size else None
            file.seek(size, 1)
