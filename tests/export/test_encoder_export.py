"""The ONNX export of --model encoder."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from deepspeech_pt import Model
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.exported import ExportInfo
from deepspeech_pt.export.exporter import export_model
from deepspeech_pt.export.onnx_file import write_onnx
from deepspeech_pt.export.settings import ExportSettings
from deepspeech_pt.inference.acoustic import AcousticModel, open_acoustic_model
from tests.models.support import CLIPS, SPEECH, loaded, saved_encoder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "int8"), [("whisper", True), ("wavlm", False), ("w2v-bert", False)]
)
def test_an_export_holds_the_features_too_for_clips_of_any_length(tmp_path, family, int8):
    saved_encoder(tmp_path, family)
    stored, file = loaded(tmp_path, 4 * (family == "whisper")), tmp_path / "model.onnx"
    write_onnx(stored, ExportInfo(stored.description, quantized=int8), file)
    # Whisper's tiny window is 0.8 s. A tone under a loud one is what int8 features would lose.
    time = np.arange(9000, dtype=np.float32) / 16000
    tones = [0.9 * np.sin(2000 * time) + 1e-3 * np.sin(30000 * time**2)] if int8 else []
    clips = [SPEECH, *CLIPS, *tones]
    exported, original = open_acoustic_model(file), AcousticModel(stored)
    for clip, found in zip(clips, exported.log_probs_batch(clips), strict=True):
        np.testing.assert_allclose(found, original.log_probs(clip), atol=0.02 if int8 else 2e-3)


@pytest.mark.slow
def test_int8_keeps_whispers_context_in_half_precision(tmp_path):
    saved_encoder(tmp_path, "whisper", d_model=128, encoder_layers=1, max_source_positions=4096)
    stored, file = loaded(tmp_path), tmp_path / "model.onnx"
    write_onnx(stored, ExportInfo(stored.description, quantized=True), file)
    assert file.stat().st_size < 0.6 * sum(array.nbytes for array in stored.weights.values())


@pytest.mark.slow
def test_weights_too_large_for_one_file_go_beside_the_graph(tmp_path, monkeypatch):
    saved_encoder(whisper := tmp_path / "whisper", "whisper")
    stored, folder = loaded(whisper), tmp_path / "export"
    graph, data = folder / "output_graph.onnx", folder / "output_graph.onnx.data"
    with monkeypatch.context() as patch:
        patch.setattr("deepspeech_pt.export.onnx_file.LARGEST_GRAPH", 10**5)
        export_model(stored, ExportSettings(export_dir=folder, export_zip=True))
    assert data.stat().st_size > graph.stat().st_size
    assert len(list(folder.iterdir())) == 3  # with the card
    expected = AcousticModel(stored).log_probs(SPEECH)
    for path in (folder, tmp_path / "export.zip"):
        np.testing.assert_allclose(Model(path).log_probs(SPEECH), expected, atol=2e-3)

    data.write_bytes(data.read_bytes()[::-1])
    with pytest.raises(InputError, match=r"onnx\.data holds the weights .* is damaged"):
        open_acoustic_model(folder)
    with pytest.raises(InputError, match=r"onnx\.data holds the weights .* is missing"):
        open_acoustic_model(Path(shutil.copy(graph, tmp_path)))
    export_model(stored, ExportSettings(export_dir=folder))
    assert not data.exists()

    np.save(tmp_path / "speech.npy", SPEECH)
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None, huggingface_hub=None)\n"
        "import deepspeech_pt, numpy\n"
        "print(len(deepspeech_pt.Model('export').log_probs(numpy.load('speech.npy'))))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == len(
        expected
    )
