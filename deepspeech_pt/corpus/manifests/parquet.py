"""Parquet, with the audio embedded as Hugging Face stores it, or named by path.

One clip cannot be read from Parquet without its whole row group, and training reads in random
order. So embedded audio is copied once into the cache, each clip after its length.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deepspeech_pt.audio.clip import Clip, Member
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests.cells import RowMaker
from deepspeech_pt.corpus.manifests.columns import note_undecoded, require_columns
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.unpacked import unpacked_copy


def read_parquet(manifest: Path, content: Path, labelled: bool) -> Iterator[Row]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            f"{manifest} is Parquet, which needs pyarrow: pip install 'deepspeech_pt[parquet]'"
        ) from None
    try:
        with pyarrow.parquet.ParquetFile(content, buffer_size=1 << 20, pre_buffer=False) as table:
            yield from _read(manifest, table, labelled)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{manifest} is cut off or damaged ({reason}). Copy it again.") from error


def _read(manifest: Path, table: Any, labelled: bool) -> Iterator[Row]:
    names: list[str] = table.schema_arrow.names
    embedded = _embedded_audio(manifest, table)
    # Embedded audio outranks any column of paths, which are those of the uploader's machine.
    roles = ["wav_filename" if name == embedded else name for name in names]
    roles = [
        role if name == embedded or role != "wav_filename" or not embedded else ""
        for name, role in zip(names, roles, strict=True)
    ]
    columns = require_columns(str(manifest), roles, labelled)
    wanted = [names[column] for column in columns if column is not None]
    leaves = [column.path for column in table.schema]
    if embedded:
        wanted = [name for name in wanted if name != embedded]
        wanted += [f"{embedded}.path"] if f"{embedded}.path" in leaves else []
    make_row = RowMaker(manifest, roles, columns)
    members = _members(manifest, table, embedded) if embedded else iter(())
    records = _values(table, wanted, 1024) if wanted else [{}] * table.metadata.num_rows
    for number, record in enumerate(records, 1):
        cells = [_as_text(record.get(name)) for name in names]
        if member := next(members, None):
            name = cells[columns.audio or 0] or str(number)
            clip = Clip(str(manifest.absolute()), member._replace(name=name))
            text, speaker, own_id = (
                None if column is None else cells[column]
                for column in (columns.transcript, columns.speaker, columns.id)
            )
            yield note_undecoded(Row(manifest, number, clip, text, speaker or None, id=own_id))
        else:
            yield make_row(number, cells)


def _embedded_audio(manifest: Path, table: Any) -> str | None:
    kinds: dict[str, str] = {field.name: str(field.type) for field in table.schema_arrow}
    found = [name for name, kind in kinds.items() if kind.startswith("struct") and "bytes:" in kind]
    if "audio" in found or "binary" in kinds.get("audio", "").partition("<")[0]:
        return "audio"
    if found[1:]:
        raise InputError(
            f"{manifest}: the columns {found[0]!r} and {found[1]!r} could each be the audio. "
            "Rename the right one to 'audio'."
        )
    return found[0] if found else None


def _members(manifest: Path, table: Any, column: str) -> Iterator[Member | None]:
    """Each row's audio in the cached copy. None where the row embeds none."""

    def pieces() -> Iterator[bytes]:
        for record in _values(table, [column], 16):
            value = record[column]
            audio = value.get("bytes") if isinstance(value, dict) else value
            audio = audio if isinstance(audio, bytes) else b""
            yield len(audio).to_bytes(8)
            yield audio

    groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
    chunks = (group.column(n) for group in groups for n in range(group.num_columns))
    leaves = (column, f"{column}.bytes")
    size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in leaves)
    copy = unpacked_copy(manifest, "clips after their lengths", pieces(), size)
    with copy.open("rb") as file:
        while length := file.read(8):
            size = int.from_bytes(length)
            yield Member("", file.tell(), size, str(copy)) if size else None
            file.seek(size, 1)


def _values(table: Any, columns: list[str], batch_size: int) -> Iterator[dict[str, Any]]:
    for batch in table.iter_batches(batch_size, columns=columns, use_threads=False):
        yield from batch.to_pylist()


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        value = value.get("path")
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return "" if value is None else str(value)
