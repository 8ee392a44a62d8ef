"""Reads the weights and settings of a .pb, .pbmm or .tflite model, told apart by content."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import tflite
from flatbuffers import flexbuffers
from numpy.typing import NDArray
from tensorboard.compat.proto import graph_pb2, types_pb2
from tflite import BuiltinOperator, TensorType

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.exported import ScorerRecord
from deepspeech_pt.checkpoints.tensorflow.containers import (
    GRAPH_REGION,
    is_memmapped,
    read_regions,
    reporting_damage,
    require,
)
from deepspeech_pt.checkpoints.tensorflow.frozen import (
    LOWEST_FREQUENCY,
    MEL_CHANNELS,
    METADATA_PREFIX,
    FrontEnd,
    FrozenModel,
    Quantised,
    one_relu_clip,
    scorer_record,
    thaw,
)
from deepspeech_pt.checkpoints.tensorflow.variables import (
    LSTM,
    is_variable,
)
from deepspeech_pt.config.model import StoredModel

Regions = Mapping[str, memoryview]

_MOST_REPEATS = 1 << 24
_DTYPES = {TensorType.FLOAT32: "<f4", TensorType.INT32: "<i4", TensorType.INT8: "i1"}
_ARCHIVE = "an archive. Unpack it, and give the folder or the model inside"
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the model with git lfs pull",
    b"mmap lm ": "a language model. Give it as the scorer, beside an acoustic model",
    b"\x1f\x8b\x08": _ARCHIVE,
    b"\xfd7zXZ": _ARCHIVE,
    b"PK\x03\x04": _ARCHIVE,
}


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
    operator: Any  # the flatbuffer's table


def read_legacy_export(file: Path) -> StoredModel:
    content = file.read_bytes()
    for signature, what in _OTHER_FILES.items():
        if content.startswith(signature) and not is_memmapped(content):  # that starts with weights
            raise InputError(f"{file} is {what}.")
    with reporting_damage(file, "a DeepSpeech or Coqui STT model"):
        frozen = _read_frozen(content)
        del content
        return thaw(frozen, file)


def read_legacy_scorer_record(file: Path) -> ScorerRecord | None:
    with reporting_damage(file, "a DeepSpeech or Coqui STT model"):
        return scorer_record(_read_frozen(file.read_bytes()))


def is_tflite(content: bytes) -> bool:
    return content[4:8] == b"TFL3"


def _read_frozen(content: bytes) -> FrozenModel:
    require(content, "it is empty")
    if is_tflite(content):
        return read_tflite(content)
    return read_pbmm(content) if is_memmapped(content) else read_pb(content)


def read_pb(content: bytes) -> FrozenModel:
    return _read_graph(content, {})


def read_pbmm(content: bytes) -> FrozenModel:
    regions = read_regions(content)
    return _read_graph(bytes(regions[GRAPH_REGION]), regions)


def _read_graph(content: bytes, regions: Regions) -> FrozenModel:
    nodes = {node.name: node for node in graph_pb2.GraphDef.FromString(content).node}
    metadata = {
        name.removeprefix(METADATA_PREFIX): _graph_scalar(node)
        for name, node in nodes.items()
        if name.startswith(METADATA_PREFIX)
    }
    require("version" in metadata, f"it has no {METADATA_PREFIX}version, as those since 0.6 have")
    ceilings = [
        node_floats(nodes[node.input[1]], regions).ravel()[0]
        for node in nodes.values()
        if node.op == "Minimum"
    ]
    variables = {
        name: node_floats(node, regions) for name, node in nodes.items() if is_variable(name)
    }
    return FrozenModel(variables, one_relu_clip(ceilings), _graph_front_end(nodes), metadata)


def _graph_front_end(nodes: Mapping[str, Any]) -> FrontEnd:
    by_operation = {node.op: node for node in nodes.values()}
    spectrogram, mfcc = by_operation["AudioSpectrogram"], by_operation["Mfcc"]
    require(
        mfcc.attr["filterbank_channel_count"].i == MEL_CHANNELS
        and mfcc.attr["lower_frequency_limit"].f == LOWEST_FREQUENCY,
        "its mel filters are not DeepSpeech's",
    )
    return FrontEnd(
        int(_graph_scalar(nodes[mfcc.input[1]])),
        spectrogram.attr["window_size"].i,
        spectrogram.attr["stride"].i,
        mfcc.attr["upper_frequency_limit"].f,
    )


def _graph_scalar(node: Any) -> int | bytes:
    tensor = node.attr["value"].tensor
    if tensor.dtype == types_pb2.DT_STRING:
        return bytes(tensor.string_val[0])
    return int(
        tensor.int_val[0] if tensor.int_val else np.frombuffer(tensor.tensor_content, "<i4")[0]
    )


def node_floats(node: Any, regions: Regions) -> Floats:
    if node.op == "ImmutableConst":
        dtype, shape = node.attr["dtype"].type, node.attr["shape"].shape
        content = regions[node.attr["memory_region_name"].s.decode()]
    else:
        tensor = node.attr["value"].tensor
        dtype, shape, content = tensor.dtype, tensor.tensor_shape, tensor.tensor_content
    require(dtype == types_pb2.DT_FLOAT, f"{node.name} is not float32")
    sizes = [dimension.size for dimension in shape.dim]
    count = math.prod(sizes)
    if content:
        return np.frombuffer(content, "<f4", count).reshape(sizes)
    # One listed value stands for a tensor that is full of it.
    listed = np.array(node.attr["value"].tensor.float_val, np.float32)
    is_whole = len(listed) == count or (len(listed) == 1 and count <= _MOST_REPEATS)
    require(is_whole, f"{node.name} lacks its values")
    return np.broadcast_to(listed, count).reshape(sizes)


def read_tflite(content: bytes) -> FrozenModel:
    """The converter renames and merges tensors: each is found by the operation that uses it."""
    operations = lite_operations(content)
    metadata = {
        operation.outputs[0].name.removeprefix(METADATA_PREFIX): _lite_scalar(operation.inputs[0])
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
        _variables(operations), one_relu_clip(ceilings), _lite_front_end(operations), metadata
    )


def lite_operations(content: bytes) -> list[_Operation]:
    model = tflite.Model.GetRootAs(content)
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
                operator,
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
    scaling, first = operations[starts[0] - 1], variables["layer_1/weights"]
    if scaling.code == BuiltinOperator.MUL and scaling.outputs[0] is layers[0][0].inputs[0]:
        require(isinstance(first, Quantised), "it scales its features")
        scales = scaling.inputs[1].values()
        variables["layer_1/weights"] = replace(cast(Quantised, first), input_scales=scales)
    (_, kernel, bias), *later_steps = (layer[0].inputs for layer in layers[3:-2])
    for _, *parameters in later_steps:
        for shared, later in zip((kernel, bias), parameters, strict=True):
            is_same = later is shared or np.array_equal(later.content, shared.content)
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


def _lite_scalar(tensor: _Tensor) -> int | bytes:
    if tensor.kind != TensorType.STRING:
        return int(tensor.values().ravel()[0])
    count, start, end = tensor.content[:12].view("<i4")
    require(count == 1 and start == 12 and end == tensor.content.size, f"{tensor.name} is broken")
    return tensor.content[start:end].tobytes()


def _lite_front_end(operations: list[_Operation]) -> FrontEnd:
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
        int(_lite_scalar(by_code[b"Mfcc"].inputs[1])),
        spectrogram["window_size"].AsInt,
        spectrogram["stride"].AsInt,
        mfcc["upper_frequency_limit"].AsFloat,
    )
