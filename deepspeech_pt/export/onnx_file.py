"""Writes a self-describing ONNX file, and runs it before it replaces an earlier one.

A graph takes `features` [batch, frames, width] and either `lengths` [batch] or, if it streams,
its state. It gives `log_probs` and any new state.
"""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import torch
from onnx.external_data_helper import set_external_data, write_external_data_tensors

from deepspeech_pt.base.atomic import (
    all_or_none,
    atomic_path,
    move,
    remove_atomically,
    scratch_beside,
)
from deepspeech_pt.checkpoints.exported import (
    NEW_STATE,
    PREVIOUS_STATE,
    ExportInfo,
    data_file,
    data_metadata,
    write_with_checksum,
)
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.export.quantisation import quantise
from deepspeech_pt.export.verification import verify_onnx
from deepspeech_pt.models.network import Network, build_network, restore_network
from deepspeech_pt.models.onnx_builder import (
    LARGEST_GRAPH,
    OPSET,
    direct_graph,
    require_one_file,
)

_SMALLEST_OUTSIDE = 1024  # bytes of a tensor in external data; shapes must stay in the graph


def check_onnx_size(description: ModelDescription, quantize: bool) -> None:
    """Only a traced graph can keep its weights in a second file."""
    if not description.architecture.graph_builder:
        return
    with torch.device("meta"):
        network = build_network(description)
    require_one_file(sum(tensor.numel() for tensor in network.state_dict().values()), quantize)


def write_onnx(stored: StoredModel, info: ExportInfo, target: Path) -> None:
    verify = partial(verify_onnx, stored, info.quantized)
    save_verified(network_graph(stored, info.quantized), info.to_metadata(), target, verify)


def network_graph(stored: StoredModel, quantize: bool) -> onnx.ModelProto:
    build = direct_graph if stored.description.architecture.graph_builder else _traced_graph
    return build(stored, quantize)


def save_verified(
    graph: onnx.ModelProto, metadata: dict[str, str], target: Path, verify: Callable[[Path], None]
) -> None:
    data = data_file(target)
    is_large = sum(tensor.ByteSize() for tensor in graph.graph.initializer) > LARGEST_GRAPH
    # The graph names its data, so both are verified under their own names, in a folder.
    with scratch_beside(target) as folder:
        file = folder / target.name
        if is_large:
            for tensor in graph.graph.initializer:
                if len(tensor.raw_data) >= _SMALLEST_OUTSIDE:
                    set_external_data(tensor, data.name)
            write_external_data_tensors(graph, str(folder))
            metadata = metadata | data_metadata(data_file(file))
        onnx.helper.set_model_props(graph, metadata)
        write_with_checksum(file, graph.SerializeToString())
        del graph
        verify(file)
        with all_or_none():
            for written in list(folder.iterdir()):
                with atomic_path(target.with_name(written.name)) as staged:
                    move(written, staged)
            if data.is_file() and not is_large:
                remove_atomically(data)


class _Step(torch.nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: torch.Tensor, *state: torch.Tensor) -> list[torch.Tensor]:
        log_probs, new_state = self.network.step(features, state)
        return [log_probs, *new_state]


def _traced_graph(stored: StoredModel, quantize: bool) -> onnx.ModelProto:
    network, features = restore_network(stored).requires_grad_(False), stored.description.features
    if chunking := stored.description.architecture.chunking:
        frames = chunking.history + 2 * chunking.chunk + chunking.look_ahead
        others = network.initial_state(2)
        inputs = [f"{PREVIOUS_STATE}_{number}" for number in range(len(others))]
        outputs = [f"{NEW_STATE}_{number}" for number in range(len(others))]
    else:
        frames = features.frames_in(features.sample_rate // 2)
        others, inputs, outputs = [torch.tensor([frames, frames // 2 + 1])], ["lengths"], []
    free_axes = {name: {0: "batch"} for name in inputs + outputs} | {
        "features": {0: "batch", 1: "frames"},
        "log_probs": {0: "batch", 1: "output_frames"},
    }
    # Through a file, since a model over 2 GB is written in several.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's doubts are settled by the verification
        file = Path(folder, "traced.onnx")
        torch.onnx.export(
            _Step(network).eval() if chunking else network,
            (torch.ones(2, frames, features.width), *others),
            str(file),
            input_names=["features", *inputs],
            output_names=["log_probs", *outputs],
            dynamic_axes=free_axes,
            opset_version=OPSET,
            dynamo=False,  # the other exporter needs onnxscript
        )
        model = onnx.load(file)
    if quantize:
        quantise(model.graph, padded=features.kind != "waveform")
    return model
