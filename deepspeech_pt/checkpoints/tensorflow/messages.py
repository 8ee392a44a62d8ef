"""The protobuf messages of TensorFlow that tensorboard does not ship, with the fields we use."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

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


def _declare() -> descriptor_pool.DescriptorPool:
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
    return pool


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


_POOL = _declare()
BundleHeader = _message("BundleHeader")
BundleEntry = _message("BundleEntry")
RegionDirectory = _message("RegionDirectory")
