"""Graphs from `torch.export`, and their cache."""

import numpy as np
import onnx
import pytest
import torch

from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.inference.acoustic import AcousticModel, open_acoustic_model
from tests.inference.support import SPEECH, export
from tests.support import FIXTURES, random_checkpoint

CLIP = SPEECH / np.float32(32768)


@pytest.mark.slow
def test_a_second_model_reuses_the_graph_and_nothing_of_the_first(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPSPEECH_PT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.jit, "_get_trace_graph", None)  # the deprecated exporter's
    description = load_model(FIXTURES / "varied" / "jasper").description
    for seed in (0, 1):
        source = random_checkpoint(tmp_path / f"run{seed}", description, seed)
        file = export(source, tmp_path / f"export{seed}")
        monkeypatch.setattr(torch.onnx, "export", None)
        found, expected = open_acoustic_model(file), AcousticModel(load_model(source))
        np.testing.assert_allclose(found.log_probs(CLIP), expected.log_probs(CLIP), atol=1e-4)
    (cached,) = (tmp_path / "cache" / "graphs").glob("*/*")
    assert not onnx.load(cached).graph.initializer


@pytest.mark.slow
def test_a_streams_graph_is_standard_and_names_its_free_axes(tmp_path):
    file = export(FIXTURES / "released" / "0.2.0" / "conformer-streaming", tmp_path)
    onnx.checker.check_model(model := onnx.load(file), full_check=True)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 18)]
    axes = model.graph.input[0].type.tensor_type.shape.dim
    assert [axis.dim_param or axis.dim_value for axis in axes] == ["batch", "frames", 64]
