"""Reads a .tflite export. Its operations are never run.

The converter renames and merges tensors, so each weight is found by the operation that uses it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers
from numpy.typing import NDArray
from tflite import BuiltinOperator, TensorType

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.checkpoints.tensorflow.damage import require
from deepspeech_pt.checkpoints.tensorflow.frozen import (
    LOWEST_FREQUENCY,
    MEL_CHANNELS,
    METADATA_PREFIX,
    FrontEnd,
    FrozenModel,
    Quantised,
    one_relu_clip,
)
from deepspeech_pt.checkpoints.tensorflow.variables import LSTM

_DTYPES = {TensorType.FLOAT32: "<f4", TensorType.INT32: "<i4", TensorType.INT8: "i1"}


@dataclass(frozen=True)
class _Tensor:
    name: str
    kind: int
    shape: tuple[int, ...]
    content: NDArray[np.uint8]  # empty unless it is a constant
    scales: tuple[float, ...]

    def values(self) -> NDArray[Any]:
        require(self.kind in _DTYPES and self.content.size, f"{self.name} lacks its values")
        return self.content.view(_DTYPES[self.kind]).reshape(self.shape)


@dataclass(frozen=True)
class _Operation:
    code: int | bytes  # a BuiltinOperator, or a custom operation's name
    inputs: list[_Tensor]
    outputs: list[_Tensor]
    options: bytes  # of a custom operation


def read_tflite(content: bytes) -> FrozenModel:
    operations = _operations(tflite.Model.GetRootAs(content))
    metadata = {
        operation.outputs[0].name.removeprefix(METADATA_PREFIX): _scalar(operation.inputs[0])
        for operation in operations
        if operation.code == BuiltinOperator.RESHAPE
        and operation.outputs[0].name.startswith(METADATA_PREFIX)
    }
    require("version" in metadata, f"it has no {METADATA_PREFIX}version, as those since 0.6 have")
    ceilings = [
        operation.inputs[1].values().ravel()[0]
        for operation in operations
        if operation.code == BuiltinOperator.MINIMUM
    ]
    return FrozenModel(
        _variables(operations), one_relu_clip(ceilings), _front_end(operations), metadata
    )


def _operations(model: Any) -> list[_Operation]:
    graph = model.Subgraphs(0)
    tensors = [_tensor(model, graph.Tensors(index)) for index in range(graph.TensorsLength())]
    operations = []
    for index in range(graph.OperatorsLength()):
        operator = graph.Operators(index)
        code = model.OperatorCodes(operator.OpcodeIndex())
        operations.append(
            _Operation(
                code.CustomCode() or code.BuiltinCode(),
                [tensors[number] for number in _vector(operator.InputsAsNumpy()) if number >= 0],
                [tensors[number] for number in _vector(operator.OutputsAsNumpy())],
                _vector(operator.CustomOptionsAsNumpy()).tobytes(),
            )
        )
    return operations


def _tensor(model: Any, tensor: Any) -> _Tensor:
    quantisation = tensor.Quantization()
    require(tensor.Buffer() < model.BuffersLength(), "a tensor has no buffer")
    is_symmetric = not (quantisation and _vector(quantisation.ZeroPointAsNumpy()).any())
    require(is_symmetric, "its quantisation is not DeepSpeech's")
    return _Tensor(
        tensor.Name().decode(),
        tensor.Type(),
        tuple(_vector(tensor.ShapeAsNumpy()).tolist()),
        _vector(model.Buffers(tensor.Buffer()).DataAsNumpy()),
        tuple(_vector(quantisation.ScaleAsNumpy()).tolist()) if quantisation else (),
    )


def _vector(field: NDArray[Any] | int) -> NDArray[Any]:
    """The library gives 0 for a vector that is absent."""
    return np.empty(0, np.uint8) if isinstance(field, int) else field


def _variables(operations: list[_Operation]) -> dict[str, Floats | Quantised]:
    """A layer is a matrix product and what follows it. The LSTM is one layer for each step."""
    starts = [
        index
        for index, operation in enumerate(operations)
        if operation.code == BuiltinOperator.FULLY_CONNECTED
    ]
    require(len(starts) >= 6, "it has too few layers")
    layers = [operations[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
    names = ["layer_1", "layer_2", "layer_3", "layer_5", "layer_6"]
    variables = {}
    for name, (product, *rest) in zip(names, layers[:3] + layers[-2:], strict=True):
        _, matrix, bias = product.inputs
        variables[f"{name}/weights"] = _matrix(matrix)
        variables[f"{name}/bias"] = bias.values()
        for part, values in _layer_norm(rest, bias.shape).items():
            variables[f"{name}/LayerNorm/{part}"] = values
    (_, kernel, bias), *later_steps = (layer[0].inputs for layer in layers[3:-2])
    for _, *parameters in later_steps:
        for first, later in zip((kernel, bias), parameters, strict=True):
            is_same = later is first or np.array_equal(later.content, first.content)
            require(is_same, "the steps of its LSTM have different weights")
    return variables | {f"{LSTM}/kernel": _matrix(kernel), f"{LSTM}/bias": bias.values()}


def _layer_norm(operations: list[_Operation], shape: tuple[int, ...]) -> dict[str, Floats]:
    """Gamma is the constant vector that multiplies, and beta the one that shifts."""
    parts = {BuiltinOperator.MUL: "gamma", BuiltinOperator.ADD: "beta", BuiltinOperator.SUB: "beta"}
    found = {
        parts[operation.code]: tensor.values()
        for operation in operations
        for tensor in operation.inputs
        if operation.code in parts and tensor.content.size and tensor.shape == shape
    }
    normalises = any(operation.code == BuiltinOperator.RSQRT for operation in operations)
    require(len(found) == 2 * normalises, "a layer norm is incomplete")
    return found


def _matrix(tensor: _Tensor) -> Floats | Quantised:
    """Stored as [outputs, inputs], the transpose of TensorFlow's variable."""
    if tensor.kind != TensorType.INT8:
        return tensor.values().T
    require(len(tensor.scales) == 1, f"{tensor.name} does not have one scale")
    return Quantised(tensor.values().T, np.float32(tensor.scales[0]))


def _scalar(tensor: _Tensor) -> int | bytes:
    if tensor.kind != TensorType.STRING:
        return int(tensor.values().ravel()[0])
    count, start, end = tensor.content[:12].view("<i4")
    require(count == 1 and start == 12 and end == tensor.content.size, f"{tensor.name} is broken")
    return tensor.content[start:end].tobytes()


def _front_end(operations: list[_Operation]) -> FrontEnd:
    by_code = {operation.code: operation for operation in operations}
    spectrogram, mfcc = (
        flexbuffers.GetRoot(by_code[name].options).AsMap for name in (b"AudioSpectrogram", b"Mfcc")
    )
    require(
        mfcc["filterbank_channel_count"].AsInt == MEL_CHANNELS
        and mfcc["lower_frequency_limit"].AsFloat == LOWEST_FREQUENCY,
        "its mel filters are not DeepSpeech's",
    )
    return FrontEnd(
        int(_scalar(by_code[b"Mfcc"].inputs[1])),
        spectrogram["window_size"].AsInt,
        spectrogram["stride"].AsInt,
        mfcc["upper_frequency_limit"].AsFloat,
    )
