"""Writes a frozen TensorFlow graph, .pb or .pbmm, for the deepspeech client.

That client is built with only the operations that DeepSpeech's own exports use, so we use no other.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto import graph_pb2, types_pb2

from deepspeech_pt.checkpoints.tensorflow.containers import (
    GRAPH_REGION,
    REGION_PREFIX,
    write_regions,
)
from deepspeech_pt.checkpoints.tensorflow.frozen import (
    LAYER_NORM_EPSILON,
    LOWEST_FREQUENCY,
    MEL_CHANNELS,
    METADATA_PREFIX,
    FrontEnd,
    FrozenModel,
)
from deepspeech_pt.checkpoints.tensorflow.variables import (
    COEFFICIENTS,
    LSTM,
    STACKED_FRAMES,
    transposed,
)

_PRODUCER = 134  # the graph version of TensorFlow 1.15
_SMALLEST_MAPPED = 10_000  # values
_DTYPES = {"float32": types_pb2.DT_FLOAT, "int32": types_pb2.DT_INT32, "int64": types_pb2.DT_INT64}
_FLOAT, _INT = np.dtype("float32"), np.dtype("int32")


def write_pb(frozen: FrozenModel, file: Path, n_steps: int, batch_size: int) -> None:
    graph = _Graph(frozen, is_mapped=False)
    _add_model(graph, n_steps, batch_size)
    file.write_bytes(graph.serialised())


def write_pbmm(frozen: FrozenModel, file: Path, n_steps: int, batch_size: int) -> None:
    graph = _Graph(frozen, is_mapped=True)
    _add_model(graph, n_steps, batch_size)
    with file.open("wb") as stream:
        write_regions(stream, graph.regions | {GRAPH_REGION: graph.serialised()})


class _Graph:
    """Each method adds a node and returns its name."""

    def __init__(self, frozen: FrozenModel, is_mapped: bool) -> None:
        self.frozen = frozen
        self.regions: dict[str, bytes] = {}
        self._is_mapped = is_mapped
        self._message = graph_pb2.GraphDef()
        self._message.versions.producer = _PRODUCER

    def serialised(self) -> bytes:
        return bytes(self._message.SerializeToString(deterministic=True))

    def node(self, operation: str, *inputs: str, name: str = "", **attributes: object) -> str:
        name = name or f"{operation}_{len(self._message.node)}"
        node = self._message.node.add(name=name, op=operation, input=inputs)
        for key, value in attributes.items():
            _set_attribute(node.attr[key], value)
        return name

    def on_floats(self, operation: str, *inputs: str, name: str = "", **attributes: object) -> str:
        return self.node(operation, *inputs, name=name, T=_FLOAT, **attributes)

    def constant(self, value: Any, dtype: np.dtype[Any] = _INT, name: str = "") -> str:
        return self.node("Const", name=name, dtype=dtype, value=np.asarray(value, dtype))

    def text(self, value: bytes, name: str) -> str:
        self.node("Const", name=name)
        attributes = self._message.node[-1].attr
        attributes["dtype"].type = attributes["value"].tensor.dtype = types_pb2.DT_STRING
        attributes["value"].tensor.tensor_shape.dim.add(size=1)
        attributes["value"].tensor.string_val.append(value)
        return name

    def variable(self, name: str) -> str:
        values = self.frozen.variables[name]
        assert isinstance(values, np.ndarray)
        values = transposed(values.T)
        if not self._is_mapped or values.size < _SMALLEST_MAPPED:
            return self.constant(values, _FLOAT, name)
        region = REGION_PREFIX + re.sub(r"\W", "_", name)
        self.regions[region] = values.tobytes()
        return self.node(
            "ImmutableConst", name=name, dtype=_FLOAT, shape=values.shape, memory_region_name=region
        )

    def placeholder(self, name: str, *shape: int, dtype: np.dtype[Any] = _FLOAT) -> str:
        return self.node("Placeholder", name=name, dtype=dtype, shape=shape)

    def reshape(self, source: str, *shape: int, name: str = "") -> str:
        return self.on_floats("Reshape", source, self.constant(shape), name=name)


def _set_attribute(attribute: Any, value: object) -> None:
    if isinstance(value, np.ndarray):
        _set_tensor(attribute.tensor, value)
    elif isinstance(value, np.dtype):
        attribute.type = _DTYPES[value.name]
    elif isinstance(value, tuple):
        _set_shape(attribute.shape, value)
    elif isinstance(value, str):
        attribute.s = value.encode()
    else:
        setattr(attribute, {bool: "b", int: "i", float: "f"}[type(value)], value)


def _set_tensor(tensor: Any, values: NDArray[Any]) -> None:
    tensor.dtype = _DTYPES[values.dtype.name]
    _set_shape(tensor.tensor_shape, values.shape)
    tensor.tensor_content = values.tobytes()


def _set_shape(shape: Any, sizes: tuple[int, ...]) -> None:
    shape.SetInParent()
    for size in sizes:
        shape.dim.add(size=size)


def _add_model(graph: _Graph, n_steps: int, batch_size: int) -> None:
    _add_front_end(graph, graph.frozen.front_end)
    windows = graph.placeholder("input_node", batch_size, n_steps, STACKED_FRAMES, COEFFICIENTS)
    by_time = graph.on_floats("Transpose", windows, graph.constant([1, 0, 2, 3]))
    hidden = graph.reshape(by_time, -1, STACKED_FRAMES * COEFFICIENTS)  # [steps * batch, width]
    for layer in ("layer_1", "layer_2", "layer_3"):
        hidden = _hidden_layer(graph, layer, hidden)
    hidden = _hidden_layer(graph, "layer_5", _lstm(graph, hidden, batch_size))
    classes = graph.frozen.size_of("layer_6/bias")
    scores = _linear(graph, "layer_6", hidden)
    by_clip = graph.reshape(scores, -1, batch_size, classes, name="raw_logits")
    graph.on_floats("Softmax", by_clip, name="logits")
    for name, value in graph.frozen.metadata.items():
        if isinstance(value, bytes):
            graph.text(value, METADATA_PREFIX + name)
        else:
            graph.constant([value], name=METADATA_PREFIX + name)


def _add_front_end(graph: _Graph, front_end: FrontEnd) -> None:
    samples = graph.placeholder("input_samples", front_end.window_samples)
    spectrogram = graph.node(
        "AudioSpectrogram",
        graph.reshape(samples, -1, 1),
        window_size=front_end.window_samples,
        stride=front_end.step_samples,
        magnitude_squared=True,
    )
    coefficients = graph.node(
        "Mfcc",
        spectrogram,
        graph.constant(front_end.sample_rate),
        lower_frequency_limit=LOWEST_FREQUENCY,
        upper_frequency_limit=float(front_end.upper_frequency),
        filterbank_channel_count=MEL_CHANNELS,
        dct_coefficient_count=COEFFICIENTS,
    )
    graph.reshape(coefficients, -1, COEFFICIENTS, name="mfccs")


def _linear(graph: _Graph, layer: str, source: str) -> str:
    product = graph.on_floats("MatMul", source, graph.variable(f"{layer}/weights"))
    return graph.on_floats("BiasAdd", product, graph.variable(f"{layer}/bias"))


def _hidden_layer(graph: _Graph, layer: str, source: str) -> str:
    rectified = graph.on_floats("Relu", _linear(graph, layer, source))
    clipped = graph.on_floats("Minimum", rectified, graph.constant(graph.frozen.relu_clip, _FLOAT))
    if f"{layer}/LayerNorm/gamma" not in graph.frozen.variables:
        return clipped
    mean = graph.on_floats("Mean", clipped, graph.constant([1]), keep_dims=True)
    centred = graph.on_floats("Sub", clipped, mean)
    # The client would optimise a product of equals into Square, which it lacks.
    squares = graph.on_floats("SquaredDifference", clipped, mean)
    variance = graph.on_floats("Mean", squares, graph.constant([1]), keep_dims=True)
    floored = graph.on_floats("AddV2", variance, graph.constant(LAYER_NORM_EPSILON, _FLOAT))
    standard = graph.on_floats("Mul", centred, graph.on_floats("Rsqrt", floored))
    scaled = graph.on_floats("Mul", standard, graph.variable(f"{layer}/LayerNorm/gamma"))
    return graph.on_floats("AddV2", scaled, graph.variable(f"{layer}/LayerNorm/beta"))


def _lstm(graph: _Graph, source: str, batch_size: int) -> str:
    units = graph.frozen.size_of("layer_1/bias")
    lengths = graph.placeholder("input_lengths", batch_size, dtype=_INT)
    before = {part: graph.placeholder(f"previous_state_{part}", batch_size, units) for part in "ch"}
    longest = graph.node("Max", lengths, graph.constant([0]), T=_INT)
    no_peephole = graph.constant(np.zeros(units), _FLOAT)
    block = graph.on_floats(
        "BlockLSTM",
        graph.node("Cast", longest, SrcT=_INT, DstT=np.dtype("int64")),
        graph.reshape(source, -1, batch_size, units),
        before["c"],
        before["h"],
        graph.variable(f"{LSTM}/kernel"),
        *[no_peephole] * 3,
        graph.variable(f"{LSTM}/bias"),
        forget_bias=0.0,
        cell_clip=-1.0,
        use_peephole=False,
    )
    steps = {"c": f"{block}:1", "h": f"{block}:6"}  # [steps, batch, units]
    # With the old state in front, row `length` is the state after a clip's last frame.
    last = graph.node("Pack", lengths, graph.constant(range(batch_size)), T=_INT, N=2, axis=1)
    for part in "ch":
        first = graph.reshape(before[part], 1, batch_size, units)
        states = graph.on_floats("ConcatV2", first, steps[part], graph.constant(0), N=2)
        graph.node(
            "GatherNd", states, last, name=f"new_state_{part}", Tparams=_FLOAT, Tindices=_INT
        )
    return graph.reshape(steps["h"], -1, units)
