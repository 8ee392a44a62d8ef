"""The ONNX graph of any architecture, traced from its torch network.

It takes `features` [batch, frames, width] and `lengths` [batch], and gives `log_probs`.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.models.graphs import require_one_file
from deepspeech_pt.models.interface import build_network, restore_network
from deepspeech_pt.models.onnx_builder import OPSET, GraphBuilder

_FREE_AXES = {
    "features": {0: "batch", 1: "frames"},
    "lengths": {0: "batch"},
    "log_probs": {0: "batch", 1: "output_frames"},
}
_FEWEST_TO_QUANTISE = 4096  # weights in a tensor; smaller ones would cost accuracy and save nothing


def check_traced_size(description: ModelDescription, quantize: bool) -> None:
    with torch.device("meta"):
        network = build_network(description)
    require_one_file(sum(tensor.numel() for tensor in network.state_dict().values()), quantize)


def traced_graph(stored: StoredModel, quantize: bool) -> onnx.ModelProto:
    features = stored.description.features
    frames = features.frames_in(features.sample_rate // 2)
    example = torch.ones(2, frames, features.width), torch.tensor([frames, frames // 2 + 1])
    # Through a file, since a model that only fits as int8 is first written in several.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's doubts are settled by the verification
        file = Path(folder, "traced.onnx")
        torch.onnx.export(
            restore_network(stored).requires_grad_(False),
            example,
            str(file),
            input_names=["features", "lengths"],
            output_names=["log_probs"],
            dynamic_axes=_FREE_AXES,
            opset_version=OPSET,
            dynamo=False,  # the other exporter needs onnxscript
        )
        model = onnx.load(file)
    if quantize:
        _quantise(model.graph)
    return model


def _quantise(graph: onnx.GraphProto) -> None:
    """Products run in int8. Convolutions, which would be slower so, only store their weights so.

    Inputs take two passes, because a transformer's few huge activations would flatten the rest.
    """
    weights = {t.name: t for t in graph.initializer if np.prod(t.dims) >= _FEWEST_TO_QUANTISE}
    builder = GraphBuilder("int8")
    for node in graph.node:
        weight = weights.get(node.input[1]) if node.op_type in ("MatMul", "Conv") else None
        if weight and node.op_type == "MatMul":
            product = builder.int8_product(
                node.input[0], numpy_helper.to_array(weight).T, signed=True, passes=2
            )
            node = onnx.helper.make_node("Identity", [product], list(node.output))
        elif weight:
            node.input[1] = _from_int8(builder, numpy_helper.to_array(weight))
        builder.graph.node.append(node)
    used = {name for node in builder.graph.node for name in node.input}
    builder.graph.initializer.extend(t for t in graph.initializer if t.name in used)
    del graph.node[:], graph.initializer[:]
    graph.node.extend(builder.graph.node)
    graph.initializer.extend(builder.graph.initializer)


def _from_int8(builder: GraphBuilder, weight: Floats) -> str:
    """One scale for each output channel. ONNX Runtime multiplies it out when it loads the graph."""
    peak = np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True)
    scale = np.maximum(peak, 1e-20) / 127
    levels = builder.constant(np.rint(weight / scale), np.int8)
    as_floats = builder.op("Cast", levels, to=onnx.TensorProto.FLOAT)
    return builder.op("Mul", as_floats, builder.constant(scale))
