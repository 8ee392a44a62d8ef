"""Writes a self-describing ONNX file, and runs it before it replaces an earlier one.

A graph takes `features` [batch, frames, width] and either `lengths` [batch] or, if it streams,
its state. It gives `log_probs` and any new state.
"""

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
    ExportInfo,
    data_file,
    data_metadata,
    write_with_checksum,
)
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.export.quantisation import quantise
from deepspeech_pt.export.verification import verify_onnx
from deepspeech_pt.models.network import build_network
from deepspeech_pt.models.onnx_builder import (
    LARGEST_GRAPH,
    direct_graph,
    require_one_file,
)

_SMALLEST_OUTSIDE = 1024  # bytes of a tensor in external data; shapes must stay in the graph


def check_onnx_size(description: ModelDescription, quantize: bool) -> None:
    """Only a captured graph can keep its weights in a second file."""
    if not description.architecture.graph_builder:
        return
    with torch.device("meta"):
        network = build_network(description)
    require_one_file(sum(tensor.numel() for tensor in network.state_dict().values()), quantize)


def write_onnx(stored: StoredModel, info: ExportInfo, target: Path) -> None:
    verify = partial(verify_onnx, stored, info.quantized)
    save_verified(network_graph(stored, info.quantized), info.to_metadata(), target, verify)


def network_graph(stored: StoredModel, quantize: bool) -> onnx.ModelProto:
    if stored.description.architecture.graph_builder:
        return direct_graph(stored, quantize)
    from deepspeech_pt.export.capture import captured_graph

    model = captured_graph(stored)
    if quantize:
        quantise(model.graph, padded=stored.description.features.kind != "waveform")
    return model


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
