"""Whisper's context: no training speech in it, but that speech's statistics."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.cli.export import COMMAND
from deepspeech_pt.models.network import restore_network
from deepspeech_pt.models.whisper_context import (
    clustered,
    holds_training_speech,
    with_synthetic_context,
)
from tests.models.support import SPEECH, loaded, our_layers, saved_encoder
from tests.support import FIXTURES
from tests.training.support import corpus, train_tiny

RELEASED = FIXTURES / "released" / "0.2.0" / "encoder"


def frames(context):
    """[layers, window, keys and values]"""
    return np.transpose(context, (0, 3, 1, 2, 4)).reshape(len(context), context.shape[3], -1)


def context_of(stored, samples):
    return frames(restore_network(stored).encoder.keys_and_values(torch.tensor(samples)).numpy())


def test_adapting_gives_the_speechs_statistics_and_nothing_of_its_order(tmp_path):
    saved_encoder(tmp_path, "whisper", max_source_positions=400)
    stored, draw = loaded(tmp_path), np.random.default_rng(0)
    size = stored.description.architecture.context_samples
    windows = [np.resize(np.roll(SPEECH, draw.integers(size)), size) for _ in range(6)]
    plain, adapted, reordered = (
        frames(with_synthetic_context(stored, given).weights["encoder.context"])
        for given in ([], windows, windows[::-1])
    )
    np.testing.assert_allclose(adapted, reordered, atol=1e-3)
    spoken = np.concatenate([context_of(stored, window) for window in windows], 1)
    for before, after, wanted in zip(plain, adapted, spoken, strict=True):
        np.testing.assert_allclose(after.mean(0), wanted.mean(0), atol=0.02)
        errors = [np.linalg.norm(np.cov(each.T) - np.cov(wanted.T)) for each in (before, after)]
        assert errors[1] < 0.2 * errors[0]


def test_clusters_keep_the_contexts_mean_and_a_lone_frame_that_draws_attention():
    context = np.random.default_rng(0).normal(size=(1, 2, 1, 200, 8)).astype(np.float32)
    context[0, 0, 0, 77] += 30
    means, counts = clustered(context, 5).values()
    assert counts.sum() == pytest.approx(200)
    np.testing.assert_allclose(
        counts[0] @ means[0] / 200, context[0, :, :, 20:].mean(2)[:, None], atol=1e-5
    )
    assert np.array_equal(means[0, :, 0, counts.argmin()], context[0, :, 0, 77])


def test_a_clip_that_fills_the_window_hears_nothing_of_the_clusters(tmp_path):
    saved_encoder(tmp_path, "whisper")
    whole, few = loaded(tmp_path), loaded(tmp_path, clusters=4)
    clips = [np.resize(SPEECH, whole.description.architecture.context_samples), SPEECH[:3000]]
    full, short = zip(our_layers(whole, clips), our_layers(few, clips), strict=True)
    torch.testing.assert_close(*full)
    assert not torch.allclose(*short, atol=1e-3)
    torch.testing.assert_close(short[1], our_layers(few, clips[1:])[0], atol=1e-4, rtol=0)


@pytest.mark.slow
def test_with_little_speech_the_context_is_the_same_for_everyone(tmp_path):
    saved_encoder(base := tmp_path / "whisper", "whisper")
    flags = {"model": "encoder", "pretrained": base, "freeze_encoder": True, "epochs": 0}
    rows = [corpus(tmp_path, 1, "first"), corpus(tmp_path, 1, "second", 1), corpus(tmp_path, 6)]
    first, second, adapted = (
        load_model(train_tiny(file.with_suffix(""), train_files=file, **flags).model)
        for file in rows
    )
    contexts = [stored.weights["encoder.context"] for stored in (first, second, adapted)]
    assert np.array_equal(*contexts[:2]) and not np.allclose(*contexts[1:], atol=0.01)
    assert not holds_training_speech(adapted.description)


@pytest.mark.slow
def test_a_released_checkpoints_speech_stays_out_of_its_exports(tmp_path, capsys):
    stored = load_model(RELEASED)
    flags = [
        "--checkpoint_dir",
        RELEASED,
        "--export_dir",
        tmp_path,
        "--export_format",
        "onnx,sherpa",
    ]
    assert COMMAND.run(list(map(str, flags))) == 0
    assert "synthetic speech in its place" in capsys.readouterr().err
    private, public = (
        s.weights["encoder.context"] for s in (stored, with_synthetic_context(stored))
    )
    for name in ("output_graph.onnx", "model.onnx"):
        content = onnx.load(tmp_path / name).SerializeToString()
        assert public[0, 1, 0, 5].tobytes() in content
        assert not any(row.tobytes() in content for row in private.reshape(-1, private.shape[4]))
    # All that it takes from the checkpoint's is the mean over time.
    shuffled = replace(
        stored, weights={**stored.weights, "encoder.context": private[:, :, :, ::-1].copy()}
    )
    np.testing.assert_allclose(
        with_synthetic_context(shuffled).weights["encoder.context"], public, atol=1e-5
    )


@pytest.mark.slow
def test_fine_tuning_a_released_checkpoint_replaces_its_speech(tmp_path):
    flags = dict.fromkeys(["alphabet_config_path", "n_hidden", "checkpoint_dir"])
    flags |= {"load_checkpoint_dir": RELEASED, "save_checkpoint_dir": tmp_path / "run"}
    before, after = load_model(RELEASED), load_model(train_tiny(tmp_path, epochs=1, **flags).model)
    assert holds_training_speech(before.description) > holds_training_speech(after.description)
    assert not np.allclose(
        *(each.weights["encoder.context"] for each in (before, after)), atol=0.01
    )
