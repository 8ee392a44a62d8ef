"""A model runs on the GPU that it is given, or says why not."""

import numpy as np
import onnxruntime
import pytest
import torch

from deepspeech_pt import InputError, Model
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.inference import runtime
from deepspeech_pt.inference.acoustic import AcousticModel, FrameStream
from tests.inference.support import MODEL, RATE, RECORDING, SPEECH, export
from tests.support import FIXTURES, run
from tests.training.fake_gpu import fake_gpu

VARIED = FIXTURES / "varied"
CHECKPOINTS = pytest.mark.parametrize(
    "path",
    [VARIED / name for name in ("deepspeech", "jasper", "quartznet", "wav2vec2")]
    + [
        FIXTURES / "released" / "0.2.0" / name
        for name in ("conformer", "conformer-streaming", "encoder")
    ],
    ids=lambda path: path.name,
)
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda:0,cuda:1", "", None])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(InputError, match="must be cpu, cuda or cuda:N"):
        Model(MODEL, device=device)


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        (VARIED / "jasper", "torch sees"),
        (VARIED / "deepspeech.pb", "torch sees"),
        (VARIED / "jasper.onnx", "onnxruntime-gpu"),
        (VARIED / "deepspeech-int8.onnx", "is int8"),
    ],
)
def test_a_gpu_that_is_not_to_be_had_is_an_error(path, reason):
    with pytest.raises(InputError, match=f"cannot run on cuda:99: .*{reason}.*--device cpu"):
        Model(path, device=torch.device("cuda", 99))


@pytest.mark.parametrize("command", ["ds-transcribe", "ds-align"])
def test_the_commands_take_the_flag(command, tmp_path):
    (text := tmp_path / "text.txt").write_text("please call")
    flags = ["--model", VARIED / "deepspeech-int8.onnx", "--audio", RECORDING, "--device", "CUDA"]
    result = run(command, *flags, *["--text", text] * (command == "ds-align"), status=2)
    assert "cannot run on cuda:0" in result.stderr and not result.stdout


def test_onnx_runtime_may_not_fall_back_to_the_cpu(monkeypatch):
    """As onnxruntime-gpu does where CUDA's libraries are missing."""
    session = onnxruntime.InferenceSession(VARIED / "jasper.onnx")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_, **__: session)
    for cuda, wanted in [("12.6", "<1.27"), ("13.0", ">=1.27")]:
        monkeypatch.setattr(torch.version, "cuda", cuda)
        with pytest.raises(InputError, match=f"could not load CUDA.*onnxruntime-gpu{wanted}"):
            Model(VARIED / "jasper.onnx", device="cuda")


@CHECKPOINTS
def test_no_tensor_is_left_on_the_cpu(path, monkeypatch):
    stored = load_model(path)
    description = stored.description
    frames = 8000 if description.features.kind == "waveform" else 60
    features = np.ones((2, frames, description.features.width), np.float32)

    def outputs(model):
        if description.architecture.chunking:
            return model.step(features, model.initial_state(2))[0]
        return model.run(features, np.array([frames, frames // 2]))

    expected = outputs(runtime.TorchRuntime.of(stored))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with fake_gpu("cuda") as gpu:
        found = outputs(runtime.runtime_for(stored, device="cuda"))
    assert "_log_softmax" in gpu.operations
    assert not [fault for fault in gpu.faults if fault[0] == "mixed devices"]
    np.testing.assert_allclose(found[:, : expected.shape[1]], expected, atol=1e-3)  # less padding


def streamed_and_whole(model):
    """Streams alone and in changing batches, then clips that leave their batch one by one."""
    clips = [np.resize(SPEECH, length) / np.float32(32768) for length in (120000, 40000, 9000)]
    streams, found = [model.stream() for _ in clips], []
    for stream, clip in zip(streams, clips, strict=True):
        stream.feed(clip[:20000])
        found.append(stream.take())
        stream.feed(clip[20000:])
    found += FrameStream.take_together(streams) + FrameStream.rest_together(streams)
    features = [model.features(clip) for clip in clips]
    return np.concatenate(found + model.run_in_steps(features, 0, len(features[0]))[0])


STREAMING = pytest.mark.parametrize(
    "path",
    [VARIED / "deepspeech", FIXTURES / "released" / "0.2.0" / "conformer-streaming"],
    ids=lambda path: path.name,
)


@STREAMING
def test_only_features_and_outputs_cross_to_a_card(path, monkeypatch):
    stored = load_model(path)
    (on_cpu := runtime.TorchRuntime.of(stored)).call_size = runtime._ON_A_GPU
    expected = streamed_and_whole(AcousticModel(stored, on_cpu))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with fake_gpu("cuda") as gpu:
        model, steps = AcousticModel(stored, runtime.runtime_for(stored, device="cuda")), []
        step = model.runtime.network.step

        def watched(features, state):
            steps.append(torch.backends.cuda.matmul.allow_tf32)
            return step(features, state)

        model.runtime.network.step = watched
        gpu.forget()
        found = streamed_and_whole(model)
    assert all(steps) and gpu.downloads == len(steps)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_card_is_given_hundreds_of_clips_and_thousands_of_frames_a_call():
    model, shapes = AcousticModel(load_model(VARIED / "deepspeech")), []
    step, model.runtime.call_size = model.runtime.step, runtime._ON_A_GPU

    def watched(features, state):
        log_probs, state = step(features, state)
        shapes.append(log_probs.shape[:2])
        return log_probs, state

    model.runtime.step = watched
    clip = np.zeros(70 * model.description.features.step_samples, np.float32)
    model.log_probs_batch([clip] * 256)
    assert shapes[0] == (256, 64) and len(shapes) == 2


def test_onnx_runtime_gives_the_same_with_its_state_bound_to_a_device():
    """The calls are those for a card, with the CPU named in its place."""
    model = AcousticModel(load_model(VARIED / "deepspeech"))
    expected = streamed_and_whole(model)
    model.runtime._card = "cpu", 0
    np.testing.assert_array_equal(streamed_and_whole(model), expected)
    (stream := model.stream()).feed(np.zeros(20000, np.float32))
    stream.take()
    assert all(isinstance(part, onnxruntime.OrtValue) for part in stream._state)


@pytest.mark.gpu
@needs_a_gpu
@STREAMING
@pytest.mark.parametrize("exported", [False, True], ids=["checkpoint", "onnx"])
def test_a_state_on_a_gpu_gives_what_one_on_the_cpu_does(path, exported, tmp_path):
    if exported and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    stored = load_model(export(path, tmp_path) if exported else path)
    there, here = (runtime.runtime_for(stored, device=device) for device in ("cuda", "cpu"))
    here.call_size = there.call_size
    found, expected = (streamed_and_whole(AcousticModel(stored, each)) for each in (there, here))
    np.testing.assert_allclose(found, expected, atol=0.05)


@pytest.mark.gpu
@needs_a_gpu
@CHECKPOINTS
@pytest.mark.parametrize("exported", [False, True], ids=["checkpoint", "onnx"])
def test_a_gpu_gives_what_the_cpu_does(path, exported, tmp_path):
    if exported and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    path = export(path, tmp_path) if exported else path
    found, expected = (
        Model(path, device).log_probs(SPEECH, sample_rate=RATE) for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(found, expected, atol=0.05)  # products round to TF32


@pytest.mark.gpu
@needs_a_gpu
def test_a_stream_runs_on_the_gpu():
    before, model = torch.cuda.memory_allocated(), Model(MODEL, device="cuda")
    assert torch.cuda.memory_allocated() > before
    stream = model.createStream()
    for piece in np.array_split(SPEECH, 5):
        stream.feedAudioContent(piece)
    assert stream.finishStream() == Model(MODEL).stt(SPEECH)
