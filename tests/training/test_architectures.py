"""Every architecture, at a tiny size, through the whole product."""

import json
import zipfile

import numpy as np
import pytest
import soundfile
import torch
import transformers

from deepspeech_pt import Model, train
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.cli import export, transcribe
from deepspeech_pt.config.flags import AUTO, MODELS
from deepspeech_pt.inference.acoustic import open_acoustic_model
from tests.models.support import MMS, saved_model, their_logits, tiny_config
from tests.support import DEMO, run
from tests.training.support import (
    STREAMING,
    assert_same_weights,
    corpus,
    interrupt_at,
    model_flags,
    saved,
    train_tiny,
)

RECOGNISERS = [name for name in MODELS if name != AUTO]


def clip(folder, number=0):
    return soundfile.read(folder / f"train{number}.wav", dtype="float32")[0]


@pytest.mark.parametrize("name", [*RECOGNISERS, STREAMING])
@pytest.mark.usefixtures("hearing")
@pytest.mark.slow
def test_training_under_spawn_resume_export_and_batching(name, tmp_path, monkeypatch, capsys):
    flags = model_flags(name, tmp_path)
    manifest, whole, resumed = corpus(tmp_path), tmp_path / "whole", tmp_path / "run"
    outcome = train_tiny(
        tmp_path,
        **flags,
        checkpoint_dir=whole,
        loader_processes=1,
        test_files=manifest,
        export_dir=tmp_path / "export",
        export_format="onnx",
    )
    assert outcome.history[1]["train_loss"] < outcome.history[0]["train_loss"]
    shown = saved(whole).model.description.architecture.name
    assert outcome.tests[0].rows == 6 and shown in (whole / "report.html").read_text()

    interrupt_at(monkeypatch, tmp_path, 3, **flags)
    if "pretrained" in flags:  # a checkpoint needs nothing of the model that it began with
        (tmp_path / "pretrained").rename(tmp_path / "gone")
    train_tiny(tmp_path, **flags)
    assert_same_weights(whole, resumed)

    arguments = ["--checkpoint_dir", whole, "--export_dir", tmp_path / "int8", "--export_quantize"]
    assert export.COMMAND.run(list(map(str, arguments))) == 0
    files = [tmp_path / folder / "output_graph.onnx" for folder in ("export", "int8")]
    assert files[1].stat().st_size < files[0].stat().st_size

    clips = [clip(tmp_path), clip(tmp_path, 1)[:7777], clip(tmp_path, 2)[3000:3555]]
    alone = [open_acoustic_model(whole).log_probs(samples) for samples in clips]
    for path, tolerance in [(whole, 1e-4), (files[0], 1e-3)]:
        batched = open_acoustic_model(path).log_probs_batch(clips)
        for found, expected in zip(batched, alone, strict=True):
            assert len(found) > 0
            np.testing.assert_allclose(found, expected, atol=tolerance)
    exact = np.concatenate(alone)
    rounded = np.concatenate(open_acoustic_model(files[1]).log_probs_batch(clips))
    # A model that ignored its audio would be off by all of the variation.
    assert np.linalg.norm(rounded - exact) < 0.2 * np.linalg.norm(exact - exact.mean(0))

    capsys.readouterr()
    arguments = ["--model", files[0], "--audio", tmp_path / "train0.wav", "--beam_width", 4]
    assert transcribe.COMMAND.run(list(map(str, arguments))) == 0
    assert capsys.readouterr().out.endswith("\n")
    if name not in ("deepspeech", STREAMING):
        with pytest.raises((InputError, RuntimeError), match="cannot stream"):
            Model(files[0]).createStream()


@pytest.mark.slow
def test_two_ranks_train_though_they_skip_different_layers(tmp_path):
    flags = model_flags("wav2vec2", tmp_path, **MMS) | {"layer_drop": 0.5}
    manifest = corpus(tmp_path, count=5)  # the last step leaves one rank without rows
    train_tiny(
        tmp_path,
        **flags,
        device="cpu,cpu",
        train_batch_size=1,
        dev_files=manifest,
        gradient_checkpointing=True,
    )
    first, last = (epoch["dev_loss"] for epoch in saved(tmp_path / "run").state["history"])
    assert last < first


@pytest.mark.slow
def test_two_ranks_train_a_conformer_through_its_flat_start_and_splices(tmp_path):
    manifest = corpus(tmp_path, count=5)  # the last step leaves one rank without rows
    flags = model_flags(STREAMING, tmp_path) | {"flat_start": 0.4, "train_batch_size": 1}
    train_tiny(tmp_path, **flags, device="cpu,cpu", dev_files=manifest)
    first, last = (epoch["dev_loss"] for epoch in saved(tmp_path / "run").state["history"])
    assert last < first


@pytest.mark.parametrize("frozen", [None, False])
def test_a_pretrained_feature_encoder_is_frozen_by_default(tmp_path, frozen):
    before = saved_model(tmp_path / "model").wav2vec2.state_dict(prefix="encoder.")
    flags = {"pretrained": tmp_path / "model", "n_hidden": None, "epochs": 1}
    train_tiny(tmp_path, **flags, freeze_feature_encoder=frozen)
    for key, after in saved(tmp_path / "run").model.weights.items():
        if key.startswith("encoder.") and key.endswith("weight"):
            is_frozen = "feature_extractor" in key and frozen is None
            assert np.array_equal(after, before[key]) == is_frozen, key


@pytest.mark.usefixtures("hearing")
@pytest.mark.slow
def test_a_fine_tuned_model_exports_as_a_folder_that_transformers_loads(tmp_path):
    manifest = corpus(tmp_path, transcripts=["да нет", "a.b"])
    flags = model_flags("wav2vec2", tmp_path) | {"train_files": manifest, "epochs": 1}
    (alphabet := tmp_path / "alphabet.txt").write_text("\n".join(" даетнa.b"), encoding="utf-8")
    for _ in range(2):  # the second replaces the first
        train_tiny(
            tmp_path,
            **flags,
            alphabet_config_path=alphabet,
            export_dir=tmp_path / "export",
            export_format="transformers",
            export_zip=True,
        )
    folder = tmp_path / "export" / "output_graph.transformers"
    processor = transformers.AutoProcessor.from_pretrained(folder)
    logits = their_logits(transformers.AutoModelForCTC.from_pretrained(folder), clip(tmp_path))
    ours = open_acoustic_model(tmp_path / "run").log_probs(clip(tmp_path))
    np.testing.assert_allclose(logits.log_softmax(-1), ours, atol=1e-3)
    assert processor.decode(torch.tensor([1, 1, 2, 9, 2, 0, 6, 7, 9, 8])) == "даа a.b"
    assert f"{folder.name}/vocab.json" in zipfile.ZipFile(tmp_path / "export.zip").namelist()

    tested = train(pretrained=tmp_path / "export", test_files=manifest, beam_width=4)
    expected = train(checkpoint_dir=tmp_path / "run", test_files=manifest, beam_width=4)
    assert tested.tests[0].loss == pytest.approx(expected.tests[0].loss, rel=1e-4)

    alphabet.write_text("\n".join(" даетнa.b|"), encoding="utf-8")
    export = {"export_dir": tmp_path / "no", "export_format": "transformers"}
    with pytest.raises(InputError, match=r"cannot hold the label \|"):
        train_tiny(tmp_path / "bar", **flags, **export, alphabet_config_path=alphabet)


def test_ds_check_counts_each_architectures_frames_without_torch(tmp_path):
    manifest = corpus(tmp_path, 2, transcripts=["ab" * 7, "ab" * 8], seconds=0.3)
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was loaded')")
    flags = ["--model", "wav2vec2", "--preset", tiny_config(tmp_path), "--json"]
    result = run("ds-check", manifest, *flags, status=1, env={"PYTHONPATH": str(tmp_path)})
    assert [json.loads(row)["problem"] for row in result.stdout.splitlines()] == [None, "too_short"]


@pytest.mark.parametrize(
    ("name", "mistake", "message"),
    [
        ("jasper", {"export_format": "pb"}, "DeepSpeech's network only"),
        ("wav2vec2", {"export_tflite": True}, "DeepSpeech's network only"),
        ("quartznet", {"export_format": "transformers"}, "has no quartznet network"),
        ("wav2vec2", {"export_format": "transformers", "bytes_output_mode": True}, "join bytes"),
        ("wav2vec2", {"augment": "frequency_mask"}, "reads waveforms"),
        ("jasper", {"gradient_checkpointing": True}, "does not apply to --model jasper"),
    ],
)
def test_what_an_architecture_cannot_do_is_refused_first(name, mistake, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_tiny(tmp_path, **model_flags(name, tmp_path) | mistake, export_dir=tmp_path / "out")
    assert not list((tmp_path / "run").glob("latest-*"))


@pytest.mark.download
@pytest.mark.slow
def test_the_published_english_model_transcribes_as_in_transformers():
    from huggingface_hub import snapshot_download

    from deepspeech_pt.decoding.greedy import greedy_text
    from deepspeech_pt.inference.acoustic import AcousticModel
    from tests.models.support import flags, pretrained_as_it_is

    name = "facebook/wav2vec2-base-960h"
    try:
        snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"needs {name} from Hugging Face: {error}")
    ours = AcousticModel(pretrained_as_it_is(flags(pretrained=name)))
    theirs = transformers.Wav2Vec2ForCTC.from_pretrained(name)
    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(name)
    clips = [soundfile.read(f, dtype="float32")[0] for f in sorted(DEMO.glob("clips/dev-*"))[:2]]
    for samples, log_probs in zip(clips, ours.log_probs_batch(clips), strict=True):
        expected = tokenizer.decode(their_logits(theirs, samples).argmax(-1))
        assert greedy_text(log_probs, ours.description.alphabet).strip() == expected.lower() != ""
