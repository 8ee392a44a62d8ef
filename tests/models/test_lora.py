"""Low-rank changes to a frozen encoder's upper layers, and the round that trains them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from deepspeech_pt import Model
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.lora import Lora, with_lora
from deepspeech_pt.models.network import restore_network
from deepspeech_pt.training import allowance, auto, auto_encoder
from tests.models.support import CLIPS, SPEECH, loaded, padded, saved_encoder
from tests.training.support import (
    assert_same_weights,
    corpus,
    interrupt_at,
    saved,
    script_dev_scores,
    train_tiny,
)


@pytest.fixture
def frozen(tmp_path):
    saved_encoder(whisper := tmp_path / "whisper", "whisper", encoder_layers=3)
    sets = {"train_files": corpus(tmp_path), "dev_files": corpus(tmp_path, 2, "dev", 6)}
    return sets | {"model": "encoder", "pretrained": whisper, "freeze_encoder": True, "speeds": 1}


def has_lora(run, kind):
    return saved(run, kind).model.description.architecture.has_lora


def test_it_is_the_layer_with_a_product_added_to_its_weights():
    lora, rows = Lora(layer := torch.nn.Linear(6, 5), 2), torch.randn(3, 6)
    torch.testing.assert_close(layer(rows), rows @ layer.weight.T + layer.bias)
    torch.nn.init.normal_(lora.up)
    merged = layer.weight + lora.up @ lora.down
    torch.testing.assert_close(layer(rows), rows @ merged.T + layer.bias)


@pytest.mark.parametrize("family", ["whisper", "wavlm", "w2v-bert"])
@torch.no_grad()
def test_the_published_encoders_cache_gives_what_the_changed_one_gives(tmp_path, family):
    saved_encoder(tmp_path, family)
    published = loaded(tmp_path, freeze_encoder=True)
    fresh, draw = with_lora(published, 4), np.random.default_rng(0)
    ups = {k: draw.normal(0, 0.1, v.shape) for k, v in fresh.weights.items() if k.endswith(".up")}
    before, at_first, after = (
        restore_network(each)
        for each in (published, fresh, replace(fresh, weights=fresh.weights | ups))
    )
    samples, lengths = padded(CLIPS)
    after.configure(Recipe(automatic_mixed_precision=False))
    expected = after(samples[..., None], lengths)
    found = after.from_encoder_outputs(before.encode(samples, lengths), lengths)
    for row, frames in enumerate(after.output_frames(lengths)):
        torch.testing.assert_close(found[row, :frames], expected[row, :frames], atol=1e-4, rtol=0)
    unchanged = before(samples[..., None], lengths)
    assert torch.equal(at_first(samples[..., None], lengths), unchanged)
    assert not torch.allclose(expected, unchanged, atol=1e-2)


@pytest.mark.slow
def test_a_stopped_round_resumes_to_the_same_bits_and_is_exported(
    tmp_path, frozen, monkeypatch, hearing
):
    flags, whole = frozen | {"epochs": 1, "lora_epochs": 2}, tmp_path / "whole"
    result = train_tiny(tmp_path, **flags, checkpoint_dir=whole)
    assert [record["epoch"] for record in result.history] == [1, 2, 3]
    interrupt_at(monkeypatch, tmp_path, result.history[1]["step"] - 2, **flags)
    run = tmp_path / "run"
    assert has_lora(run, "latest")
    train_tiny(tmp_path, **flags, load_evaluate="last", export_dir=tmp_path / "export")
    assert_same_weights(whole, run)
    weights = saved(run).model.weights
    assert all(weights[key].any() for key in weights if key.endswith(".up"))
    assert len(list(run.glob("frozen-*"))) == 1 and len(list(run.glob("encodings/*/*"))) == 8
    last = restore_network(load_model(run, prefer="last"))
    expected = last(torch.tensor(SPEECH)[None, :, None], torch.tensor([len(SPEECH)]))[0].detach()
    np.testing.assert_allclose(Model(tmp_path / "export").log_probs(SPEECH), expected, atol=2e-3)


@pytest.mark.slow
def test_the_head_alone_stays_where_dev_gains_nothing_and_the_run_can_go_on(
    tmp_path, frozen, monkeypatch
):
    scores = {"loss": 1, "wer": 1, "empty": 0}
    with monkeypatch.context() as patch:
        script_dev_scores(patch, [scores | {"cer": 0.2}, scores | {"cer": 0.3}])
        result = train_tiny(tmp_path, **frozen, epochs=1, lora_epochs=1)
    run = tmp_path / "run"
    assert (
        has_lora(run, "latest") and not load_model(result.model).description.architecture.has_lora
    )
    letters = [*load_model(run).description.alphabet.labels, "é"]
    (alphabet := tmp_path / "more.txt").write_text("\n".join(letters) + "\n", "utf-8")
    again = train_tiny(tmp_path, **frozen, epochs=1, alphabet_config_path=alphabet)
    assert len(again.history) == 3 and has_lora(run, "latest") > has_lora(run, "best")


@pytest.mark.parametrize(("flops", "expected"), [(1e12, True), (1e4, False)])
@pytest.mark.slow
def test_auto_adds_it_where_there_is_time(tmp_path, frozen, monkeypatch, flops, expected):
    monkeypatch.setattr(allowance, "_CPU_FLOPS", flops)
    monkeypatch.setattr(auto, "_MOST_EPOCHS", 1)
    monkeypatch.setattr(auto_encoder, "LORA_RECIPE", {"epochs": 1})
    train_tiny(tmp_path, **frozen | {"model": "auto", "epochs": None, "scorer": "none"})
    assert has_lora(tmp_path / "run", "latest") == expected
