"""Runs the graph of a .pb, .pbmm or .tflite that we wrote, in NumPy, so that it can be verified.

Only the operations that our writers use are known. Int8 weights are multiplied out, whereas
TensorFlow Lite also rounds the values that meet them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from tensorboard.compat.proto import graph_pb2, types_pb2

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.checkpoints.tensorflow.containers import (
    GRAPH_REGION,
    is_memmapped,
    read_regions,
    require,
)
from deepspeech_pt.checkpoints.tensorflow.exports import is_tflite, lite_operations, node_floats

Array = NDArray[Any]


@dataclass(frozen=True)
class _Operation:
    kind: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    options: Any


class Interpreter:
    def __init__(self, content: bytes) -> None:
        self._constants: dict[str, Array] = {}
        self._input_shapes: dict[str, tuple[int, ...]] = {}
        read = self._read_tflite if is_tflite(content) else self._read_graph
        self._operations = list(read(content))

    def probabilities(self, samples: Floats, step_samples: int) -> Floats:
        """[frames, classes], with the graph called as the original clients call it."""
        (window,) = self._input_shapes["input_samples"]
        batch, steps, stacked, _ = self._input_shapes["input_node"]
        windows = sliding_window_view(samples, window)[::step_samples]
        features = np.concatenate([self._run(input_samples=each)["mfccs"] for each in windows])
        padding = (stacked // 2, stacked // 2 + -len(features) % steps), (0, 0)
        inputs = sliding_window_view(np.pad(features, padding), stacked, 0).transpose(0, 2, 1)
        cell = hidden = np.zeros(self._input_shapes["previous_state_c"], np.float32)
        parts = []
        for start in range(0, len(features), steps):
            chunk = np.zeros(self._input_shapes["input_node"], np.float32)
            chunk[-1] = inputs[start : start + steps]
            results = self._run(
                input_node=chunk,
                input_lengths=np.full(batch, min(steps, len(features) - start)),
                previous_state_c=cell,
                previous_state_h=hidden,
            )
            cell, hidden = results["new_state_c"], results["new_state_h"]
            parts.append(results["logits"].reshape(steps, batch, -1)[:, -1])
        return np.concatenate(parts)[: len(features)]

    def _run(self, **inputs: Array) -> dict[str, Array]:
        """Every tensor that follows from these inputs. Operations stand in the order they run."""
        values = self._constants | inputs
        for operation in self._operations:
            if all(name in values for name in operation.inputs):
                arguments = (values[name] for name in operation.inputs)
                results = _KERNELS[operation.kind](operation.options, *arguments)
                parts = results if isinstance(results, list) else [results]
                values.update(zip(operation.outputs, parts, strict=False))
        return values

    def _read_graph(self, content: bytes) -> Iterator[_Operation]:
        regions = read_regions(content) if is_memmapped(content) else {}
        graph = graph_pb2.GraphDef.FromString(bytes(regions.get(GRAPH_REGION, content)))
        for node in graph.node:
            if node.op == "Placeholder":
                self._input_shapes[node.name] = tuple(d.size for d in node.attr["shape"].shape.dim)
            elif node.op not in ("Const", "ImmutableConst"):
                outputs = [node.name, *(f"{node.name}:{number}" for number in range(1, 7))]
                options = {key: getattr(v, v.WhichOneof("value")) for key, v in node.attr.items()}
                yield _Operation(node.op, list(node.input), outputs, options)
            elif node.attr["dtype"].type == types_pb2.DT_FLOAT:
                self._constants[node.name] = node_floats(node, regions)
            elif node.attr["dtype"].type == types_pb2.DT_INT32:
                tensor = node.attr["value"].tensor
                shape = [dimension.size for dimension in tensor.tensor_shape.dim]
                self._constants[node.name] = np.ndarray(shape, "<i4", tensor.tensor_content)

    def _read_tflite(self, content: bytes) -> Iterator[_Operation]:
        for operation in lite_operations(content):
            for tensor in operation.inputs:
                if not tensor.content.size:
                    self._input_shapes[tensor.name] = tensor.shape
                elif tensor.kind != tflite.TensorType.STRING and tensor.name not in self._constants:
                    values = tensor.values()
                    scaled = values * np.float32(tensor.scales[0]) if tensor.scales else values
                    self._constants[tensor.name] = scaled
            if isinstance(operation.code, bytes):
                kind, options = operation.code.decode(), flexbuffers.Loads(operation.options)
            else:
                kind, options = tflite.opcode2name(operation.code), _options(operation.operator)
            inputs, outputs = ([t.name for t in ts] for ts in (operation.inputs, operation.outputs))
            yield _Operation(kind, inputs, outputs, options)


def _options(operator: Any) -> Any:
    if (table := operator.BuiltinOptions()) is None:
        return None
    names = {number: name for name, number in vars(tflite.BuiltinOptions).items()}
    options = getattr(tflite, names[operator.BuiltinOptionsType()])()
    options.Init(table.Bytes, table.Pos)
    return options


def _spectrogram(options: Mapping[str, Any], samples: Array) -> Array:
    size = options["window_size"]
    windows = sliding_window_view(samples[:, 0], size)[:: options["stride"]]
    spectrum = np.fft.rfft(windows * np.hanning(size + 1)[:-1], 1 << (size - 1).bit_length())
    return np.asarray(np.abs(spectrum[None]) ** (2 if options["magnitude_squared"] else 1))


def _mfcc(options: Mapping[str, Any], power: Array, rate: Array) -> Array:
    low, high = options["lower_frequency_limit"], options["upper_frequency_limit"]
    channels, bins = options["filterbank_channel_count"], np.arange(power.shape[-1])
    spacing = rate / 2 / bins[-1]  # Hz
    corners = np.linspace(np.log1p(low / 700), np.log1p(high / 700), channels + 2)
    mels = np.log1p(bins * spacing / 700)
    triangles = np.array([np.interp(mels, corners[n : n + 3], [0, 1, 0]) for n in range(channels)])
    used = (bins >= int(1.5 + low / spacing)) & (bins <= int(high / spacing))
    energies = np.log(np.maximum(np.sqrt(power) @ (triangles * used).T, 1e-12))
    angles = np.outer(np.arange(channels) + 0.5, range(options["dct_coefficient_count"]))
    return np.asarray(energies @ np.cos(np.pi / channels * angles) * (2 / channels) ** 0.5, "f4")


def _block_lstm(
    options: Mapping[str, Any],
    length: Array,
    frames: Array,
    cell: Array,
    hidden: Array,
    *rest: Array,
) -> list[Array | None]:
    """Of the seven outputs, only the cells and the hidden states are computed."""
    require(not options["use_peephole"] and options["cell_clip"] <= 0, "its LSTM is another kind")
    kernel, *_, bias = rest
    cells, states = np.zeros((2, len(frames), *cell.shape), np.float32)
    for step in range(length):
        gates = np.hstack([frames[step], hidden]) @ kernel + bias
        admit, candidate, keep, emit = np.split(gates, 4, axis=1)
        kept = _sigmoid(keep + options["forget_bias"]) * cell
        cell = cells[step] = kept + _sigmoid(admit) * np.tanh(candidate)
        hidden = states[step] = _sigmoid(emit) * np.tanh(cell)
    return [None, cells, None, None, None, None, states]


def _fully_connected(options: Any, rows: Array, matrix: Array, bias: Array) -> Array:
    kinds = tflite.ActivationFunctionType
    floor = {kinds.NONE: -np.inf, kinds.RELU: 0}[options.FusedActivationFunction()]
    return np.asarray(np.maximum(rows @ matrix.T + bias, floor))


def _sigmoid(values: Array) -> Array:
    return np.asarray((1 + np.tanh(values / 2)) / 2)


def _softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


# Each takes the options, then the inputs. Names in capitals are TensorFlow Lite's.
_KERNELS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["AddV2", "BiasAdd", "ADD"], lambda _, a, b: a + b),
    **dict.fromkeys(["Sub", "SUB"], lambda _, a, b: a - b),
    **dict.fromkeys(["Mul", "MUL"], lambda _, a, b: a * b),
    **dict.fromkeys(["Minimum", "MINIMUM"], lambda _, a, b: np.minimum(a, b)),
    **dict.fromkeys(["Rsqrt", "RSQRT"], lambda _, a: a**-0.5),
    **dict.fromkeys(["Reshape", "RESHAPE"], lambda _, a, shape: a.reshape(shape)),
    "AudioSpectrogram": _spectrogram,
    "Mfcc": _mfcc,
    "BlockLSTM": _block_lstm,
    "Cast": lambda _, a: a,
    "ConcatV2": lambda _, *parts: np.concatenate(parts[:-1], int(parts[-1])),
    "GatherNd": lambda _, a, places: a[tuple(places.T)],
    "MatMul": lambda _, a, b: a @ b,
    "Max": lambda _, a, axes: a.max(tuple(axes)),
    "Mean": lambda options, a, axes: a.mean(tuple(axes), keepdims=options["keep_dims"]),
    "Pack": lambda options, *parts: np.stack(parts, options["axis"]),
    "Relu": lambda _, a: np.maximum(a, 0),
    "Softmax": lambda _, a: _softmax(a),
    "SquaredDifference": lambda _, a, b: (a - b) ** 2,
    "Transpose": lambda _, a, order: a.transpose(order),
    "CONCATENATION": lambda options, *parts: np.concatenate(parts, options.Axis()),
    "FULLY_CONNECTED": _fully_connected,
    "LOGISTIC": lambda _, a: _sigmoid(a),
    "MEAN": lambda options, a, axes: a.mean(tuple(axes), keepdims=options.KeepDims()),
    "SOFTMAX": lambda options, a: _softmax(options.Beta() * a),
    "SPLIT": lambda options, axis, a: np.split(a, options.NumSplits(), int(axis)),
    "TANH": lambda _, a: np.tanh(a),
}
