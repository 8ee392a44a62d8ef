"""The ONNX file: its documented interface, its int8 form, and its verification."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from deepspeech_pt import InputError, Model, mfcc
from deepspeech_pt.checkpoints.exported import ExportInfo
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.export import onnx_file
from deepspeech_pt.export.onnx_file import write_onnx
from deepspeech_pt.models import deepspeech_onnx
from deepspeech_pt.models.network import restore_network
from deepspeech_pt.models.onnx_builder import GraphBuilder
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.error_rates import char_distance
from deepspeech_pt.text.rules import TextRules
from tests.inference.support import MODEL, RATE, SPEECH, TEXT
from tests.support import describe, random_checkpoint

both_precisions = pytest.mark.parametrize("quantized", [False, True], ids=["float32", "int8"])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return load_model(random_checkpoint(tmp_path_factory.mktemp("checkpoint")))


def write(stored, target, quantized=False):
    write_onnx(stored, ExportInfo(stored.description, quantized=quantized), target)
    return target


@both_precisions
def test_any_binding_can_drive_the_graph_as_documented(quantized, tmp_path):
    """Follows docs/export.md, with nothing of ours but the features."""
    file = write(load_model(MODEL), tmp_path / "model.onnx", quantized)
    onnx.checker.check_model(file, full_check=True)
    assert [(each.domain, each.version) for each in onnx.load(file).opset_import] == [("", 18)]
    session = onnxruntime.InferenceSession(file)
    info = json.loads(session.get_modelmeta().custom_metadata_map["deepspeech_pt"])
    assert (info["format_version"], info["quantized"], info["beam_width"]) == (1, quantized, 500)
    description = info["description"]
    settings = [description["features"][key] for key in ("sample_rate", "win_len", "win_step")]
    features = np.pad(mfcc(SPEECH, *settings), [(9, 9), (0, 0)])

    cell = state = np.zeros((1, description["architecture"]["n_hidden"]), np.float32)
    best = []
    for start in range(0, len(features) - 18, 16):
        log_probs, cell, state = session.run(
            ["log_probs", "new_state_c", "new_state_h"],
            {
                "features": features[None, start : start + 16 + 18],
                "previous_state_c": cell,
                "previous_state_h": state,
            },
        )
        best += log_probs[0].argmax(axis=1).tolist()
    labels = [*description["alphabet"]["labels"], ""]
    text = "".join(labels[n] for n, last in zip(best, [-1, *best], strict=False) if n != last)
    assert char_distance(text, TEXT) <= 4  # the tiny model is not perfect
    assert best == Model(file).log_probs(SPEECH).argmax(axis=1).tolist()


def test_an_export_carries_its_whole_description(tmp_path):
    description = replace(
        describe(Alphabet(tuple('ж "\\#語')), RATE, layer_norm=True, relu_clip=3.5),
        text_rules=TextRules(replacements=(("ё", "е"),)),
    )
    stored = load_model(random_checkpoint(tmp_path, description))
    file = write(stored, tmp_path / "model.onnx")
    metadata = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert ExportInfo.from_metadata(metadata, file).description == description


def test_int8_is_a_quarter_of_the_size_and_close_to_torch(tmp_path):
    stored = load_model(random_checkpoint(tmp_path, describe(n_hidden=256)))
    full, small = write(stored, tmp_path / "full.onnx"), write(stored, tmp_path / "8.onnx", True)
    assert 0.24 < small.stat().st_size / full.stat().st_size < 0.27
    features = torch.from_numpy(mfcc(SPEECH))[None]
    with torch.no_grad():
        expected = restore_network(stored)(features, torch.tensor([features.shape[1]]))[0].numpy()
    error = Model(small).log_probs(SPEECH) - expected
    assert error.std() < 0.15 * expected.std(axis=0).mean()


@pytest.mark.parametrize("signed", [False, True])
def test_int8_products_do_not_saturate_or_divide_by_zero(signed):
    """Full-scale inputs on full-scale weights overflow 16 bits on a CPU without VNNI."""
    weight = np.array([[1] * 64, [-1] * 64, [0] * 64], np.float32)
    inputs = np.array([[7] * 64, [0] * 64, [1e-6] * 64], np.float32)
    graph = GraphBuilder("product")
    product = graph.int8_product(graph.input("x", [3, 64]), weight, signed=signed)
    graph.output("y", product, [3, 3])
    session = onnxruntime.InferenceSession(graph.model().SerializeToString())
    np.testing.assert_allclose(session.run(None, {"x": inputs})[0], inputs @ weight.T, rtol=1e-5)


@both_precisions
@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("feature_mean", np.negative),
        ("layer_2.linear.weight", np.transpose),
        ("lstm.weight_ih_l0", lambda gates: np.roll(gates, len(gates) // 4, axis=0)),
        ("layer_6.weight", np.flipud),
        ("layer_6.bias", lambda bias: bias * np.nan),
    ],
)
def test_a_wrong_graph_never_replaces_the_earlier_export(
    stored, tmp_path, monkeypatch, quantized, name, damage
):
    target = write(stored, tmp_path / "model.onnx", quantized)
    earlier = target.read_bytes()
    wrong = replace(stored, weights={**stored.weights, name: damage(stored.weights[name])})
    monkeypatch.setattr(
        onnx_file, "direct_graph", lambda _, quantize: deepspeech_onnx.build_graph(wrong, quantize)
    )
    with pytest.raises(InputError, match=r"does not match.*not kept"):
        write(stored, target, quantized)
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_bytes() == earlier


def test_a_graph_that_forgets_its_state_is_caught(stored, tmp_path, monkeypatch):
    """It is right for a short clip in one call, and wrong for a stream."""
    output = GraphBuilder.output

    def forgetful(graph, name, tensor, shape):
        output(graph, name, "previous_state_c" if name == "new_state_c" else tensor, shape)

    monkeypatch.setattr(GraphBuilder, "output", forgetful)
    with pytest.raises(InputError, match="does not match"):
        write(stored, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_wrong_description_is_caught(stored, tmp_path):
    info = ExportInfo(replace(stored.description, text_rules=TextRules(normalize=False)))
    with pytest.raises(InputError, match="describes another model"):
        write_onnx(stored, info, tmp_path / "model.onnx")


def test_damage_anywhere_is_refused_and_a_deliberate_change_can_be_kept(stored, tmp_path):
    write(stored, file := tmp_path / "model.onnx")
    content, graph = file.read_bytes(), onnx.load(file)
    onnx.checker.check_model(graph)
    in_the_alphabet = content.rindex(b'"q"') + 1
    for place in (len(content) // 2, in_the_alphabet, len(content) - 1):
        file.write_bytes(content[:place] + b"Q" + content[place + 1 :])
        with pytest.raises(InputError, match="checksum is wrong"):
            Model(file)
    graph.doc_string = "changed"
    del graph.metadata_props[-1]
    onnx.save(graph, file)
    assert Model(file).alphabet == stored.description.alphabet
