"""The Muon optimizer, for the hidden layers' matrices."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from deepspeech_pt.models.network import Network
from deepspeech_pt.models.out_of_memory import in_parts

_MOMENTUM = 0.9
_MUON_SIZE = 0.45  # an update's root mean square over the rate; AdamW's is about 0.2


class Muon(torch.optim.Optimizer):
    """Momentum, with each matrix's singular values brought near 1 (Jordan et al., 2024).

    torch's own works in bfloat16, which most CPUs only emulate, and on one matrix at a time.
    """

    def __init__(
        self,
        matrices: Sequence[Tensor],
        weight_decay: float,
        dtype: torch.dtype = torch.float32,
        bases: Mapping[Tensor, Tensor] | None = None,
        shares: Mapping[Tensor, float] | None = None,
    ) -> None:
        """`dtype` is that of the matrix products, and `bases` are `Network.input_bases`.

        `shares` are of the rate, for the matrices that do not take all of it.
        """
        self._dtype, self._shares = dtype, shares or {}
        self._bases = {matrix: basis.to(matrix.device) for matrix, basis in (bases or {}).items()}
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for matrix in matrices:
            by_shape.setdefault(_wide(matrix).shape, []).append(matrix)
        groups = [{"params": same} for same in by_shape.values()]
        super().__init__(groups or [{"params": []}], {"weight_decay": weight_decay})

    @torch.no_grad()
    def update(self, lr: float, is_finite: Tensor) -> None:
        """Changes nothing unless `is_finite`, which stays on the device."""
        taken = is_finite.float()
        for group in self.param_groups:
            if not (matrices := [p for p in group["params"] if p.grad is not None]):
                continue
            directions = []
            for matrix in matrices:
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                gradient, momentum = (
                    matrix.grad.nan_to_num_(0, 0, 0),
                    self.state[matrix]["momentum"],
                )
                momentum.lerp_(gradient, taken * (1 - _MOMENTUM))
                direction = gradient.lerp_(momentum, _MOMENTUM)
                if matrix in self._bases:
                    direction = direction @ self._bases[matrix].T
                directions.append(_wide(direction))
            size = taken * lr * _MUON_SIZE * directions[0].shape[1] ** 0.5
            parts = in_parts(partial(_orthogonalised, dtype=self._dtype), directions)
            updates = (update for part in parts for update in part.mul_(size))
            decay = taken * lr * group["weight_decay"]
            for matrix, update in zip(matrices, updates, strict=True):
                change = (update if len(update) == len(matrix) else update.T).reshape(matrix.shape)
                if matrix in self._bases:
                    change = change @ self._bases[matrix]
                share = self._shares.get(matrix, 1)
                matrix.mul_(1 - share * decay).sub_(change, alpha=share)


def _wide(matrix: Tensor) -> Tensor:
    flat = matrix.flatten(1)
    return flat.T if len(flat) > flat.shape[1] else flat


def _orthogonalised(directions: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """[count, rows, columns], by Newton-Schulz steps. Three are enough."""
    matrices = torch.stack(list(directions))
    matrices = (matrices / _sizes(matrices)).to(dtype)
    for step in range(3):
        gram = matrices @ matrices.mT
        if step == 0:  # a tighter bound on the largest singular value, which saves a step
            bound = _sizes(gram)
            gram, matrices = gram / bound, matrices / bound.sqrt()
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices.float()


def _sizes(matrices: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    return norms + 1e-12


def hidden_matrices(network: Network) -> set[nn.Parameter]:
    """Not the output layer, nor filters of a single channel, whose rows have no common space."""
    matrices = {p for p in network.parameters() if p.ndim > 1 and min(p.shape[:2]) > 1}
    return matrices - set(network.layers()[-1].parameters())
