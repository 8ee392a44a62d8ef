"""What happens within a run when data, gradients or memory misbehave."""

import numpy as np
import pytest
import soundfile
import torch

from deepspeech_pt import InputError
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.dataloading.batches import placeholder_batch
from deepspeech_pt.models.network import build_network
from deepspeech_pt.training import memory
from deepspeech_pt.training.metrics import MetricsLogger
from deepspeech_pt.training.schedule import lr_factor
from deepspeech_pt.training.state import RunState
from tests.corpus.support import indexed
from tests.support import describe
from tests.training.support import (
    STEADY,
    assert_same_weights,
    bare_step,
    before_each_step,
    corpus,
    history,
    saved,
    train_tiny,
)


def poison(steps):
    def action(optimizer, pieces, step):
        if step in steps:
            pieces[0].inputs[0, 0, 0] = np.nan

    return action


def test_three_rows_with_a_batch_size_of_16_train_and_each_is_scored_once(tmp_path):
    manifest = corpus(tmp_path, 3)
    sets = {"dev_files": manifest, "test_files": manifest}
    outcome = train_tiny(
        tmp_path, train_batch_size=16, dev_batch_size=2, test_batch_size=16, **sets
    )
    assert outcome.tests[0].rows == 3
    assert outcome.history[1]["dev_loss"] < outcome.history[0]["dev_loss"]
    assert outcome.tests[0].loss == pytest.approx(outcome.history[1]["dev_loss"], rel=1e-5)


def test_a_tempo_change_never_leaves_too_few_frames(tmp_path, capsys):
    corpus(tmp_path, 4, transcripts=["aabbccddeeffgghhii"], seconds=0.6)
    outcome = train_tiny(tmp_path, augment=["speed[factor=2]", "tempo[factor=4]"])
    assert np.isfinite(outcome.history[-1]["train_loss"])
    assert "Skip" not in capsys.readouterr().err


def test_one_nan_gradient_skips_the_step_and_names_its_files(tmp_path, monkeypatch, capsys):
    weights, rows = {}, {}

    def action(optimizer, pieces, step):
        poison({1})(optimizer, pieces, step)
        weights[step] = torch.nn.utils.parameters_to_vector(optimizer.network.parameters()).detach()
        rows[step] = pieces[0].rows

    before_each_step(monkeypatch, action)
    train_tiny(tmp_path)
    assert torch.equal(weights[1], weights[2]) and not torch.equal(weights[2], weights[3])
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "not finite" in line]
    assert all(f"train{row}.wav" in warning for row in rows[1])
    assert all(np.isfinite(record["train_loss"]) for record in history(tmp_path / "run"))


@pytest.mark.parametrize("rows", [4, 30])
def test_persistent_nan_gradients_stop_the_run_with_finite_weights(tmp_path, monkeypatch, rows):
    corpus(tmp_path, rows, transcripts=["a"], seconds=0.3)
    before_each_step(monkeypatch, poison(range(2, 1000)))
    with pytest.raises(InputError, match=r"not finite|could be learned"):
        train_tiny(tmp_path, train_batch_size=1, epochs=5)
    assert all(np.isfinite(w).all() for w in saved(tmp_path / "run").model.weights.values())


def test_non_finite_weights_are_never_saved(tmp_path, monkeypatch):
    def ruin(optimizer, pieces, step):
        if step == 5:
            optimizer.network.layer_6.bias.data[0] = np.inf

    before_each_step(monkeypatch, ruin)
    with pytest.raises(InputError, match="diverged"):
        train_tiny(tmp_path)
    assert saved(tmp_path / "run").state["step"] == 3


def test_a_file_that_goes_bad_is_skipped_and_named_once(tmp_path, monkeypatch, capsys):
    corpus(tmp_path, 12, seconds=0.5, transcripts=["a"])
    before_each_step(monkeypatch, lambda *_: (tmp_path / "train2.wav").unlink(missing_ok=True))
    assert len(train_tiny(tmp_path, epochs=3).history) == 3
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "Skipping" in line]
    assert "train.csv, line 4" in warning and "train2.wav" in warning


def test_empty_outputs_are_logged_explained_and_warned_of_at_export(tmp_path, capsys):
    corpus(tmp_path, transcripts=["ab", "cd", "ef"])
    flags = {"learning_rate": 0.01, "epochs": 4, "export_dir": tmp_path / "export"}
    assert train_tiny(tmp_path, **flags).history[-1]["train_sample_empty"] == 1
    lines = capsys.readouterr().err.splitlines()
    assert any("100% empty" in line for line in lines)
    assert sum("normal at first" in line for line in lines) == 1
    assert any(line.startswith("Warning") and "hears nothing" in line for line in lines)


@pytest.mark.slow
def test_a_long_outlier_is_named_and_refused_if_it_cannot_fit(tmp_path, monkeypatch, capsys):
    corpus(tmp_path, 21)
    soundfile.write(tmp_path / "train7.wav", np.tile(np.sin(np.arange(16000)) / 2, 150), 16000)
    with monkeypatch.context() as patch:
        patch.setattr(memory, "memory_bytes", lambda: 20e6)
        before_each_step(patch, lambda *_: pytest.fail("took a step"))
        with pytest.raises(InputError, match=r"train7\.wav .*line 9.* 150 s, too long"):
            train_tiny(tmp_path, train_batch_size=16)
    shapes = []
    before_each_step(
        monkeypatch, lambda _, pieces, __: shapes.extend(p.inputs.shape for p in pieces)
    )
    train_tiny(tmp_path, train_batch_size=16, epochs=1)
    assert "train7.wav" in capsys.readouterr().err
    assert max(rows for rows, frames, _ in shapes if frames > 1000) <= 2


def test_a_batch_too_large_for_memory_goes_in_parts_to_the_same_result(
    tmp_path, monkeypatch, capsys
):
    train_tiny(tmp_path, train_batch_size=6, **STEADY)
    monkeypatch.setattr(memory, "memory_bytes", lambda: 5e6)
    train_tiny(tmp_path, train_batch_size=6, checkpoint_dir=tmp_path / "small", **STEADY)
    assert "in parts" in capsys.readouterr().err
    assert_same_weights(tmp_path / "run", tmp_path / "small", atol=1e-5)


def test_ranks_on_one_machine_share_its_memory(tmp_path, monkeypatch):
    index, step = indexed(corpus(tmp_path)), bare_step(build_network(describe(n_hidden=16)))
    monkeypatch.setattr(memory, "memory_bytes", lambda: 20e6)
    assert memory.fit_to_memory(step, index, np.arange(6), ranks_here=1) is None
    assert memory.fit_to_memory(step, index, np.arange(6), ranks_here=4) < index.samples.sum()


def test_accumulating_equals_one_large_batch(tmp_path):
    train_tiny(tmp_path, train_batch_size=4, **STEADY)
    train_tiny(tmp_path, accumulate_steps=2, checkpoint_dir=tmp_path / "parts", **STEADY)
    assert_same_weights(tmp_path / "run", tmp_path / "parts", atol=1e-5)


def test_without_a_batch_size_batches_hold_seconds(tmp_path, monkeypatch):
    seconds = []
    before_each_step(monkeypatch, lambda _, p, __: seconds.append(p[0].inputs[..., 0].size / 50))
    train_tiny(tmp_path, train_batch_size=None, batch_seconds=6, augment="none")
    assert 3 < max(seconds) <= 6


def test_the_plain_recipe_is_adam_at_a_constant_rate_on_sorted_raw_features(tmp_path, monkeypatch):
    batches, networks = [], []

    def record(optimizer, pieces, step):
        batches.append(pieces[0])
        if not networks:
            networks.append(build_network(optimizer.network.description))
            networks[0].load_state_dict(optimizer.network.state_dict())

    before_each_step(monkeypatch, record)
    train_tiny(tmp_path, recipe="deepspeech", dropout_rate=0, epochs=1)
    (network,) = networks
    adam = torch.optim.Adam(network.parameters(), 0.001)
    for batch in batches:
        inputs, lengths, labels, counts = map(
            torch.tensor, (batch.inputs, batch.lengths, batch.labels, batch.label_lengths)
        )
        adam.zero_grad()
        network.loss(network(inputs, lengths), lengths, labels, counts).mean().backward()
        adam.step()
    weights = saved(tmp_path / "run").model.weights
    for key, expected in network.state_dict().items():
        np.testing.assert_allclose(weights[key], expected, atol=2e-5)
    assert (weights["feature_scale"] == 1).all()
    assert (longest := [batch.lengths.max() for batch in batches]) == sorted(longest)


def test_the_average_of_the_weights_is_what_is_saved(tmp_path, monkeypatch):
    biases = []
    before_each_step(monkeypatch, lambda it, *_: biases.append(it.network.layer_6.bias[-1].item()))
    train_tiny(tmp_path, average_weights=True, lr_decay="none", epochs=4)
    checkpoint = saved(tmp_path / "run")
    live = checkpoint.trainer_arrays["live/layer_6.bias"][-1]
    saved_bias = checkpoint.model.weights["layer_6.bias"][-1]
    recent = [*biases[-3:], live]
    assert saved_bias != live and min(recent) < saved_bias < max(recent)


def test_the_rate_warms_up_and_decays():
    progress = (0.05, 0.2, 0.4, 1)
    linear = [lr_factor(Recipe(warmup=0.2, lr_decay="linear"), p) for p in progress]
    cosine = [lr_factor(Recipe(warmup=0.2, lr_decay="cosine"), p) for p in progress]
    assert linear == pytest.approx([0.25, 1, 0.75, 0])
    assert cosine == pytest.approx([0.25, 1, 0.853553, 0])


def test_the_loss_falls_back_to_the_cpu_on_an_apple_gpu():
    class OnApple:
        device = torch.device("mps")

        def cpu(self):
            return log_probs

    log_probs = torch.randn(1, 5, 29).log_softmax(-1)
    rest = torch.tensor([5]), torch.tensor([3]), torch.tensor([1])
    network = build_network(describe())
    assert network.loss(OnApple(), *rest) == network.loss(log_probs, *rest)


def test_mixed_precision_scales_the_loss_and_skips_overflows():
    network = build_network(description := describe())
    optimizer = bare_step(network, half=torch.bfloat16)
    batch = placeholder_batch(description, 2, 4000)
    with torch.backends.mkldnn.flags(enabled=False):  # its LSTM has no bf16 on older CPUs
        losses = [optimizer.take([batch], 2, 0.01, step)[0] for step in range(5)]
        scale, batch.inputs[0, 0, 0] = optimizer.optimizer.scaler.get_scale(), np.nan
        assert not optimizer.take([batch], 2, 0.01, 5)[1].isfinite()
    assert losses[-1] < losses[0] and optimizer.optimizer.scaler.get_scale() == scale / 2
    assert all(parameter.isfinite().all() for parameter in network.parameters())


def test_a_network_too_large_for_memory_is_refused_before_it_is_built(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "memory_bytes", lambda: 6e9)
    with pytest.raises(InputError, match=r"1,590 million weights.* 6\.0\. Lower --n_hidden"):
        train_tiny(tmp_path, n_hidden=12000)


@pytest.mark.parametrize(
    ("errors", "warns"),
    [([1, 0.68, 0.67, 0.66], True), ([1, 0.9, 0.8, 0.7], False), ([0.4, 0.3, 0.3, 0.3], False)],
    ids=["stalled", "slow", "converged"],
)
def test_a_run_that_is_not_learning_says_so_once(tmp_path, capfd, errors, warns):
    state, logger = RunState(end_epoch=100), MetricsLogger(tmp_path, None, 0)
    for cer in [*errors, errors[-1] - 0.1 * (not warns)]:
        state.step += 200
        record = {"epoch": 1, "step": state.step, "seconds": 1, "learning_rate": 1, "dev_cer": cer}
        state.history.append(record)
        logger.record(state, "Epoch 1", 90)
    printed = capfd.readouterr().err
    assert printed.count("is not learning") == warns and "| 0:01:30 left" in printed
