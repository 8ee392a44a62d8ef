"""Reads a frozen TensorFlow graph, .pb or .pbmm. Its operations are never run."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorboard.compat.proto import graph_pb2, types_pb2

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.checkpoints.tensorflow.damage import require
from deepspeech_pt.checkpoints.tensorflow.frozen import (
    LOWEST_FREQUENCY,
    MEL_CHANNELS,
    METADATA_PREFIX,
    FrontEnd,
    FrozenModel,
    one_relu_clip,
)
from deepspeech_pt.checkpoints.tensorflow.memmapped import GRAPH_REGION, read_regions
from deepspeech_pt.checkpoints.tensorflow.variables import is_variable

Regions = Mapping[str, memoryview]

_MOST_REPEATS = 1 << 24


def read_pb(content: bytes) -> FrozenModel:
    return _read_graph(content, {})


def read_pbmm(content: bytes) -> FrozenModel:
    regions = read_regions(content)
    return _read_graph(bytes(regions[GRAPH_REGION]), regions)


def _read_graph(content: bytes, regions: Regions) -> FrozenModel:
    nodes = {node.name: node for node in graph_pb2.GraphDef.FromString(content).node}
    metadata = {
        name.removeprefix(METADATA_PREFIX): _scalar(node)
        for name, node in nodes.items()
        if name.startswith(METADATA_PREFIX)
    }
    require("version" in metadata, f"it has no {METADATA_PREFIX}version, as those since 0.6 have")
    ceilings = [
        _floats(nodes[node.input[1]], regions).ravel()[0]
        for node in nodes.values()
        if node.op == "Minimum"
    ]
    variables = {name: _floats(node, regions) for name, node in nodes.items() if is_variable(name)}
    return FrozenModel(variables, one_relu_clip(ceilings), _front_end(nodes), metadata)


def _front_end(nodes: Mapping[str, Any]) -> FrontEnd:
    by_operation = {node.op: node for node in nodes.values()}
    spectrogram, mfcc = by_operation["AudioSpectrogram"], by_operation["Mfcc"]
    require(
        mfcc.attr["filterbank_channel_count"].i == MEL_CHANNELS
        and mfcc.attr["lower_frequency_limit"].f == LOWEST_FREQUENCY,
        "its mel filters are not DeepSpeech's",
    )
    return FrontEnd(
        int(_scalar(nodes[mfcc.input[1]])),
        spectrogram.attr["window_size"].i,
        spectrogram.attr["stride"].i,
        mfcc.attr["upper_frequency_limit"].f,
    )


def _scalar(node: Any) -> int | bytes:
    tensor = node.attr["value"].tensor
    if tensor.dtype == types_pb2.DT_STRING:
        return bytes(tensor.string_val[0])
    return int(
        tensor.int_val[0] if tensor.int_val else np.frombuffer(tensor.tensor_content, "<i4")[0]
    )


def _floats(node: Any, regions: Regions) -> Floats:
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
