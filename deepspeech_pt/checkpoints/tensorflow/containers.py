"""TensorFlow's two containers, and how damage to any of its files is reported.

A checkpoint is a tensor bundle: NAME.index, a LevelDB table, and NAME.data-*, the values.
A .pbmm is aligned regions, their directory, and the directory's offset.
"""

import io
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from deepspeech_pt.base.errors import InputError

_KIND = "part of a TensorFlow checkpoint"
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_DTYPES = {1: "<f4", 3: "<i4", 9: "<i8"}  # by TensorFlow's DataType
REGION_PREFIX = "memmapped_package://"
GRAPH_REGION = f"{REGION_PREFIX}."
_ALIGNMENT = 64


# The protobuf messages that tensorboard does not ship, with the fields that we use.
# Field name: (number, type). A type in a list is repeated; a capitalised one is a message.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Dimension": {"size": (1, "int64")},
    "Shape": {"dim": (2, ["Dimension"])},
    "BundleHeader": {"num_shards": (1, "int32"), "endianness": (2, "int32")},
    "BundleEntry": {
        "dtype": (1, "int32"),
        "shape": (2, "Shape"),
        "shard_id": (3, "int32"),
        "offset": (4, "uint64"),
        "size": (5, "uint64"),
        "crc32c": (6, "fixed32"),
    },
    "Region": {"offset": (1, "uint64"), "name": (2, "string"), "length": (3, "uint64")},
    "RegionDirectory": {"regions": (1, ["Region"])},
}


def _declare(*names: str) -> list[Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="legacy.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            label = kinds.LABEL_REPEATED if isinstance(kind, list) else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            type_name = kind[0] if isinstance(kind, list) else kind
            if type_name in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


BundleHeader, BundleEntry, RegionDirectory = _declare(
    "BundleHeader", "BundleEntry", "RegionDirectory"
)


class Damage(ValueError):
    """What is wrong with a file's content, as a clause."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Damage(otherwise)


@contextmanager
def reporting_damage(file: Path, kind: str) -> Iterator[None]:
    """The flatbuffers library checks nothing, so stray offsets surface as all sorts of errors."""
    try:
        yield
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        DecodeError,
        LookupError,
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        is_explained = isinstance(error, Damage | InputError)
        reason = str(error).rstrip(".") if is_explained else "its structure is broken"
        raise InputError(
            f"{file} is cut off, damaged or not {kind} ({reason}). Copy or download it again."
        ) from error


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


def write_regions(stream: BinaryIO, regions: Mapping[str, bytes]) -> None:
    directory = RegionDirectory()
    for name, content in regions.items():
        stream.write(bytes(-stream.tell() % _ALIGNMENT))
        directory.regions.add(offset=stream.tell(), name=name, length=len(content))
        stream.write(content)
    offset = stream.tell()
    stream.write(directory.SerializeToString() + offset.to_bytes(8, "little"))


def is_memmapped(content: bytes) -> bool:
    offset = int.from_bytes(content[-8:], "little")
    return 0 < offset < len(content) and content.find(GRAPH_REGION.encode(), offset) >= 0


def read_regions(content: bytes) -> dict[str, memoryview]:
    require(is_memmapped(content), "its directory is missing")
    offset = int.from_bytes(content[-8:], "little")
    regions = RegionDirectory.FromString(content[offset:-8]).regions
    limits = [region.offset for region in regions[1:]] + [offset]
    found = {}
    for region, limit in zip(regions, limits, strict=True):
        # Early versions of TensorFlow's converter recorded no lengths.
        end = region.offset + region.length if region.length else limit
        require(region.offset < end <= limit, "its regions overlap")
        is_aligned = region.offset % 16 == 0 or region.name == GRAPH_REGION
        require(is_aligned, "a region is out of place")
        found[region.name] = memoryview(content)[region.offset : end]
    return found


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
