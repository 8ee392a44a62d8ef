import numpy as np
import pytest
import torch

from deepspeech_pt.training.muon import Muon
from tests.training.support import (
    assert_same_weights,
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


def test_a_basis_gives_the_steps_of_a_matrix_that_is_written_in_it():
    torch.manual_seed(0)
    basis, target = torch.randn(12, 12), torch.randn(5, 12)
    inner = torch.randn(5, 12, requires_grad=True)
    whole = (inner.detach() @ basis).requires_grad_()
    optimizers = Muon([inner], 0.1), Muon([whole], 0.1, bases={whole: basis})
    for _ in range(4):
        ((inner @ basis - target) ** 2 + (whole - target) ** 2).sum().backward()
        for optimizer in optimizers:
            optimizer.update(0.1, torch.tensor(True))
            optimizer.zero_grad()
    torch.testing.assert_close(whole, inner @ basis, atol=1e-4, rtol=0)


def test_muon_takes_nothing_from_a_step_that_is_not_finite():
    matrix = torch.ones(4, 4, requires_grad=True)
    muon = Muon([matrix], weight_decay=0.1)
    matrix.grad = torch.eye(4)
    muon.update(0.1, torch.tensor(True))
    before = matrix.detach().clone(), muon.state[matrix]["momentum"].clone()
    matrix.grad = torch.tensor([torch.nan, torch.inf, 1, 2]).repeat(4, 1)
    muon.update(0.1, torch.tensor(False))
    assert torch.equal(matrix, before[0]) and torch.equal(muon.state[matrix]["momentum"], before[1])


@pytest.mark.slow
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
