"""One update of the network at a time, and the tensors that resume it."""

import copy
import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from deepspeech_pt.checkpoints.checkpoint import Arrays
from deepspeech_pt.config.model import AdamState
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.dataloading.loader import Batch
from deepspeech_pt.models.network import Network
from deepspeech_pt.training.data import placeholder_batch, to_arrays, to_device
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.losses import Losses

_ADAM_FIELDS = ("step", "exp_avg", "exp_avg_sq")
_MOMENTUM = 0.9
_MUON_SIZE = 0.45  # an update's root mean square over the rate; AdamW's is about 0.2
_AVERAGING_POWER = 16  # the average spans about the last 1/16 of the steps so far


class Optimizer:
    def __init__(
        self, network: Network, recipe: Recipe, world: World, half: torch.dtype | None = None
    ) -> None:
        """`half` is the type for mixed precision, if any."""
        network.configure(recipe)
        self.averaged = copy.deepcopy(network).to(world.device) if recipe.average_weights else None
        self.network = network.to(world.device)
        self.scaler = torch.amp.GradScaler(world.device.type, enabled=half is not None)
        self._recipe, self._team, self._half = recipe, world, half
        self._trainable = {k: p for k, p in network.named_parameters() if p.requires_grad}
        keys = network.pretrained_keys()
        pretrained: set[Tensor] = {p for key, p in self._trainable.items() if key in keys}
        hidden = _hidden_matrices(network) if recipe.optimizer == "muon" else set()
        self._matrices = hidden - pretrained
        self._muon = Muon(
            [p for p in self._trainable.values() if p in self._matrices], recipe.weight_decay
        )
        others = [p for p in self._trainable.values() if p not in self._matrices]
        gentle, others = ([p for p in others if (p in pretrained) == is_] for is_ in (True, False))
        groups: list[dict[str, Any]] = [
            {"params": [p for p in others if p.ndim > 1]},
            {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0},
        ]
        if gentle:
            share = (recipe.encoder_learning_rate or recipe.learning_rate) / recipe.learning_rate
            groups.append({"params": gentle, "weight_decay": 0, "share": share})
        self._adam = torch.optim.AdamW(
            groups,
            betas=(recipe.beta1, recipe.beta2),
            eps=recipe.epsilon,
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self._guide = 0.0
        self._losses = Losses(network)
        self._shared_losses: DistributedDataParallel | None = None
        if world.size > 1:
            shared = Losses(network, touch_all=network.skips_parameters)
            self._shared_losses = DistributedDataParallel(shared, **_without_buffer_sync())

    @property
    def result(self) -> Network:
        """The network that is scored, saved as the model, and exported."""
        return self.averaged or self.network

    @property
    def unallocated_bytes(self) -> int:
        """What the moments will take, at most, once the first update has made them."""
        made = self._adam.state.keys() | self._muon.state.keys()
        return sum(2 * p.nbytes for p in self._trainable.values() if p not in made)

    def set_progress(self, progress: float) -> None:
        """Called before each step, with the share of the run that is done."""
        self.network.set_progress(progress)
        flat_start = self._recipe.flat_start
        self._guide = 1 - progress / flat_start if progress < flat_start else 0.0

    def update(self, pieces: Sequence[Batch], rows: int, rate: float, step: int) -> Tensor:
        """Learn from this rank's pieces of a global batch of `rows` clips.

        Returns [this rank's summed loss, the global gradient norm], without waiting for the device.
        A norm that is not finite means that the update was skipped, on every rank alike.
        """
        self.network.train()
        loss = self._accumulate(pieces, self._team.size / rows)
        self.scaler.unscale_(self._adam)
        self.scaler.unscale_(self._muon)
        parameters = list(self._trainable.values())
        limit = self._recipe.clip_gradient_norm or torch.finfo(torch.float32).max
        norm = nn.utils.clip_grad_norm_(parameters, limit)
        for group in self._adam.param_groups:
            group["lr"] = rate * group.get("share", 1)
        # As GradScaler does: the fused kernel skips the update on the device.
        self._adam.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
        self._adam.step()
        self._muon.update(rate, norm.isfinite())
        self.scaler.update()
        self.network.zero_grad()
        self._average(step)
        return torch.stack([loss.to(norm.device), norm])

    def rehearse(self, batch: Batch) -> None:
        """Do a step's work on this rank alone, and keep nothing of it."""
        buffers = [buffer.clone() for buffer in self.network.buffers()]
        self.network.train()
        try:
            self._loss(self._losses, batch).backward()  # type: ignore[no-untyped-call]
        finally:
            self.network.zero_grad()
            for buffer, before in zip(self.network.buffers(), buffers, strict=True):
                buffer.copy_(before)

    def arrays(self) -> Arrays:
        """What resuming needs besides the weights of `result`."""
        tensors = {
            f"{field}/{key}": value
            for key, parameter in self._trainable.items()
            for optimizer in (self._adam, self._muon)
            for field, value in optimizer.state.get(parameter, {}).items()
        }
        if self.averaged:
            tensors |= {
                f"live/{key}": value for key, value in self.network.changing_state().items()
            }
        return to_arrays(tensors)

    def restore(self, arrays: Arrays) -> None:
        live = {k.removeprefix("live/"): v for k, v in arrays.items() if k.startswith("live/")}
        if live:
            tensors = {key: torch.tensor(array) for key, array in live.items()}
            self.network.load_state_dict(self.network.state_dict() | tensors)
        for key, parameter in self._trainable.items():
            if f"momentum/{key}" in arrays and parameter in self._matrices:
                momentum = torch.tensor(arrays[f"momentum/{key}"], device=parameter.device)
                self._muon.state[parameter] = {"momentum": momentum}
            elif f"step/{key}" in arrays:
                self._set_moments(key, *(arrays[f"{field}/{key}"] for field in _ADAM_FIELDS))

    def adopt(self, adam: AdamState) -> None:
        """DeepSpeech did not clip, so its moments must shrink or they swamp our gradients."""
        norm = sum(float(moment.sum()) for moment in adam.second_moments.values()) ** 0.5
        limit = self._recipe.clip_gradient_norm
        scale = limit / norm if 0 < limit < norm else 1.0
        for key in self._trainable.keys() & adam.first_moments.keys() & adam.second_moments.keys():
            first, second = adam.first_moments[key], adam.second_moments[key]
            self._set_moments(key, adam.step, first * scale, second * scale**2)

    def _set_moments(self, key: str, *values: Any) -> None:
        if (parameter := self._trainable[key]) in self._matrices:
            return
        self._adam.state[parameter] = {
            field: torch.tensor(value, dtype=torch.float32, device=parameter.device).contiguous()
            for field, value in zip(_ADAM_FIELDS, values, strict=True)
        }

    def _accumulate(self, pieces: Sequence[Batch], weight: float) -> Tensor:
        if not pieces:  # the other ranks still need this one to take part
            description = self.network.description
            pieces, weight = (
                [placeholder_batch(description, 1, description.features.sample_rate)],
                0,
            )
        losses = []
        for position, piece in enumerate(pieces, 1):
            with self._gradient_exchange(position == len(pieces)):
                loss = self._loss(self._shared_losses or self._losses, piece)
                self.scaler.scale(loss * weight).backward()  # type: ignore[no-untyped-call]
            losses.append(loss.detach())
        return torch.stack(losses).sum() * bool(weight)

    def _gradient_exchange(self, now: bool) -> AbstractContextManager[object]:
        return nullcontext() if now or not self._shared_losses else self._shared_losses.no_sync()

    def _loss(self, losses: nn.Module, batch: Batch) -> Tensor:
        device = self._team.device
        with torch.autocast(device.type, self._half) if self._half else nullcontext():
            each: Tensor = losses(*to_device(batch, device), self._guide)
        return each.sum()

    @torch.no_grad()
    def _average(self, step: int) -> None:
        if not self.averaged:
            return
        share = 1 - (1 - 1 / (step + 1)) ** _AVERAGING_POWER
        live = self.network.state_dict()
        for key, averaged in self.averaged.changing_state().items():
            if averaged.is_floating_point():
                averaged.lerp_(live[key], share)


class Muon(torch.optim.Optimizer):
    """Momentum, with each matrix's singular values brought near 1 (Jordan et al., 2024).

    torch's own works in bfloat16, which most CPUs only emulate, and on one matrix at a time.
    """

    def __init__(self, matrices: Sequence[Tensor], weight_decay: float) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for matrix in matrices:
            by_shape.setdefault(_wide(matrix).shape, []).append(matrix)
        groups = [{"params": same} for same in by_shape.values()]
        super().__init__(groups or [{"params": []}], {"weight_decay": weight_decay})

    @torch.no_grad()
    def update(self, rate: float, is_finite: Tensor) -> None:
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
                directions.append(_wide(gradient.lerp_(momentum, _MOMENTUM)))
            updates = _orthogonalised(torch.stack(directions))
            updates *= taken * rate * _MUON_SIZE * updates.shape[2] ** 0.5
            shrink = 1 - taken * rate * group["weight_decay"]
            for matrix, update in zip(matrices, updates, strict=True):
                is_turned = len(update) != len(matrix)
                matrix.mul_(shrink).sub_((update.T if is_turned else update).reshape(matrix.shape))


def _wide(matrix: Tensor) -> Tensor:
    flat = matrix.flatten(1)
    return flat.T if len(flat) > flat.shape[1] else flat


def _orthogonalised(matrices: Tensor) -> Tensor:
    """By Newton-Schulz steps on [count, rows, columns]. Three are enough."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for step in range(3):
        gram = matrices @ matrices.mT
        if step == 0:  # a tighter bound on the largest singular value, which saves a step
            bound = gram.norm(dim=(1, 2), keepdim=True) + 1e-12
            gram, matrices = gram / bound, matrices / bound.sqrt()
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


def _hidden_matrices(network: Network) -> set[nn.Parameter]:
    """Not the output layer, nor filters of a single channel, whose rows have no common space."""
    matrices = {p for p in network.parameters() if p.ndim > 1 and min(p.shape[:2]) > 1}
    return matrices - set(network.layers()[-1].parameters())


def _without_buffer_sync() -> dict[str, Any]:
    is_renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    return {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
