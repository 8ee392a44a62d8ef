import numpy as np
import pytest
import torch

from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.checkpoints.tensorflow.variables import fold_normalisation
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.network import BatchTensors, build_network, restore_network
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
    stored = load_model(random_checkpoint(tmp_path, description))
    inputs = 8 * torch.randn(2, 40, 26)
    inputs[0, 25:] = 0
    with torch.no_grad():
        log_probs = restore_network(stored)(inputs, torch.tensor([25, 40]))
    expected = by_the_book(fold_normalisation(stored.weights), inputs[0, :25].numpy(), layer_norm)
    np.testing.assert_allclose(log_probs[0, :25], list(expected), atol=1e-4)


def test_the_loss_is_a_whole_utterance_with_the_blank_last(tmp_path):
    network = restore_network(load_model(random_checkpoint(tmp_path)))
    log_probs = torch.randn(1, 3, 29).log_softmax(-1)
    p = log_probs[0].exp()
    paths = [(1, 2, 28), (1, 28, 2), (28, 1, 2), (1, 1, 2), (1, 2, 2)]
    expected = -sum(p[0, a] * p[1, b] * p[2, c] for a, b, c in paths).log()
    loss = network.loss(log_probs, torch.tensor([3]), torch.tensor([1, 2]), torch.tensor([2]))
    assert loss.item() == pytest.approx(expected.item())


def test_the_lead_in_counts_only_alignments_that_start_with_blanks():
    network = build_network(describe())
    network.configure(Recipe(lead_in=160))
    torch.manual_seed(0)
    logits = torch.randn(3, 40, 29, requires_grad=True)
    lengths, counts = torch.tensor([40, 10, 5]), torch.tensor([3, 3, 3])
    labels = torch.tensor([1, 2, 3, 4, 5, 6, 7, 7, 7])

    def by_cutting(clip, wait):
        log_probs = logits[clip, : lengths[clip]].log_softmax(-1)
        rest, spoken = log_probs[wait:], labels[3 * clip :][:3]
        loss = torch.nn.functional.ctc_loss(rest, spoken, [len(rest)], [3], 28, "sum")
        return loss - log_probs[:wait, 28].sum()

    for training, waits in [(True, [8, 2, 0]), (False, [0, 0, 0])]:
        found = network.train(training).loss(logits.log_softmax(-1), lengths, labels, counts)
        expected = torch.stack([by_cutting(*pair) for pair in enumerate(waits)])
        torch.testing.assert_close(found, expected)
        gradients = [torch.autograd.grad(loss.sum(), logits)[0] for loss in (found, expected)]
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def padded_pair():
    torch.manual_seed(0)
    inputs, counts = torch.randn(2, 200, 26), torch.tensor([3, 2])
    inputs[1, 120:] = 0
    return BatchTensors(inputs, torch.tensor([200, 120]), torch.tensor([1, 2, 3, 4, 5]), counts)


def test_spliced_frames_keep_their_share_of_the_alignments(monkeypatch):
    """Each frame is marked with its number, and the top layers answer by that mark."""
    network, batch = build_network(describe()).train(), padded_pair()
    network.configure(Recipe(splice=1))
    path = torch.full((400,), 28)
    path[[10, 90, 150, 230, 300]] = batch.labels
    logits, heard = (30.0 * torch.nn.functional.one_hot(path, 29)).requires_grad_(), []

    def by_the_marks(hidden, _):
        heard.append(hidden[..., 0].T)
        return logits[heard[-1]].log_softmax(2), []

    monkeypatch.setattr(
        network, "_below_lstm", lambda _: torch.arange(400).view(2, 200, 1).transpose(0, 1)
    )
    monkeypatch.setattr(network, "_from_lstm", by_the_marks)
    assert network.training_pass(batch, True).auxiliary < 1e-3
    order = heard[1].flatten()
    assert sorted(order.tolist()) == list(range(320)) and 5 < (order.diff() != 1).sum() < 30


def test_voices_vary_only_in_training_and_padding_stays_zero(monkeypatch):
    network, batch, seen = build_network(describe()), padded_pair(), []
    below = network._below_lstm
    monkeypatch.setattr(network, "_below_lstm", lambda x: seen.append(x[:, 9:-9]) or below(x))
    for training, strength in (False, 1), (True, 1e-6), (True, 1):
        network.configure(Recipe(voice_variation=strength))
        network.train(training).training_pass(batch, False)
    changes = [float((each - batch.inputs).std()) for each in seen]
    assert changes[0] == 0 and changes[1] < 1e-4 and changes[2] > 0.1
    assert not seen[2][1, 120:].any()
