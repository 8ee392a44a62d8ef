from dataclasses import replace

import numpy as np
import pytest
import soundfile
import tflite
import torch

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.checkpoints.tensorflow import frozen, graph_writer, tflite_writer
from deepspeech_pt.checkpoints.tensorflow.exports import lite_operations
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.export import legacy
from deepspeech_pt.export.legacy import check_legacy, write_legacy
from deepspeech_pt.models.network import build_network
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from tests.checkpoints.tensorflow.support import COQUI, SPEECH, probabilities, run_client
from tests.support import describe, random_checkpoint

FORMATS = ["pb", "pbmm", "tflite"]
TWO_LETTERS = Alphabet(("ж", "a"))  # so few that the client's beam search is exact
MODELS = {
    "plain": describe(TWO_LETTERS, n_hidden=50),
    "layer norm at 22050 Hz": describe(TWO_LETTERS, 22050, layer_norm=True, relu_clip=1.3),
    "other window": replace(describe(TWO_LETTERS), features=FeatureSettings("mfcc", 8000, 25, 10)),
    "features of 0.6": replace(
        describe(TWO_LETTERS), features=FeatureSettings(upper_frequency=4e3)
    ),
}


def export(stored, target, n_steps=16, quantize=False, beam_width=500, **options):
    write_legacy(stored, target.suffix[1:], target, beam_width, n_steps, quantize, **options)
    return target


def our_score(stored, recording, text):
    """ln P(text), with the one zero-padded window that the clients add at the end."""
    padding = stored.description.features.step_samples
    log_probs = torch.from_numpy(probabilities(stored, recording, padding)).log()
    labels = torch.tensor(stored.description.alphabet.encode(text), dtype=torch.long)
    lengths = (len(log_probs),), (len(labels),)
    blank = stored.description.alphabet.blank
    return -torch.nn.functional.ctc_loss(log_probs, labels, *lengths, blank, "sum").item()


def assert_the_client_agrees(stored, file, tolerance=2e-3):
    """On 21 frames or so: more than one call of the graph, and a last call that is not full."""
    features = stored.description.features
    samples, rate = soundfile.read(SPEECH[features.sample_rate], dtype="int16")
    recording = file.with_suffix(".wav")
    soundfile.write(recording, samples[rate // 4 :][: 21 * features.step_samples], rate)
    [(text, score)] = run_client(file, [recording])
    assert score == pytest.approx(our_score(stored, recording, text), abs=tolerance)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("model", MODELS)
def test_the_original_clients_compute_what_we_do(tmp_path, model, suffix):
    stored = load_model(random_checkpoint(tmp_path, MODELS[model]))
    assert_the_client_agrees(stored, export(stored, tmp_path / f"m.{suffix}", beam_width=8000))


@pytest.mark.parametrize("suffix", ["pb", "tflite"])
@pytest.mark.parametrize("n_steps", [1, 7])
def test_other_step_counts_and_weights_of_one_and_zero(tmp_path, n_steps, suffix):
    """The deepspeech client simplifies a graph around such constants, into kernels it may lack."""
    description = describe(TWO_LETTERS, layer_norm=True)
    torch.manual_seed(0)
    weights = {key: value.numpy() for key, value in build_network(description).state_dict().items()}
    stored = StoredModel(description, weights, tmp_path)
    file = export(stored, tmp_path / f"m.{suffix}", n_steps, beam_width=8000)
    assert_the_client_agrees(stored, file)


def test_int8_weights_run_in_stt_and_stay_within_half_a_step(tmp_path):
    stored = load_model(random_checkpoint(tmp_path, describe(TWO_LETTERS, n_hidden=200)))
    exact = export(stored, tmp_path / "exact.tflite")
    small = export(stored, tmp_path / "small.tflite", quantize=True, beam_width=8000)
    assert small.stat().st_size < 0.3 * exact.stat().st_size
    expected, found = load_model(exact).weights, load_model(small).weights
    for key, array in expected.items():
        peak = np.abs(array).max() * (8 if key == "layer_1.linear.weight" else 1)  # by its lifter
        np.testing.assert_allclose(found[key], array, rtol=0, atol=peak / 220)
    operations = lite_operations(small.read_bytes())
    products = [op for op in operations if op.code == tflite.BuiltinOperator.FULLY_CONNECTED]
    assert all(op.inputs[1].scales for op in products)  # one in float32 would slow the client
    assert_the_client_agrees(stored, small, tolerance=0.3)


@pytest.mark.parametrize("suffix", FORMATS)
def test_bytes_mode(tmp_path, suffix):
    stored = load_model(random_checkpoint(tmp_path, describe(Alphabet.of_bytes())))
    stored.weights["layer_6.bias"][ord("q") - 1] = 30
    file = export(stored, tmp_path / f"m.{suffix}", beam_width=8)
    assert load_model(file).description.alphabet.bytes_mode
    assert run_client(file, [SPEECH[16000]])[0][0] == "q"


@pytest.mark.parametrize("suffix", FORMATS)
def test_our_export_of_coquis_checkpoint_behaves_as_coquis_own(tmp_path, suffix):
    stored = load_model(COQUI / "checkpoint")
    ours = export(stored, tmp_path / f"m.{suffix}", beam_width=64, language="en")
    [(text, score)] = run_client(COQUI / "output_graph.pb", [SPEECH[22050]])
    assert run_client(ours, [SPEECH[22050]]) == [[text, pytest.approx(score, abs=1e-3)]]


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_export_carries_the_whole_description(tmp_path, suffix):
    rules = TextRules(normalize=False, replacements=(("ё", "е"),))
    description = replace(describe(relu_clip=1 / 3), text_rules=rules)
    stored = load_model(random_checkpoint(tmp_path, description))
    found = load_model(export(stored, tmp_path / f"m.{suffix}", beam_width=77))
    assert (found.description, found.beam_width) == (description, 77)


def test_a_wrong_export_never_replaces_an_earlier_one(tmp_path, monkeypatch):
    stored = load_model(random_checkpoint(tmp_path / "checkpoint"))
    other = load_model(random_checkpoint(tmp_path / "other", seed=1))
    target = export(stored, tmp_path / "export" / "m.pb")
    before, freeze = target.read_bytes(), legacy.freeze
    monkeypatch.setattr(legacy, "freeze", lambda _, *options: freeze(other, *options))
    with pytest.raises(InputError, match=r"\.pb export does not match"):
        export(stored, target)
    assert [file.read_bytes() for file in target.parent.iterdir()] == [before]


def _change(monkeypatch, graph, method, operation, **options):
    """Makes a writer give one kind of operation other options, or with `becomes` another name."""
    write, name = getattr(graph, method), options.pop("becomes", operation)

    def changed(self, kind, *inputs, **given):
        if kind == operation:
            kind, given = name, given | options
        return write(self, kind, *inputs, **given)

    monkeypatch.setattr(graph, method, changed)


@pytest.mark.parametrize(
    ("suffix", "quantize", "operation", "options"),
    [
        ("pb", False, "BlockLSTM", {"forget_bias": 1.0}),
        ("pb", False, "Pack", {"axis": 0}),
        ("pbmm", False, "Sub", {"becomes": "AddV2"}),
        ("pbmm", False, "AudioSpectrogram", {"magnitude_squared": False}),
        ("tflite", False, "TANH", {"becomes": "LOGISTIC"}),
        ("tflite", True, "SOFTMAX", {"Beta": 1.05}),
        ("tflite", True, "FULLY_CONNECTED", {"FusedActivationFunction": 0}),
        ("tflite", True, "Mfcc", {"upper_frequency_limit": 4000.0}),
    ],
)
def test_right_weights_in_a_wrong_graph_are_refused(
    tmp_path, monkeypatch, suffix, quantize, operation, options
):
    stored = load_model(random_checkpoint(tmp_path, describe(layer_norm=True)))
    export(stored, tmp_path / f"right.{suffix}", quantize=quantize)
    writer = (tflite_writer._Graph, "add") if suffix == "tflite" else (graph_writer._Graph, "node")
    _change(monkeypatch, *writer, operation, **options)
    with pytest.raises(InputError, match="does not match"):
        export(stored, tmp_path / f"wrong.{suffix}", quantize=quantize)
    assert not list(tmp_path.glob("*wrong*"))


def test_badly_rounded_int8_weights_are_refused(tmp_path, monkeypatch):
    def truncated(values, _input_scales):
        scale = np.float32(np.abs(values).max() / 127)
        return frozen.Quantised((values / scale).astype(np.int8), scale)

    monkeypatch.setattr(frozen, "_quantise", truncated)
    with pytest.raises(InputError, match="half an int8 step"):
        export(load_model(COQUI / "checkpoint"), tmp_path / "m.tflite", quantize=True)


def test_a_batched_graph_says_that_the_client_cannot_run_it(tmp_path, capsys):
    export(load_model(COQUI / "checkpoint"), tmp_path / "m.pb", batch_size=3)
    assert "batches of 3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("description", "suffix", "n_steps", "batch_size", "message"),
    [
        (describe(n_hidden=8192), "pb", 16, 1, "2 GB"),
        (describe(), "pb", -1, 1, "--n_steps"),
        (describe(), "tflite", 16, 2, "--export_batch_size 2"),
        (replace(describe(), features=FeatureSettings(win_step=12.5)), "pb", 16, 1, "whole milli"),
        (replace(describe(), features=FeatureSettings("mfcc", 48000, 36)), "pb", 16, 1, "1727"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(description, suffix, n_steps, batch_size, message):
    with pytest.raises(InputError, match=message):
        check_legacy(description, suffix, n_steps, batch_size)
