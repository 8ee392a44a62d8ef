import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import InputError, Model, mfcc
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.config.architectures import (
    Chunking,
    DeepSpeech,
    QuartzNet,
)
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.models.jasper import JasperNetwork
from deepspeech_pt.models.network import restore_network
from tests.inference.support import MODEL, SPEECH, cut, export
from tests.support import ENGLISH, FIXTURES, describe, random_checkpoint

# Over five seconds, so that a clip takes more than one call to the network.
LONG = np.tile(SPEECH / np.float32(32768), 3) * np.linspace(0.1, 1, 3 * len(SPEECH), dtype="f4")


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "layer_norm"])
def checkpoint(request, tmp_path_factory):
    description = describe(n_hidden=33, layer_norm=request.param, relu_clip=1.5)
    return random_checkpoint(tmp_path_factory.mktemp("checkpoint"), description)


@pytest.fixture(scope="module", params=[False, True], ids=["float32", "int8"])
def acoustic(request, checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    return open_acoustic_model(export(checkpoint, folder, export_quantize=request.param))


def test_a_checkpoint_runs_as_it_does_in_torch(checkpoint):
    features = torch.from_numpy(mfcc(LONG))[None]
    with torch.no_grad():
        network = restore_network(load_model(checkpoint))
        expected = network(features, torch.tensor([features.shape[1]]))[0]
    np.testing.assert_allclose(open_acoustic_model(checkpoint).log_probs(LONG), expected, atol=2e-4)


@pytest.mark.parametrize("source", ["checkpoint", "output_graph.pb"])
def test_coquis_files_give_tensorflows_output(source):
    expected = np.load(FIXTURES / "coqui" / "probabilities.npy")
    found = np.exp(Model(FIXTURES / "coqui" / source).log_probs(SPEECH))
    np.testing.assert_allclose(found, expected, atol=2e-3)


@given(sizes=st.lists(st.integers(0, 9000), max_size=12), length=st.integers(0, len(LONG)))
def test_streamed_equals_offline_however_the_audio_is_cut(acoustic, sizes, length):
    stream, parts = acoustic.stream(), []
    for piece in cut(LONG[:length], sizes):
        stream.feed(piece)
        stream.rest()  # looking ahead leaves no trace
        parts.append(stream.take())
    streamed = np.concatenate([*parts, stream.rest()])
    np.testing.assert_allclose(streamed, acoustic.log_probs(LONG[:length]), atol=1e-4)


def test_batched_equals_single(acoustic):
    rng = np.random.default_rng(0)
    lengths = [0, 1, 511, 512, len(LONG), *rng.integers(600, 40_000, 18)]
    clips = [LONG[len(LONG) - length :] * np.float32(rng.uniform(0.01, 1)) for length in lengths]
    batched = acoustic.log_probs_batch(clips)
    assert [len(each) for each in batched[:4]] == [0, 0, 0, 1]
    for clip, found in zip(clips, batched, strict=True):
        np.testing.assert_allclose(found, acoustic.log_probs(clip), atol=1e-4)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.slow
def test_a_whole_clip_export_batches_and_refuses_to_stream(quantized, tmp_path):
    description = ModelDescription(QuartzNet(), describe().alphabet, QuartzNet.default_features)
    file = export(random_checkpoint(tmp_path, description), tmp_path, export_quantize=quantized)
    acoustic = open_acoustic_model(file)
    clips = [LONG[:5000], LONG[-20_000:], LONG[:0]]
    for clip, found in zip(clips, acoustic.log_probs_batch(clips), strict=True):
        np.testing.assert_allclose(found, acoustic.log_probs(clip), atol=1e-4)
    with pytest.raises(InputError, match="quartznet model cannot stream"):
        Model(file).createStream()


@pytest.mark.parametrize("chunk", [1, 7])
@pytest.mark.parametrize("exported", [False, True], ids=["torch", "traced"])
@pytest.mark.slow
def test_a_network_streams_through_its_step_alone(exported, chunk, tmp_path, monkeypatch):
    path = random_checkpoint(tmp_path / "checkpoint")
    expected = open_acoustic_model(path).log_probs(LONG)  # by the graph that is built by hand
    monkeypatch.setattr(DeepSpeech, "graph_builder", None)
    monkeypatch.setattr(DeepSpeech, "chunking", Chunking(chunk, 9, 9))
    acoustic = open_acoustic_model(export(path, tmp_path) if exported else path)
    np.testing.assert_allclose(acoustic.log_probs_batch([LONG[:900], LONG])[1], expected, atol=2e-4)
    stream, parts = acoustic.stream(), []
    for piece in cut(LONG, [100, 3000, 7000]):
        stream.feed(piece)
        parts.append(stream.take())
    assert len(parts[-1]) and not any(len(part) % chunk for part in parts)
    np.testing.assert_allclose(np.concatenate([*parts, stream.rest()]), expected, atol=2e-4)


def test_an_export_opens_by_its_folder_or_under_any_name(exported, tmp_path):
    expected = Model(exported).log_probs(SPEECH)
    for path in (exported.parent, shutil.copy(exported, tmp_path / "model.bin")):
        np.testing.assert_array_equal(Model(path).log_probs(SPEECH), expected)
    for name in ("a.onnx", "b.onnx"):
        shutil.copy(exported, tmp_path / name)
    with pytest.raises(InputError, match="several models"):
        Model(tmp_path)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_cut_off_export_is_named(exported, tmp_path, share):
    content = exported.read_bytes()
    (tmp_path / "cut.onnx").write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=r"cut\.onnx.*[Cc]opy"):
        Model(tmp_path / "cut.onnx")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda info: info.update(format_version=99), "newer deepspeech_pt"),
        (lambda info: info.pop("beam_width"), "damaged"),
        (lambda info: info["description"]["alphabet"]["labels"].pop(), "log_probs do not fit"),
        (lambda info: info.clear(), "without a deepspeech_pt description"),
    ],
)
def test_a_description_that_cannot_be_trusted_is_refused(exported, tmp_path, edit, message):
    proto = onnx.load(exported)
    info = json.loads(proto.metadata_props[0].value)
    edit(info)
    onnx.helper.set_model_props(proto, {"deepspeech_pt": json.dumps(info)} if info else {})
    onnx.save(proto, tmp_path / "edited.onnx")
    with pytest.raises(InputError, match=message):
        Model(tmp_path / "edited.onnx")


def test_flags_supply_what_a_tensorflow_checkpoint_lacks(tmp_path):
    unwanted = shutil.ignore_patterns("*.txt")
    bare = shutil.copytree(FIXTURES / "coqui" / "checkpoint", tmp_path / "bare", ignore=unwanted)
    model = Model(
        bare,
        alphabet_config_path=FIXTURES / "coqui" / "checkpoint" / "alphabet.txt",
        audio_sample_rate=22050,
        feature_win_len=40,
        relu_clip=6,
    )
    np.testing.assert_allclose(model.log_probs(SPEECH), Model(MODEL).log_probs(SPEECH), atol=1e-4)


def test_a_flag_that_contradicts_the_model_is_refused(checkpoint):
    assert Model(checkpoint, alphabet_config_path=ENGLISH).sampleRate() == 16000
    with pytest.raises(InputError, match="--audio_sample_rate is 16000 there and 8000 here"):
        Model(checkpoint, audio_sample_rate=8000)


def test_threads_bound_a_checkpoint_that_torch_runs(tmp_path, monkeypatch):
    description = ModelDescription(QuartzNet(), describe().alphabet, QuartzNet.default_features)
    before, seen, forward = torch.get_num_threads(), [], JasperNetwork.forward
    monkeypatch.setattr(
        JasperNetwork, "forward", lambda *a: seen.append(torch.get_num_threads()) or forward(*a)
    )
    Model(random_checkpoint(tmp_path, description), threads=before + 1).log_probs(SPEECH[:4000])
    assert seen == [before + 1] and torch.get_num_threads() == before
