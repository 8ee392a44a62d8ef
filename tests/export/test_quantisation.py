"""Int8 products in captured graphs, which only layers far wider than the other tests' get."""

import numpy as np
import onnxruntime
import pytest

from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.export import quantisation
from deepspeech_pt.export.quantisation import quantise
from deepspeech_pt.inference.acoustic import AcousticModel, open_acoustic_model
from deepspeech_pt.models.onnx_builder import GraphBuilder
from tests.inference.support import SPEECH, cut, export
from tests.support import FIXTURES, random_checkpoint

CLIP = SPEECH / np.float32(32768)


def error_in_int8(build, inputs):
    """As a share of the output, and the operations that gave it."""
    graph = GraphBuilder("layer")
    graph.output("y", build(graph, graph.input("x", inputs.shape)), ["?"] * inputs.ndim)
    graph.graph.output[0].type.tensor_type.ClearField("shape")

    def output():
        session = onnxruntime.InferenceSession(graph.model().SerializeToString())
        return session.run(None, {"x": inputs.astype(np.float32)})[0]

    exact = output()
    quantise(graph.graph)
    return (output() - exact).std() / exact.std(), {node.op_type for node in graph.graph.node}


def test_a_huge_activation_does_not_flatten_the_others():
    rng = np.random.default_rng(0)
    inputs, weight = rng.normal(size=(2, 20, 768)), rng.normal(size=(128, 768))
    inputs[..., 5], weight[:, 5] = 100, 0
    error, kinds = error_in_int8(lambda graph, x: graph.product(x, weight), inputs)
    assert "MatMulInteger" in kinds
    assert error < 0.08  # steps of 100 / 127 would give 0.23


def test_a_narrow_product_only_stores_its_weights_so():
    rng = np.random.default_rng(0)
    inputs, weight = rng.normal(size=(20, 128)), rng.normal(size=(64, 128))
    weight *= rng.lognormal(size=(64, 1))
    error, kinds = error_in_int8(lambda graph, x: graph.product(x, weight), inputs)
    assert "MatMulInteger" not in kinds and 0 < error < 0.01


@pytest.mark.parametrize(("dilation", "frames"), [(1, 30), (2, 30), (2, 1)])
def test_a_wide_convolution_becomes_a_product(dilation, frames):
    rng = np.random.default_rng(0)
    weight, bias = rng.normal(size=(100, 96, 1, 7)), rng.normal(size=100) * 10
    options = {"pads": [0, 3 * dilation] * 2, "dilations": [1, dilation], "strides": [1, 1]}

    def convolution(graph, x):
        return graph.op("Conv", x, graph.constant(weight), graph.constant(bias), group=1, **options)

    error, kinds = error_in_int8(convolution, rng.normal(size=(2, 96, 1, frames)))
    assert "Conv" not in kinds and error < 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "varied/jasper",
        "varied/wav2vec2",
        "released/0.2.0/conformer",
        "released/0.2.0/conformer-streaming",
    ],
)
def test_a_clips_result_is_its_own_in_any_batch_or_stream(name, tmp_path, monkeypatch):
    for limit in ("_FEWEST_TO_STORE", "_FEWEST_TO_MULTIPLY", "FEWEST_TO_ROTATE"):
        monkeypatch.setattr(quantisation, limit, 32)
    source = FIXTURES / name
    if "conformer" in name:
        source = random_checkpoint(tmp_path / "checkpoint", load_model(source).description)
    model = open_acoustic_model(file := export(source, tmp_path, export_quantize=True))
    assert b"MatMulInteger" in file.read_bytes()
    clips = [CLIP[9000:19999], CLIP, CLIP[5000:26001]]
    found = model.log_probs_batch(clips)
    if model.streams:
        stream, parts = model.stream(), []
        for piece in cut(CLIP, [10000, 10000]):
            stream.feed(piece)
            parts.append(stream.take())
        found[1] = np.concatenate([*parts, stream.rest()])
    rounding = np.abs(found[1] - AcousticModel(load_model(source)).log_probs(CLIP)).max()
    for clip, log_probs in zip(clips, found, strict=True):
        assert np.abs(log_probs - model.log_probs(clip)).max() < rounding / 20
