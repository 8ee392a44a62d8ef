"""Memory that runs out in the middle of a run, and the trial that should prevent that."""

import numpy as np
import pytest
import torch

from deepspeech_pt import InputError
from deepspeech_pt.inference.runtime import TorchRuntime
from deepspeech_pt.models.encoder_head import ConformerHeadNetwork
from deepspeech_pt.models.network import Network, build_network
from deepspeech_pt.training import memory, muon
from tests.support import describe
from tests.training.support import (
    STEADY,
    assert_same_weights,
    bare_step,
    before_each_step,
    corpus,
    model_flags,
    train_tiny,
)

CUDA = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")


def run_out(monkeypatch, is_too_much, error=CUDA):
    """Fails in scoring a batch, or in training halfway through the backward pass."""
    loss, run, steps, failures = Network.loss, TorchRuntime._in_parts, [-1], []

    def fail(*_):
        failures.append(steps[-1])
        raise type(error)(*error.args)

    def limited(self, log_probs, *rest):
        if is_too_much(steps[-1], len(log_probs), failures):
            first = next(p for p in self.parameters() if p.requires_grad)
            hook = first.register_hook(lambda _: hook.remove() or fail())
        return loss(self, log_probs, *rest)

    def scored(self, forward, *batch):
        def limited(inputs, lengths):
            if is_too_much(steps[-1], len(inputs), failures):
                fail()
            return forward(inputs, lengths)

        return run(self, limited, *batch)

    before_each_step(monkeypatch, lambda _, __, step: steps.append(step))
    monkeypatch.setattr(Network, "loss", limited)
    monkeypatch.setattr(TorchRuntime, "_in_parts", scored)
    return failures


def test_a_run_whose_memory_shrinks_ends_as_an_undisturbed_one(tmp_path, monkeypatch, capsys):
    manifest = corpus(tmp_path, 10, seconds=1, transcripts=["one", "three", "a"])
    flags = STEADY | {"train_batch_size": 5, "dev_files": manifest, "test_files": manifest}
    undisturbed = train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole")
    failures = run_out(monkeypatch, lambda step, rows, _: step >= 1 and rows > 2)
    disturbed = train_tiny(tmp_path, **flags)
    assert_same_weights(tmp_path / "whole", tmp_path / "run", atol=1e-5)
    assert disturbed.tests[0].rows == 10
    assert disturbed.tests[0].loss == pytest.approx(undisturbed.tests[0].loss, rel=1e-5)
    for key in ("train_loss", "dev_loss"):
        assert disturbed.history[1][key] == pytest.approx(undisturbed.history[1][key], rel=1e-5)
    assert 1 in failures and 2 not in failures  # the smaller size is kept
    assert capsys.readouterr().err.count("Memory ran out") == 1


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("conformer", RuntimeError("MPS backend out of memory (MPS allocated: 17.94 GB")),
        ("quartznet", RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried")),
    ],
)
def test_a_passing_shortage_changes_no_draw_and_no_statistic(tmp_path, monkeypatch, name, error):
    corpus(tmp_path, 4, seconds=0.5, transcripts=["one", "two"])
    flags = model_flags(name, tmp_path) | {"epochs": 1, "n_hidden": 16, "dropout_rate": 0.2}
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole")
    failures = run_out(monkeypatch, lambda step, _, failed: step == 1 and not failed, error)
    train_tiny(tmp_path, **flags)
    assert failures == [1]
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


@pytest.mark.parametrize(("at_step", "clip"), [(1, "train"), (2, "dev")])
def test_a_clip_that_cannot_fit_alone_is_named(tmp_path, monkeypatch, at_step, clip):
    run_out(monkeypatch, lambda step, *_: step == at_step and torch.is_grad_enabled() == (step < 2))
    with pytest.raises(InputError, match=rf"{clip}\d\.wav .*line \d\) does not fit.*max_clip_sec"):
        train_tiny(tmp_path, dev_files=corpus(tmp_path, 2, "dev"))


def test_other_errors_are_not_taken_for_a_lack_of_memory(tmp_path, monkeypatch):
    failures = run_out(monkeypatch, lambda step, *_: step == 0, RuntimeError("illegal access"))
    with pytest.raises(RuntimeError, match="illegal access"):
        train_tiny(tmp_path)
    assert failures == [0]


def test_weights_that_do_not_fit_get_a_message(tmp_path, monkeypatch):
    def full(*_):
        raise CUDA

    monkeypatch.setattr(Network, "to", full)
    with pytest.raises(InputError, match=r"Memory ran out on cpu.*smaller model"):
        train_tiny(tmp_path)


def test_muon_and_the_encoding_cache_work_in_parts_too(tmp_path, monkeypatch):
    corpus(tmp_path, 3, seconds=0.5, transcripts=["one", "two"])
    flags = model_flags("encoder", tmp_path) | STEADY
    flags |= {"freeze_encoder": True, "speeds": 1, "epochs": 1, "optimizer": "muon"}
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole")
    refused = set()

    def one_at_a_time(owner, name, position):
        def limited(*arguments, **options):
            if len(arguments[position]) > 1:
                refused.add(name)
                raise torch.OutOfMemoryError
            return whole(*arguments, **options)

        whole = getattr(owner, name)
        monkeypatch.setattr(owner, name, limited)

    one_at_a_time(ConformerHeadNetwork, "encode", 1)
    one_at_a_time(muon, "_orthogonalised", 0)
    train_tiny(tmp_path, **flags)
    assert len(refused) == 2
    assert_same_weights(tmp_path / "whole", tmp_path / "run", atol=2e-3)  # the cache is in fp16


def test_the_trial_holds_the_gradients_that_a_batchs_later_parts_do():
    network, held = build_network(describe()), []
    trainable = [p for p in network.parameters() if p.requires_grad]
    network.lstm.register_forward_hook(
        lambda *_: held.extend(p.grad is not None for p in trainable)
    )
    assert memory._trial(bare_step(network))(2, 4000)
    assert held and np.all(held) and all(p.grad is None for p in trainable)
