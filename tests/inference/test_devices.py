"""A model runs on the GPU that it is given, or says why not."""

import numpy as np
import onnxruntime
import pytest
import torch

from deepspeech_pt import InputError, Model
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.inference import runtime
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
    np.testing.assert_allclose(found, expected, atol=0.05)  # cuDNN rounds to TF32


@pytest.mark.gpu
@needs_a_gpu
def test_a_stream_runs_on_the_gpu():
    before, model = torch.cuda.memory_allocated(), Model(MODEL, device="cuda")
    assert torch.cuda.memory_allocated() > before
    stream = model.createStream()
    for piece in np.array_split(SPEECH, 5):
        stream.feedAudioContent(piece)
    assert stream.finishStream() == Model(MODEL).stt(SPEECH)
