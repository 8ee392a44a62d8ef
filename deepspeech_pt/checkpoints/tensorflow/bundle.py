"""Reads a TensorFlow tensor bundle: NAME.index, a LevelDB table, and NAME.data-*, the values."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.tensorflow.damage import Damage, reporting_damage, require
from deepspeech_pt.checkpoints.tensorflow.messages import BundleEntry, BundleHeader

_KIND = "part of a TensorFlow checkpoint"
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_DTYPES = {1: "<f4", 3: "<i4", 9: "<i8"}  # by TensorFlow's DataType


def read_bundle(index: Path) -> dict[str, NDArray[Any]]:
    """Every numeric tensor, read-only. All checksums are verified."""
    with reporting_damage(index, _KIND):
        records = dict(_table_records(_existing(index).read_bytes()))
        header = BundleHeader.FromString(records.pop(b""))
        require(header.endianness == 0, "it was written on a big-endian machine")
        entries = {key.decode(): BundleEntry.FromString(value) for key, value in records.items()}
    tensors = {}
    for name, entry in entries.items():
        if entry.dtype in _DTYPES:
            data = index.with_suffix(f".data-{entry.shard_id:05}-of-{header.num_shards:05}")
            tensors[name] = _read_tensor(_existing(data), name, entry)
    return tensors


def _existing(file: Path) -> Path:
    if not file.is_file():
        raise InputError(
            f"{file} is missing. A TensorFlow checkpoint is an .index file and a .data file of "
            "the same name: copy both."
        )
    return file


def _read_tensor(file: Path, name: str, entry: Any) -> NDArray[Any]:
    with file.open("rb") as stream, reporting_damage(file, _KIND):
        require(entry.offset + entry.size <= file.stat().st_size, f"it ends before {name} does")
        stream.seek(entry.offset)
        content = stream.read(entry.size)
        require(_masked_checksum(content) == entry.crc32c, f"the checksum of {name} is wrong")
        shape = [dimension.size for dimension in entry.shape.dim]
        return np.frombuffer(content, _DTYPES[entry.dtype]).reshape(shape)


def _table_records(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    require(len(table) >= _FOOTER_BYTES and table.endswith(_TABLE_MAGIC), "its footer is missing")
    footer = io.BytesIO(table[-_FOOTER_BYTES:])
    _take_block(table, footer)  # the meta-index, which is empty
    for _, location in _block_records(_take_block(table, footer)):
        yield from _block_records(_take_block(table, io.BytesIO(location)))


def _take_block(table: bytes, location: io.BytesIO) -> bytes:
    """A block is followed by a byte that names its compression, then by the checksum of both."""
    start = _varint(location)
    end = start + _varint(location)
    require(end + 5 <= len(table), "a block lies beyond its end")
    checksum = int.from_bytes(table[end + 1 : end + 5], "little")
    require(_masked_checksum(table[start : end + 1]) == checksum, "a checksum is wrong")
    require(table[end] == 0, "it is compressed")
    return table[start:end]


def _block_records(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key shares a prefix with the one before. A list of restart points ends the block."""
    restarts = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restarts + 1)
    stream, key = io.BytesIO(block), b""
    while stream.tell() < end:
        shared, added, value_bytes = _varint(stream), _varint(stream), _varint(stream)
        key = key[:shared] + stream.read(added)
        yield key, stream.read(value_bytes)


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        (byte,) = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise Damage("a number has no end")


def _masked_checksum(content: bytes) -> int:
    checksum: int = google_crc32c.value(content)
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF
