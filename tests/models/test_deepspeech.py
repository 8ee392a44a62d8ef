import numpy as np
import pytest
import torch

from deepspeech_pt.description.folding import fold_normalisation
from deepspeech_pt.models.interface import restore_network
from deepspeech_pt.models.stored import read_stored_model
from tests.support import describe, random_checkpoint


def by_the_book(weights, features, layer_norm):
    """DeepSpeech's network a frame at a time, with no normalisation of features."""

    def dense(name, x):
        x = np.clip(weights[f"{name}.linear.weight"] @ x + weights[f"{name}.linear.bias"], 0, 3)
        if layer_norm:
            x = (x - x.mean()) / np.sqrt(x.var() + 1e-12)
            x = x * weights[f"{name}.norm.weight"] + weights[f"{name}.norm.bias"]
        return x

    padded = np.pad(features.astype(np.float64), ((9, 9), (0, 0)))
    hidden = cell = np.zeros(32)
    for frame in range(len(features)):
        x = dense("layer_3", dense("layer_2", dense("layer_1", padded[frame : frame + 19].ravel())))
        gates = weights["lstm.weight_ih_l0"] @ x + weights["lstm.weight_hh_l0"] @ hidden
        i, f, g, o = np.split(gates + weights["lstm.bias_ih_l0"], 4)
        cell = cell / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        hidden = np.tanh(cell) / (1 + np.exp(-o))
        logits = weights["layer_6.weight"] @ dense("layer_5", hidden) + weights["layer_6.bias"]
        yield logits - np.log(np.exp(logits).sum())


@pytest.mark.parametrize("layer_norm", [False, True])
def test_a_padded_clip_matches_the_written_out_network_with_folded_weights(tmp_path, layer_norm):
    description = describe(layer_norm=layer_norm, relu_clip=3.0)
    stored = read_stored_model(random_checkpoint(tmp_path, description))
    inputs = 8 * torch.randn(2, 40, 26)
    inputs[0, 25:] = 0
    with torch.no_grad():
        log_probs = restore_network(stored)(inputs, torch.tensor([25, 40]))
    expected = by_the_book(fold_normalisation(stored.weights), inputs[0, :25].numpy(), layer_norm)
    np.testing.assert_allclose(log_probs[0, :25], list(expected), atol=1e-4)


def test_the_loss_is_a_whole_utterance_with_the_blank_last(tmp_path):
    network = restore_network(read_stored_model(random_checkpoint(tmp_path)))
    log_probs = torch.randn(1, 3, 29).log_softmax(-1)
    p = log_probs[0].exp()
    paths = [(1, 2, 28), (1, 28, 2), (28, 1, 2), (1, 1, 2), (1, 2, 2)]
    expected = -sum(p[0, a] * p[1, b] * p[2, c] for a, b, c in paths).log()
    loss = network.loss(log_probs, torch.tensor([3]), torch.tensor([1, 2]), torch.tensor([2]))
    assert loss.item() == pytest.approx(expected.item())
