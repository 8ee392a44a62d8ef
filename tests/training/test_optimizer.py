"""Muon, the flat start, and the choice of the best checkpoint."""

import numpy as np
import pytest
import torch

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.config.architectures import Conformer, DeepSpeech, Wav2Vec2
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.models.network import Network
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.training.losses import flat_start
from deepspeech_pt.training.optimizer import Muon
from deepspeech_pt.training.validation import Evaluator
from tests.training.support import (
    assert_same_weights,
    corpus,
    interrupt_at,
    saved,
    train_tiny,
)


@pytest.mark.parametrize("shape", [(8, 32), (32, 8), (8, 4, 3, 3)])
def test_muon_steps_along_the_gradients_singular_vectors_with_their_sizes_evened(shape):
    torch.manual_seed(0)
    wide = torch.randn(8, int(np.prod(shape)) // 8) * torch.logspace(0, -1, 8)[:, None]
    matrix = torch.zeros(shape, requires_grad=True)
    matrix.grad = (wide.T if shape[0] > 8 else wide).reshape(shape).clone()
    left, before, right = torch.linalg.svd(matrix.grad.flatten(1), full_matrices=False)
    Muon([matrix], weight_decay=0).update(1.0, torch.tensor(True))
    after = left.T @ -matrix.detach().flatten(1) @ right.T
    torch.testing.assert_close(after, after.diag().diag(), atol=1e-3, rtol=0)
    assert before.max() / before.min() > 8 and 0 < after.diag().max() / after.diag().min() < 1.9


def test_muon_takes_nothing_from_a_step_that_is_not_finite():
    matrix = torch.ones(4, 4, requires_grad=True)
    muon = Muon([matrix], weight_decay=0.1)
    matrix.grad = torch.eye(4)
    muon.update(0.1, torch.tensor(True))
    before = matrix.detach().clone(), muon.state[matrix]["momentum"].clone()
    matrix.grad = torch.tensor([torch.nan, torch.inf, 1, 2]).repeat(4, 1)
    muon.update(0.1, torch.tensor(False))
    assert torch.equal(matrix, before[0]) and torch.equal(muon.state[matrix]["momentum"], before[1])


def test_deepspeechs_network_resumes_exactly_with_muon_and_a_flat_start(tmp_path, monkeypatch):
    flags = {"optimizer": "muon", "flat_start": 0.8}
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole")
    interrupt_at(monkeypatch, tmp_path, 2, **flags)
    train_tiny(tmp_path, **flags)
    assert_same_weights(tmp_path / "whole", tmp_path / "run")
    arrays = saved(tmp_path / "run").trainer_arrays
    assert {"momentum/lstm.weight_hh_l0", "exp_avg/layer_6.weight"} <= arrays.keys()
    train_tiny(tmp_path, optimizer="adamw")  # a later stage may change its mind
    assert "momentum/lstm.weight_hh_l0" not in saved(tmp_path / "run").trainer_arrays


@pytest.mark.parametrize(
    "sizes",
    [DeepSpeech(), Conformer(), Wav2Vec2(config=dict(Wav2Vec2.base_config))],
    ids=lambda sizes: sizes.default_features.kind,
)
def test_the_flat_start_spreads_the_labels_over_the_loud_frames(sizes):
    """Two bursts of noise, of 0.6 s each, hold six labels each. The second has an echo."""
    samples = np.random.default_rng(0).normal(0, 0.1, 48000).astype("f")
    samples[:8000] = samples[17600:32000] = 0
    samples[41600:] *= 0.08
    description = ModelDescription(sizes, Alphabet(tuple("abcdefghijkl")), sizes.default_features)
    features = torch.from_numpy(FeatureExtractor(description.features)(samples))
    inputs = torch.stack([features, features])
    lengths = torch.tensor([len(features), len(features) // 2])
    inputs[1, lengths[1] :] = 0
    log_probs = torch.zeros(2, description.output_frames(48000), 13, requires_grad=True)
    labels, label_lengths = torch.arange(12), torch.tensor([12, 0])
    flat_start(Network(description), inputs, log_probs, lengths, labels, label_lengths).backward()
    pull = -log_probs.grad[0]
    assert pull[[26, 53, 101, 128]].argmax(1).tolist() == [0, 5, 6, 11]
    assert pull[[*range(60, 95), *range(133, len(pull))]].abs().max() < 0.02 * pull.max()
    assert not pull[:, -1].any() and not log_probs.grad[1].any()


@pytest.mark.parametrize(("best_by", "epoch"), [("loss", 1), ("cer", 3)])
def test_the_best_checkpoint_is_chosen_by_the_score_asked_for(
    best_by, epoch, tmp_path, monkeypatch
):
    scores = iter([(1.0, 0.9), (2.0, 0.5), (3.0, 0.5), (4.0, 0.6)])

    def scripted(*_, **__):
        loss, cer = next(scores)
        return {"loss": loss, "cer": cer, "wer": 1.0, "empty": 0.0}

    monkeypatch.setattr(Evaluator, "scores", scripted)
    train_tiny(tmp_path, dev_files=corpus(tmp_path, 2), epochs=4, best_by=best_by)
    assert saved(tmp_path / "run", "best").state["epoch"] == epoch
