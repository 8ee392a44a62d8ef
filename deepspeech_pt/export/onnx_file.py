"""Writes one self-describing ONNX file, verified before it replaces an earlier one."""

from pathlib import Path

import onnx

from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.checkpoints.exported import ExportInfo
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.export.verification import verify_onnx
from deepspeech_pt.models.graphs import direct_graph, has_direct_graph


def write_onnx(stored: StoredModel, info: ExportInfo, target: Path) -> None:
    with atomic_path(target) as partial:
        partial.write_bytes(_serialised(stored, info))
        verify_onnx(partial, stored, info.quantized)


def _serialised(stored: StoredModel, info: ExportInfo) -> bytes:
    graph = _graph(stored, info.quantized)
    onnx.helper.set_model_props(graph, info.to_metadata())
    content: bytes = graph.SerializeToString()
    return content


def _graph(stored: StoredModel, quantize: bool) -> onnx.ModelProto:
    architecture = stored.description.architecture
    if has_direct_graph(architecture):
        return direct_graph(stored, quantize)
    from deepspeech_pt.export.traced import traced_graph

    return traced_graph(stored, quantize)
