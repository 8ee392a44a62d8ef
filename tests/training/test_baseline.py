"""--pretrained WHISPER --language, with the published tiny Whisper."""

import json
import sys

import numpy as np
import pytest

from deepspeech_pt import Model
from deepspeech_pt.base.errors import InputError
from tests.decoding.support import demo_clip
from tests.serving.support import running, wav
from tests.training.support import corpus, reuse_packed, train_tiny

WHISPER = {"model": "auto", "pretrained": "openai/whisper-tiny", "encoder_layers": 1, "epochs": 1}
NO_TORCH = "import sys; sys.modules |= dict.fromkeys(['torch', 'transformers', 'onnx'])"


@pytest.mark.download
@pytest.mark.slow
def test_a_model_that_has_learnt_nothing_is_still_stock_whisper(
    tmp_path, monkeypatch, capsys, tiny_whisper
):
    reuse_packed(monkeypatch, tiny_whisper)
    dev, test = corpus(tmp_path, 2, "dev", 10), corpus(tmp_path, 1, "test", 20)
    export = tmp_path / "model"
    flags = {
        "dev_files": dev,
        "test_files": test,
        "speeds": 1,
        "scorer": "none",
        "export_dir": export,
    }
    result = train_tiny(tmp_path, language="English", **WHISPER, **flags)
    assert result.history[-1]["dev_cer"] > 0.7 and result.tests[0].cer < 0.4
    assert "Training has not improved on stock Whisper" in capsys.readouterr().err
    assert "On 2 dev rows, stock openai/whisper-tiny has WER" in result.report.read_text()
    assert json.loads((tmp_path / "run" / "joint.json").read_text())["language"] == "en"

    model, (samples, _) = Model(export), demo_clip(2)
    assert (said := model.stt(samples)).endswith("eggs and my chair")
    assert model.stt(samples, phrases=["yes", "no"]) in ("", "yes", "no")
    noise = np.random.default_rng(0).normal(0, 0.05, 5 * 16000).astype(np.float32)
    assert model.stt(noise) == model.stt(0 * noise) == ""
    with running(model=export, prelude=NO_TORCH) as server:
        assert server.transcribe(wav(samples, 16000)).text == said

    (export / "output_graph.whisper").unlink()
    with pytest.raises(InputError, match=r"output_graph\.whisper is missing"):
        Model(export)
    assert Model(export, ctc_weight=1).stt(samples) != said


@pytest.mark.download
@pytest.mark.slow
def test_without_a_language_it_names_one_that_whisper_can_write(
    tmp_path, monkeypatch, capsys, tiny_whisper
):
    reuse_packed(monkeypatch, tiny_whisper)
    monkeypatch.setattr("deepspeech_pt.training.pipeline.encode", lambda *_: sys.exit())
    for name, transcripts, is_named in [("known", None, True), ("other", ["zzz qqq"], False)]:
        manifest = corpus(tmp_path / name, 2, transcripts=transcripts)
        with pytest.raises(SystemExit):
            train_tiny(tmp_path / name, train_files=manifest, **WHISPER | {"model": "encoder"})
        assert ("Add --language en " in capsys.readouterr().err) == is_named


@pytest.mark.download
@pytest.mark.slow
def test_a_language_that_whisper_lacks_is_refused_before_any_work(tmp_path, tiny_whisper):
    with pytest.raises(InputError, match="does not know --language mdw"):
        train_tiny(tmp_path, language="mdw", **WHISPER)
    assert not list(tmp_path.glob("run/latest-*"))


def test_a_language_needs_a_whisper(tmp_path):
    with pytest.raises(InputError, match="--language is for Whisper's decoder"):
        train_tiny(tmp_path, language="en")
