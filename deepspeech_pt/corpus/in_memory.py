"""Copies a DataFrame or a data set into the cache, after which it is a manifest like any other.

Every rank and loader process can then read it in any order, and a stream is fetched once. Embedded
audio is kept in packs that are named by their content, so the same or a grown set writes only
what is new. No library is imported: its objects are known by what they can do.
"""

import errno
import hashlib
import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from deepspeech_pt.audio.arrays import is_wrapped
from deepspeech_pt.audio.clip import Clip, Member
from deepspeech_pt.base.atomic import move, scratch_beside
from deepspeech_pt.base.cache import remove_unused, writing_cached
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.corpus.manifests.columns import find_columns, wanted_columns
from deepspeech_pt.corpus.manifests.copied import COPY_SIGNATURE, line_of
from deepspeech_pt.corpus.manifests.records import Content, Record, RecordReader, as_text
from deepspeech_pt.corpus.row import COPY_SUFFIX, Row, bad_row
from deepspeech_pt.corpus.unpacked import copies_folder, place_for

Needs = Literal["audio and text", "audio", "text"]

_PACK_BYTES, _PACK_ROWS = 16 << 20, 10_000


def is_data_set(value: object) -> bool:
    """A table or a data set. A list or a generator may as well be of paths."""
    if isinstance(value, str | bytes | os.PathLike | Mapping):
        return False
    classes = (kind.__name__ for kind in type(value).__mro__)
    is_indexed = hasattr(value, "__getitem__") and not isinstance(value, Iterable)
    return is_indexed or any(name.endswith(("Dataset", "DataFrame")) for name in classes)


def copy_of(data: Any, name: str, needs: Needs = "audio and text") -> Path:
    """A manifest. `name` is what messages call the data."""
    by_position = ".iloc" if hasattr(data, "iloc") else ""
    manifest, folder = Path(f"{name}{by_position}{COPY_SUFFIX}"), copies_folder()
    packer, digest = _Packer(), hashlib.sha256(os.fsencode(manifest))
    try:
        with scratch_beside(folder / manifest) as scratch:
            with (scratch / manifest).open("wb") as file:
                file.write(COPY_SIGNATURE)
                for line in map(line_of, packer.packed(_rows(data, manifest, needs))):
                    file.write(line)
                    digest.update(line)
                file.flush()
                os.fsync(file.fileno())
            if not (copy := place_for(digest.hexdigest(), manifest.name)).is_file():
                copy.parent.mkdir(exist_ok=True)
                move(scratch / manifest, copy)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"{folder} has no room for a copy of {name}. Free some space, or set "
            "DEEPSPEECH_PT_CACHE to a folder on another disk."
        ) from error
    remove_unused(folder)
    if packer.written:
        note(f"{name}: copied {packer.written / 1e6:,.1f} MB of audio to {folder}.")
    return copy


class _Packer:
    def __init__(self) -> None:
        self.written = 0  # bytes
        self._rows: list[Row] = []
        self._pack = io.BytesIO()

    def packed(self, rows: Iterable[tuple[Row, bytes | None]]) -> Iterator[Row]:
        for row, audio in rows:
            if audio and (member := row.clip.member):
                member = member._replace(start=self._pack.tell(), size=self._pack.write(audio))
                row = row._replace(clip=Clip("", member))
            self._rows.append(row)
            if self._pack.tell() >= _PACK_BYTES or len(self._rows) >= _PACK_ROWS:
                yield from self._finish_pack()
        yield from self._finish_pack()

    def _finish_pack(self) -> list[Row]:
        rows, content = self._rows, self._pack.getbuffer()
        self._rows, self._pack = [], io.BytesIO()
        if not content:
            return rows
        if not (pack := place_for(hashlib.sha256(content).hexdigest())).is_file():
            with writing_cached(pack) as file:
                self.written += file.write(content)
        return [
            row._replace(clip=Clip(str(pack), row.clip.member))
            if row.clip.member and not row.clip.file
            else row
            for row in rows
        ]


def _rows(data: Any, manifest: Path, needs: Needs) -> Iterator[tuple[Row, bytes | None]]:
    """Each with its embedded audio. The first item shows whether the columns are right."""

    @lru_cache(64)
    def reader_for(contents: tuple[tuple[str, Content], ...]) -> RecordReader:
        return RecordReader(manifest, "its columns", dict(contents), needs != "audio")

    name, is_understood, index = manifest.stem, False, -1
    with progress(f"Reading {name.removesuffix('.iloc')}", _length(data)) as advance:
        for index, item in enumerate(_items(data, name)):
            audio = None
            try:
                if isinstance(item, Exception):
                    raise InputError(f"getting it raised {item!r:.300}.") from item
                record = _as_record(item)
                if needs == "text":
                    row, is_understood = Row(manifest, index, Clip(""), _text_of(record)), True
                else:
                    reader = reader_for(tuple((k, _content_of(v)) for k, v in record.items()))
                    is_understood = True
                    audio = reader.audio_of(record) or _fetched(data, record, reader.embedded)
                    row = reader.row(index, record, Clip("", Member("", 0, 0)) if audio else None)
            except (ValueError, TypeError, RuntimeError, OSError) as error:
                detail = str(error).removeprefix("its columns: ")
                if not (is_understood or isinstance(item, Exception)):
                    raise InputError(f"{name}[{index}]: {detail}") from error
                row = bad_row(manifest, index, detail, "unreadable")
            yield row, audio
            advance()
    if index < 0:
        raise InputError(f"{name.removesuffix('.iloc')} has no rows. Check the data.")


def _length(data: Any) -> int | None:
    with suppress(TypeError):  # a stream may have the method, and no length
        return len(data) if isinstance(data, Sized) else None
    return None


def _items(data: Any, name: str) -> Iterator[Any]:
    """An item that cannot be got is its exception, where the others still can be."""
    if hasattr(data, "iloc"):
        yield from _table_records(data, name)
    elif not isinstance(data, Iterable) and (length := _length(data)) is not None:
        for index in range(length):
            try:
                yield data[index]
            except Exception as error:
                yield error
    else:
        index = 0
        try:
            for index, item in enumerate(_undecoded(data), 1):  # noqa: B007
                yield item
        except Exception as error:
            raise InputError(f"{name}[{index}]: getting it raised {error!r:.300}.") from error


def _table_records(table: Any, name: str) -> Iterator[Record]:
    if not table.columns.is_unique:
        raise InputError(f"{name.removesuffix('.iloc')}: two columns have one name. Remove one.")
    is_missing, names = sys.modules["pandas"].isna, list(table.columns)
    for values in table.itertuples(index=False, name=None):
        yield {k: None if is_missing(v) is True else v for k, v in zip(names, values, strict=True)}


def _is_hugging_faces(data: object) -> bool:
    return hasattr(data, "cast_column")


def _undecoded(data: Any) -> Any:
    """Hugging Face's audio as it is stored: that is smaller, and needs no decoder of theirs."""
    if not _is_hugging_faces(data) or getattr(data, "format", {}).get("type") == "custom":
        return data  # a transform expects its audio decoded
    for column, feature in (data.features or {}).items():
        if getattr(feature, "decode", False) is True:
            data = data.cast_column(column, replace(feature, decode=False))
    return data.with_format(None)


def _fetched(data: Any, record: Record, column: str | None) -> bytes | None:
    """A streamed folder or archive gives addresses, which `datasets` itself would open."""
    if not (column and _is_hugging_faces(data) and "://" in (address := as_text(record[column]))):
        return None
    from datasets.utils.file_utils import xopen

    with xopen(address, "rb") as file:
        return bytes(file.read())


def _as_record(item: Any) -> Record:
    if isinstance(item, Mapping):
        return {str(key): value for key, value in item.items()}
    if not (isinstance(item, tuple | list) and len(item) >= 2):
        raise InputError(
            f"it is a {type(item).__name__}. Give a dict, or (waveform, sample_rate, transcript)."
        )
    if hasattr(item, "_fields") and find_columns(item._fields).transcript is not None:
        return dict(zip(item._fields, item, strict=True))
    if isinstance(item[1], str):
        return {"audio": item[0], "transcript": item[1]}
    record = {"audio": item[0], "sample_rate": item[1]}
    if item[2:] and isinstance(item[2], Mapping):  # as torchaudio gives Common Voice
        return {**item[2], **record}
    return record | dict(zip(["transcript"], item[2:], strict=False))


def _content_of(value: object) -> Content:
    if is_wrapped(value):
        return "audio"
    is_raw = isinstance(value, bytes | bytearray | list) or hasattr(value, "read")
    return "raw" if is_raw or int(getattr(value, "ndim", 0)) else None


def _text_of(record: Record) -> str:
    names = list(record)
    columns = find_columns(names)._replace(audio=0)
    if columns.transcript is None:
        raise InputError(f"{wanted_columns(names, columns, True, 'column')} Rename the right one.")
    return as_text(record[names[columns.transcript]])
