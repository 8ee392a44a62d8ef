"""A torch network as an ONNX graph whose batch and frames are free, through `torch.export`.

Capturing takes seconds for any network, so the graph is cached, without its weights.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx
import onnxscript.optimizer
import torch
from google.protobuf.message import DecodeError
from onnxscript import ir

from deepspeech_pt.base.cache import (
    cache_folder,
    mark_used,
    name_for,
    remove_unused,
    writing_cached,
)
from deepspeech_pt.base.checksums import file_checksum
from deepspeech_pt.checkpoints.exported import NEW_STATE, PREVIOUS_STATE
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.models.network import Network, restore_network
from deepspeech_pt.models.onnx_builder import OPSET, GraphBuilder, model_of

_LOGGERS = ("torch.onnx", "torch.export", "torch.fx", "onnxscript", "onnx_ir")
_SOURCES = ("models/*.py", "config/*.py", "export/capture.py")
_NOT_IN_A_GRAPH = ("pretrained", "base_model", "licence", "context_checksum", "freeze_encoder")
_WEIGHT = "network."  # starts a weight's name


class _Exported(torch.nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: torch.Tensor, others: list[torch.Tensor]) -> list[torch.Tensor]:
        if not self.network.description.architecture.chunking:
            return [self.network(features, *others)]
        log_probs, new_state = self.network.step(features, others)
        return [log_probs, *new_state]


def captured_graph(stored: StoredModel) -> onnx.ModelProto:
    with _quietly():
        model = ir.from_proto(_cached_skeleton(stored))
        inputs = {str(value.name).removeprefix(_WEIGHT): value for value in model.graph.inputs}
        for key in filter(inputs.__contains__, stored.weights):
            model.graph.inputs.remove(value := inputs[key])
            value.const_value = ir.tensor(stored.weights[key])
            model.graph.register_initializer(value)
        # Weights of any size are stored as they are multiplied, which int8 needs too.
        onnxscript.optimizer.optimize_ir(
            model, should_fold=lambda node: node.op_type == "Transpose" or None
        )
    return _portable(model)


def _cached_skeleton(stored: StoredModel) -> onnx.ModelProto:
    entry = cache_folder("graphs") / _cache_key(stored.description)
    mark_used(entry)
    with suppress(OSError, DecodeError):
        return onnx.load(entry / "graph.onnx")
    skeleton = _skeleton(stored)
    with suppress(OSError):
        remove_unused(entry.parent)
        with writing_cached(entry / "graph.onnx") as file:
            file.write(skeleton.SerializeToString())
    return skeleton


def _cache_key(description: ModelDescription) -> str:
    sizes, package = description.architecture, Path(__file__).parents[1]
    shape = {key: value for key, value in asdict(sizes).items() if key not in _NOT_IN_A_GRAPH}
    code = file_checksum(*(file for part in _SOURCES for file in sorted(package.glob(part))))
    libraries = ["torch", "onnxscript", *["transformers"] * isinstance(sizes, Encoder)]
    facts = sizes.name, shape, description.features, len(description.alphabet)
    return name_for(*facts, code, *map(version, libraries))


def _skeleton(stored: StoredModel) -> onnx.ModelProto:
    """The graph, with its weights among its inputs."""
    network, features = restore_network(stored).requires_grad_(False), stored.description.features
    batch, free = 3, torch.export.Dim.DYNAMIC
    if chunking := stored.description.architecture.chunking:
        frames = chunking.history + 5 * chunking.chunk + chunking.look_ahead
        others = network.initial_state(batch)
        inputs = [f"{PREVIOUS_STATE}_{number}" for number in range(len(others))]
        outputs = [f"{NEW_STATE}_{number}" for number in range(len(others))]
    else:
        frames = features.frames_in(2 * features.sample_rate) + 1
        others, inputs, outputs = [torch.full((batch,), frames)], ["lengths"], []
    program = torch.onnx.export(
        _Exported(network).eval(),
        (torch.ones(batch, frames, features.width), others),
        input_names=["features", *inputs],
        output_names=["log_probs", *outputs],
        dynamic_shapes=({0: free, 1: free}, [{0: free}] * len(others)),
        opset_version=OPSET,
        optimize=False,
        verbose=False,
    )
    assert program
    graph = program.model.graph
    for name in list(graph.initializers):
        if name.removeprefix(_WEIGHT) in stored.weights:
            graph.inputs.append(graph.initializers.pop(name))
    skeleton: onnx.ModelProto = ir.to_proto(program.model)
    return skeleton


def _portable(captured: ir.Model) -> onnx.ModelProto:
    """Of standard operators, and without the exporter's notes, which hold this machine's paths."""
    ir.passes.common.ClearMetadataAndDocStringPass()(captured)
    model = model_of(onnx.GraphProto())
    ir.serde.serialize_graph_into(graph := model.graph, captured.graph)
    del graph.value_info[:]
    for tensor in (*graph.input, *graph.output, *graph.initializer):
        tensor.ClearField("metadata_props")
    for tensor in (*graph.input, *graph.output):
        axes = tensor.type.tensor_type.shape.dim
        axes[0].dim_param = "batch"
        if name := {"features": "frames", "log_probs": "output_frames"}.get(tensor.name):
            axes[1].dim_param = name
    for node in graph.node:
        if node.op_type == "FadingSums":
            node.CopyFrom(_fading_sums(node))
    return model


def _fading_sums(node: onnx.NodeProto) -> onnx.NodeProto:
    """The Conformer's loop over a stream's chunks, which `torch.export` could only unroll."""
    step, shape = GraphBuilder(f"{node.name}/step"), ["batch", "width"]
    total, chunk = (step.input(f"{step.graph.name}/{name}", shape) for name in ("total", "chunk"))
    total = step.op("Add", step.op("Mul", step.constant(node.attribute[0].f), total), chunk)
    for name in ("carried", "sum"):
        step.output(f"{step.graph.name}/{name}", total, shape)
    axes: dict[str, Any] = {"num_scan_inputs": 1, "scan_input_axes": [1], "scan_output_axes": [1]}
    outputs = [f"{node.name}/last", *node.output]
    return onnx.helper.make_node("Scan", node.input, outputs, node.name, body=step.graph, **axes)


@contextmanager
def _quietly() -> Iterator[None]:
    """They remark on their own workings. The verification settles whether the graph is right."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
