"""Models as the hub, its cache and other tools leave them."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.numpy
import torch
from huggingface_hub import errors

from deepspeech_pt import InputError
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.models.pretrained import Pretrained
from deepspeech_pt.text.alphabet import Alphabet
from tests.models.support import flags, saved_encoder, saved_model


def loaded(name, model="wav2vec2"):
    sizes = architecture_from(flags(model=model, pretrained=name))
    description = ModelDescription(sizes, Alphabet(tuple("ab ")), sizes.default_features)
    return Pretrained(sizes).as_model(description)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("model", ["wav2vec2", "encoder"])
def test_a_downloaded_model_opens_offline(tmp_path, monkeypatch, model):
    """The cache as `hf download` leaves it, with no record of the files that are absent."""
    repository, commit = tmp_path / "models--ana--xls-r", "0" * 40
    theirs, _ = saved_encoder(snapshot := repository / "snapshots" / commit, "xls-r")
    (snapshot / "model.safetensors").unlink()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="hf download ana/xls-r"):
        loaded("ana/xls-r", model)
    torch.save(theirs.state_dict(), snapshot / "pytorch_model.bin")
    stored = loaded("ana/xls-r", model)
    (found,) = (v for k, v in stored.weights.items() if "feature_projection.projection.w" in k)
    np.testing.assert_array_equal(found, theirs.wav2vec2.feature_projection.projection.weight.data)
    assert stored.description.architecture.base_model == "ana/xls-r"


@pytest.mark.parametrize(
    ("error", "advice"),
    [(errors.GatedRepoError, "accept its terms"), (errors.RepositoryNotFoundError, "is private")],
)
def test_a_gated_or_private_model_says_how_to_log_in(monkeypatch, error, advice):
    message = f"401 Client Error. (Request ID: Root=1-{'0' * 300})\n\nPlease log in."
    refusal = error(message, response=Mock(headers={}))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=refusal))
    with pytest.raises(InputError, match=f"{advice}.*hf auth login.*HF_TOKEN.*Please log in"):
        loaded("ana/model")


def test_a_faster_whisper_folder_is_named_for_what_it_is(tmp_path):
    (tmp_path / "config.json").write_text('{"alignment_heads": [[2, 2]], "suppress_ids": [1, 2]}')
    (tmp_path / "model.bin").write_bytes(b"\6\0\0\0")
    for model in ("encoder", "wav2vec2"):
        with pytest.raises(InputError, match=r"CTranslate2.*converted from"):
            loaded(tmp_path, model)


@pytest.mark.parametrize(("pad_token_id", "blank"), [(0, 0), (1, 0), (1, 1)])
def test_in_fairseqs_order_the_blank_is_the_row_that_was_trained(tmp_path, pad_token_id, blank):
    saved_model(tmp_path)
    edit(tmp_path / "vocab.json", **{"<s>": 0, "<pad>": 1})
    edit(tmp_path / "config.json", pad_token_id=pad_token_id)
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    weights["lm_head.bias"][[blank, 1 - blank]] = 9, -9
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    found = loaded(tmp_path).weights
    assert found["output.bias"][-1] == 9
    np.testing.assert_array_equal(found["output.weight"][-1], weights["lm_head.weight"][blank])
