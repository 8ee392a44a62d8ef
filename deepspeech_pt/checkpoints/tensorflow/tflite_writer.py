"""Writes a .tflite for the stt client, with the LSTM unrolled as Coqui's exporter does."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers
from numpy.typing import NDArray
from tflite import ActivationFunctionType, BuiltinOperator, BuiltinOptions, TensorType

from deepspeech_pt.checkpoints.tensorflow.frozen import (
    LAYER_NORM_EPSILON,
    LOWEST_FREQUENCY,
    MEL_CHANNELS,
    METADATA_PREFIX,
    FrontEnd,
    FrozenModel,
    Quantised,
)
from deepspeech_pt.checkpoints.tensorflow.variables import COEFFICIENTS, LSTM, STACKED_FRAMES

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


def write_tflite(frozen: FrozenModel, file: Path, n_steps: int) -> None:
    graph = _Graph(frozen)
    _add_front_end(graph, frozen.front_end)
    windows = graph.input("input_node", 1, n_steps, STACKED_FRAMES, COEFFICIENTS)
    hidden = graph.reshape(windows, n_steps, STACKED_FRAMES * COEFFICIENTS)
    first = frozen.variables["layer_1/weights"]
    if isinstance(first, Quantised) and first.input_scales is not None:
        hidden = graph.apply("MUL", hidden, graph.constant(first.input_scales))
    for layer in ("layer_1", "layer_2", "layer_3"):
        hidden = _hidden_layer(graph, layer, hidden)
    hidden = _hidden_layer(graph, "layer_5", _lstm(graph, hidden))
    scores = graph.linear(hidden, "layer_6/weights", "layer_6/bias")
    graph.outputs.append(graph.apply("SOFTMAX", scores, name="logits", Beta=1.0))
    # Strings come last: the interpreter allocates nothing for operations after the first of them.
    for name, value in sorted(frozen.metadata.items(), key=lambda item: isinstance(item[1], bytes)):
        # The client runs the operation that yields each of these, so a bare constant will not do.
        constant = graph.text(value) if isinstance(value, bytes) else graph.integers([value])
        graph.outputs.append(graph.reshape(constant, 1, name=METADATA_PREFIX + name))
    file.write_bytes(graph.serialised())


@dataclass(frozen=True, eq=False)
class _Tensor:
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
    inputs: Sequence[_Tensor]
    outputs: Sequence[_Tensor]
    options: Mapping[str, object]  # a built-in's are named as in the schema


class _Graph:
    """Each method adds an operation or a constant. Operations run in the order of adding."""

    def __init__(self, frozen: FrozenModel) -> None:
        self.inputs: list[_Tensor] = []
        self.outputs: list[_Tensor] = []
        self._tensors: list[_Tensor] = []
        self._operations: list[_Operation] = []
        self.relu_clip = frozen.relu_clip
        self.variables = {
            name: self.constant(values.steps.T, name, float(values.scale))
            if isinstance(values, Quantised)
            else self.constant(values.T, name)
            for name, values in frozen.variables.items()
        }

    def tensor(
        self,
        shape: tuple[int, ...],
        name: str = "",
        kind: int = TensorType.FLOAT32,
        content: bytes = b"",
        scale: float | None = None,
    ) -> _Tensor:
        index = len(self._tensors)
        self._tensors.append(_Tensor(index, name or f"tensor_{index}", shape, kind, content, scale))
        return self._tensors[-1]

    def constant(self, values: NDArray[Any], name: str = "", scale: float | None = None) -> _Tensor:
        return self.tensor(values.shape, name, _KINDS[values.dtype.name], values.tobytes(), scale)

    def text(self, value: bytes) -> _Tensor:
        """A string tensor is its count, then the offset of each string and of the end."""
        content = struct.pack("<3i", 1, 12, 12 + len(value)) + value
        return self.tensor((1,), kind=TensorType.STRING, content=content)

    def add(
        self, name: str, inputs: Sequence[_Tensor], outputs: Sequence[_Tensor], **options: object
    ) -> None:
        has_int8 = any(tensor.kind == TensorType.INT8 for tensor in inputs)
        version = 3 if has_int8 else 1  # of FULLY_CONNECTED, the one that takes int8 weights
        self._operations.append(_Operation(name, version, inputs, outputs, options))

    def input(self, name: str, *shape: int) -> _Tensor:
        self.inputs.append(self.tensor(shape, name))
        return self.inputs[-1]

    def integers(self, values: int | list[int]) -> _Tensor:
        return self.constant(np.array(values, np.int32))

    def number(self, value: float) -> _Tensor:
        return self.constant(np.array(value, np.float32))

    def apply(
        self,
        operation: str,
        *inputs: _Tensor,
        shape: tuple[int, ...] = (),
        name: str = "",
        **options: object,
    ) -> _Tensor:
        """The result has the first input's type, and by default its shape."""
        result = self.tensor(shape or inputs[0].shape, name, inputs[0].kind)
        self.add(operation, inputs, [result], **options)
        return result

    def reshape(self, source: _Tensor, *shape: int, name: str = "") -> _Tensor:
        return self.apply("RESHAPE", source, self.integers(list(shape)), shape=shape, name=name)

    def linear(self, source: _Tensor, matrix: str, bias: str, rectify: bool = False) -> _Tensor:
        return self.apply(
            "FULLY_CONNECTED",
            source,
            self.variables[matrix],
            self.variables[bias],
            shape=(source.shape[0], *self.variables[bias].shape),
            FusedActivationFunction=(
                ActivationFunctionType.RELU if rectify else ActivationFunctionType.NONE
            ),
        )

    def split(self, source: _Tensor, parts: int, axis: int) -> list[_Tensor]:
        shape = tuple(size // parts if at == axis else size for at, size in enumerate(source.shape))
        results = [self.tensor(shape) for _ in range(parts)]
        self.add("SPLIT", [self.integers(axis), source], results, NumSplits=parts)
        return results

    def join(self, parts: list[_Tensor], axis: int) -> _Tensor:
        shape = tuple(
            size * len(parts) if at == axis else size for at, size in enumerate(parts[0].shape)
        )
        return self.apply("CONCATENATION", *parts, shape=shape, Axis=axis)

    def row_means(self, source: _Tensor) -> _Tensor:
        shape = (source.shape[0], 1)
        return self.apply("MEAN", source, self.integers([1]), shape=shape, KeepDims=True)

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


def _add_front_end(graph: _Graph, front_end: FrontEnd) -> None:
    window = front_end.window_samples
    spectrogram = graph.apply(
        "AudioSpectrogram",
        graph.reshape(graph.input("input_samples", window), window, 1),
        shape=(1, 1, (1 << (window - 1).bit_length()) // 2 + 1),
        window_size=window,
        stride=front_end.step_samples,
        magnitude_squared=True,
    )
    coefficients = graph.apply(
        "Mfcc",
        spectrogram,
        graph.integers(front_end.sample_rate),
        shape=(1, 1, COEFFICIENTS),
        lower_frequency_limit=LOWEST_FREQUENCY,
        upper_frequency_limit=float(front_end.upper_frequency),
        filterbank_channel_count=MEL_CHANNELS,
        dct_coefficient_count=COEFFICIENTS,
    )
    graph.outputs.append(graph.reshape(coefficients, 1, COEFFICIENTS, name="mfccs"))


def _hidden_layer(graph: _Graph, layer: str, source: _Tensor) -> _Tensor:
    rectified = graph.linear(source, f"{layer}/weights", f"{layer}/bias", rectify=True)
    clipped = graph.apply("MINIMUM", rectified, graph.number(graph.relu_clip))
    if f"{layer}/LayerNorm/gamma" not in graph.variables:
        return clipped
    centred = graph.apply("SUB", clipped, graph.row_means(clipped))
    variance = graph.row_means(graph.apply("MUL", centred, centred))
    floored = graph.apply("ADD", variance, graph.number(LAYER_NORM_EPSILON))
    standard = graph.apply("MUL", centred, graph.apply("RSQRT", floored))
    scaled = graph.apply("MUL", standard, graph.variables[f"{layer}/LayerNorm/gamma"])
    return graph.apply("ADD", scaled, graph.variables[f"{layer}/LayerNorm/beta"])


def _lstm(graph: _Graph, source: _Tensor) -> _Tensor:
    n_steps, units = source.shape
    cell, state = (graph.input(f"previous_state_{part}", 1, units) for part in "ch")
    states = []
    for frame in graph.split(source, n_steps, axis=0):
        gates = graph.linear(graph.join([frame, state], axis=1), f"{LSTM}/kernel", f"{LSTM}/bias")
        admit, candidate, keep, emit = graph.split(gates, 4, axis=1)
        kept = graph.apply("MUL", graph.apply("LOGISTIC", keep), cell)
        new = graph.apply("MUL", graph.apply("LOGISTIC", admit), graph.apply("TANH", candidate))
        cell = graph.apply("ADD", kept, new)
        state = graph.apply("MUL", graph.apply("LOGISTIC", emit), graph.apply("TANH", cell))
        states.append(state)
    graph.outputs.append(graph.reshape(cell, 1, units, name="new_state_c"))
    graph.outputs.append(graph.reshape(state, 1, units, name="new_state_h"))
    return graph.join(states, axis=0)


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


def _indices(builder: Any, tensors: Sequence[_Tensor]) -> int:
    return _numbers(builder, [tensor.index for tensor in tensors], "int32")


def _buffer(builder: Any, content: bytes) -> int:
    builder.Prep(_ALIGNMENT, len(content))
    return _table(builder, "Buffer", Data=builder.CreateByteVector(content))


def _tensor(builder: Any, tensor: _Tensor, buffer: int) -> int:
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
