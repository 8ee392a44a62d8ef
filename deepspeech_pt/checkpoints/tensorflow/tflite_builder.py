"""Collects tensors and operations, and serialises them as a TensorFlow Lite flatbuffer."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers
from numpy.typing import NDArray
from tflite import BuiltinOperator, BuiltinOptions, TensorType

_SCHEMA_VERSION = 3
_ALIGNMENT = 64
_KINDS = {"float32": TensorType.FLOAT32, "int32": TensorType.INT32, "int8": TensorType.INT8}
_OPTION_TABLES = {
    "ADD": "AddOptions",
    "CONCATENATION": "ConcatenationOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "MEAN": "ReducerOptions",
    "MUL": "MulOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPLIT": "SplitOptions",
    "SUB": "SubOptions",
}


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    shape: tuple[int, ...]
    kind: int
    content: bytes
    scale: float | None


@dataclass(frozen=True)
class _Operation:
    name: str  # a BuiltinOperator's, or a custom operation's
    version: int
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    options: Mapping[str, object]  # a built-in's are named as in the schema


class LiteGraph:
    """Operations run in the order of adding."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self._tensors: list[Tensor] = []
        self._operations: list[_Operation] = []

    def tensor(
        self,
        shape: tuple[int, ...],
        name: str = "",
        kind: int = TensorType.FLOAT32,
        content: bytes = b"",
        scale: float | None = None,
    ) -> Tensor:
        index = len(self._tensors)
        self._tensors.append(Tensor(index, name or f"tensor_{index}", shape, kind, content, scale))
        return self._tensors[-1]

    def constant(self, values: NDArray[Any], name: str = "", scale: float | None = None) -> Tensor:
        return self.tensor(values.shape, name, _KINDS[values.dtype.name], values.tobytes(), scale)

    def text(self, value: bytes) -> Tensor:
        """A string tensor is its count, then the offset of each string and of the end."""
        content = struct.pack("<3i", 1, 12, 12 + len(value)) + value
        return self.tensor((1,), kind=TensorType.STRING, content=content)

    def add(
        self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **options: object
    ) -> None:
        has_int8 = any(tensor.kind == TensorType.INT8 for tensor in inputs)
        version = 3 if has_int8 else 1  # of FULLY_CONNECTED, the one that takes int8 weights
        self._operations.append(_Operation(name, version, inputs, outputs, options))

    def serialised(self) -> bytes:
        builder = flatbuffers.Builder(sum(len(tensor.content) + 512 for tensor in self._tensors))
        # A flatbuffer is built from its end. With weights there, no cut-off file can be read.
        constants = [tensor for tensor in self._tensors if tensor.content]
        constants.sort(key=lambda tensor: -len(tensor.content))
        buffers = [_buffer(builder, tensor.content) for tensor in constants]
        buffer_of = {tensor: number for number, tensor in enumerate(constants, 1)}  # 0 is empty
        codes = sorted({(operation.name, operation.version) for operation in self._operations})
        tensors = [_tensor(builder, tensor, buffer_of.get(tensor, 0)) for tensor in self._tensors]
        operators = [
            _operator(builder, operation, codes.index((operation.name, operation.version)))
            for operation in self._operations
        ]
        graph = _table(
            builder,
            "SubGraph",
            Tensors=_tables(builder, tensors),
            Inputs=_indices(builder, self.inputs),
            Outputs=_indices(builder, self.outputs),
            Operators=_tables(builder, operators),
        )
        model = _table(
            builder,
            "Model",
            Version=_SCHEMA_VERSION,
            OperatorCodes=_tables(builder, [_operator_code(builder, *code) for code in codes]),
            Subgraphs=_tables(builder, [graph]),
            Description=builder.CreateString("deepspeech_pt"),
            Buffers=_tables(builder, [_table(builder, "Buffer"), *buffers]),
        )
        builder.Finish(model, b"TFL3")
        return bytes(builder.Output())


def _table(builder: Any, table: str, **fields: object) -> int:
    getattr(tflite, f"{table}Start")(builder)
    for field, value in fields.items():
        getattr(tflite, f"{table}Add{field}")(builder, value)
    return int(getattr(tflite, f"{table}End")(builder))


def _tables(builder: Any, offsets: list[int]) -> int:
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return int(builder.EndVector())


def _numbers(builder: Any, values: Sequence[float], dtype: str) -> int:
    return int(builder.CreateNumpyVector(np.array(values, dtype)))


def _indices(builder: Any, tensors: Sequence[Tensor]) -> int:
    return _numbers(builder, [tensor.index for tensor in tensors], "int32")


def _buffer(builder: Any, content: bytes) -> int:
    builder.Prep(_ALIGNMENT, len(content))
    return _table(builder, "Buffer", Data=builder.CreateByteVector(content))


def _tensor(builder: Any, tensor: Tensor, buffer: int) -> int:
    fields = {
        "Shape": _numbers(builder, tensor.shape, "int32"),
        "Type": tensor.kind,
        "Buffer": buffer,
        "Name": builder.CreateString(tensor.name),
    }
    if tensor.scale is not None:
        fields["Quantization"] = _table(
            builder,
            "QuantizationParameters",
            Scale=_numbers(builder, [tensor.scale], "float32"),
            ZeroPoint=_numbers(builder, [0], "int64"),
        )
    return _table(builder, "Tensor", **fields)


def _operator(builder: Any, operation: _Operation, code: int) -> int:
    fields = {
        "OpcodeIndex": code,
        "Inputs": _indices(builder, operation.inputs),
        "Outputs": _indices(builder, operation.outputs),
    }
    if table := _OPTION_TABLES.get(operation.name):
        fields["BuiltinOptionsType"] = getattr(BuiltinOptions, table)
        fields["BuiltinOptions"] = _table(builder, table, **operation.options)
    elif operation.options:
        fields["CustomOptions"] = builder.CreateByteVector(flexbuffers.Dumps(operation.options))
    return _table(builder, "Operator", **fields)


def _operator_code(builder: Any, name: str, version: int) -> int:
    code = getattr(BuiltinOperator, name, BuiltinOperator.CUSTOM)
    custom = {"CustomCode": builder.CreateString(name)} if code == BuiltinOperator.CUSTOM else {}
    fields = {"DeprecatedBuiltinCode": code, "BuiltinCode": code, "Version": version}
    return _table(builder, "OperatorCode", **fields, **custom)
