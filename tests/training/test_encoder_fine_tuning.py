"""Training in which a pretrained encoder learns too."""

import numpy as np
import pytest
import torch

from deepspeech_pt.models.encoder_head import ConformerHeadNetwork
from tests.models.support import MMS, SPEECH, loaded, saved_encoder, saved_model
from tests.training.support import (
    before_each_step,
    saved,
    train_tiny,
)


@pytest.mark.parametrize("family", ["whisper", "wavlm", "w2v-bert"])
def test_fine_tuning_trains_the_head_first_and_then_the_encoder(tmp_path, monkeypatch, family):
    saved_encoder(tmp_path / "model", family)
    states = []
    before_each_step(
        monkeypatch,
        lambda o, *_: states.append({k: v.clone() for k, v in o.network.state_dict().items()}),
    )
    flags = {"head_only": 0.5, "layer_drop": 0, "gradient_checkpointing": True}
    train_tiny(tmp_path, model="encoder", pretrained=tmp_path / "model", **flags)

    def moved(step, part):
        keys = [key for key in states[0] if part in key]
        return max(float((states[step][key] - states[0][key]).abs().max()) for key in keys)

    assert moved(3, "encoder.") == 0 and moved(3, "output.") > 1e-3
    assert 0 < moved(5, ".layers.1.") < 2e-4


def test_fine_tuning_hides_frames_and_channels_as_fairseq_does(tmp_path, monkeypatch):
    saved_encoder(tmp_path, "hubert")
    network = ConformerHeadNetwork(loaded(tmp_path).description)
    network.configure(network.sizes.recipe())
    monkeypatch.setattr(network.encoder, "states", lambda latents, _, masked: (latents, masked))
    clip = torch.tensor(np.tile(SPEECH, 3))[None]
    latents, masked = network.encoder.masked_states(clip, torch.tensor([clip.shape[1]]))
    assert masked.float().mean() == pytest.approx(1 - np.exp(-0.65), abs=0.06)
    assert (latents == 0).all(1).float().mean() == pytest.approx(1 - np.exp(-0.25), abs=0.02)


@pytest.mark.parametrize(
    "flags", [{"model": "encoder"}, {"adapters_only": True, "n_hidden": None}], ids=["new", "own"]
)
def test_mms_learns_through_its_adapters(tmp_path, flags):
    before = saved_model(tmp_path / "model", **MMS).wav2vec2.state_dict()
    train_tiny(tmp_path, **flags, pretrained=tmp_path / "model", layer_drop=0)
    after = {key.partition(".")[2]: a for key, a in saved(tmp_path / "run").model.weights.items()}
    change = {key: np.abs(after[key] - before[key].numpy()).max() for key in before}
    assert {key for key in change if change[key]} == {key for key in change if "adapter" in key}
    assert max(change.values()) > 5e-4
    for file in (tmp_path / "run").glob("latest-*/*.safetensors"):
        assert b"q_proj" not in file.read_bytes()
