"""Stored models in which every weight matters, so that no misread tensor goes unseen."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import soundfile
import torch
from onnx import numpy_helper

from deepspeech_pt import Model
from deepspeech_pt.checkpoints.checkpoint import read_newest
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.models import wav2vec2_pretraining
from deepspeech_pt.models.network import restore_network
from tests.models.support import flags, pretrained_as_it_is
from tests.support import FIXTURES

NAMES = [
    f"{folder}/{path.stem}"
    for folder in ("varied", "released/0.2.0")
    for path in sorted((FIXTURES / folder).glob("*.npy"))
]
SPEECH = soundfile.read(FIXTURES / "mfcc" / "speech_16000.wav", dtype="float32")[0]


@pytest.fixture(autouse=True)
def every_fourth_frame_is_masked(monkeypatch):
    def masked(_frames, width, _share):
        return torch.arange(width)[None] % 4 == 0

    monkeypatch.setattr(wav2vec2_pretraining, "masked_spans", masked)


def read(name):
    if name.endswith(".transformers"):
        return pretrained_as_it_is(flags(pretrained=FIXTURES / name))
    if name.endswith("-pretraining"):
        return read_newest(FIXTURES / name, ("best",)).model
    return load_model(FIXTURES / name)


@torch.no_grad()
def outputs(stored):
    if stored.description.writes_text:
        return AcousticModel(stored).log_probs(SPEECH)
    clip = torch.from_numpy(SPEECH)[None, :, None], torch.tensor([len(SPEECH)])
    return restore_network(stored).contrastive_logits(*clip).logits[0].numpy()


def is_as_released(found, name):
    """Int8 products round their inputs, and processors differ in the last step."""
    tolerance = 0.05 if name.endswith("int8.onnx") else 1e-3
    return np.allclose(found, np.load(FIXTURES / f"{name}.npy"), rtol=0, atol=tolerance)


def with_each_tensor_zeroed(name, scratch):
    """The tensor's name and the outputs. Tensors that are zero already are passed over."""
    if not name.endswith(".onnx"):
        stored = read(name)
        for key, values in stored.weights.items():
            if values.any():
                weights = {**stored.weights, key: np.zeros_like(values)}
                yield key, outputs(replace(stored, weights=weights))
        return
    graph = onnx.load(FIXTURES / name)
    kept = {entry.key: entry.value for entry in graph.metadata_props[:1]}
    onnx.helper.set_model_props(graph, kept)  # without the checksums, which would tell first
    for tensor in graph.graph.initializer:
        values = numpy_helper.to_array(tensor).copy()
        if values.dtype != np.int64 and values.size > 1 and values.any():
            tensor.CopyFrom(numpy_helper.from_array(np.zeros_like(values), tensor.name))
            onnx.save(graph, scratch / "zeroed.onnx")
            yield tensor.name, Model(scratch / "zeroed.onnx").log_probs(SPEECH)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


@pytest.mark.parametrize("name", NAMES)
def test_a_model_gives_the_outputs_that_it_gave(name):
    is_onnx = name.endswith(".onnx")
    found = Model(FIXTURES / name).log_probs(SPEECH) if is_onnx else outputs(read(name))
    assert is_as_released(found, name)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_zeroing_any_one_tensor_would_fail_that_test(name, tmp_path):
    unseen = {
        key: is_as_released(out, name) for key, out in with_each_tensor_zeroed(name, tmp_path)
    }
    assert len(unseen) > 10
    assert not [key for key in unseen if unseen[key]]
