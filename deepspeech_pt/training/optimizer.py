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

_ADAM_FIELDS = ("step", "exp_avg", "exp_avg_sq")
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
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self._trainable.values() if p.ndim > 1]},
            {"params": [p for p in self._trainable.values() if p.ndim <= 1], "weight_decay": 0},
        ]
        self._adam = torch.optim.AdamW(
            groups,
            betas=(recipe.beta1, recipe.beta2),
            eps=recipe.epsilon,
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self._losses = _Losses(network)
        self._shared_losses: DistributedDataParallel | None = None
        if world.size > 1:
            shared = _Losses(network, touch_all=network.skips_parameters)
            self._shared_losses = DistributedDataParallel(shared, **_without_buffer_sync())

    @property
    def result(self) -> Network:
        """The network that is scored, saved as the model, and exported."""
        return self.averaged or self.network

    @property
    def unallocated_bytes(self) -> int:
        """What Adam's moments will take once the first update has made them."""
        return sum(2 * p.nbytes for p in self._trainable.values() if p not in self._adam.state)

    def update(self, pieces: Sequence[Batch], rows: int, rate: float, step: int) -> Tensor:
        """Learn from this rank's pieces of a global batch of `rows` clips.

        Returns [this rank's summed loss, the global gradient norm], without waiting for the device.
        A norm that is not finite means that the update was skipped, on every rank alike.
        """
        self.network.train()
        loss = self._accumulate(pieces, self._team.size / rows)
        self.scaler.unscale_(self._adam)
        parameters = list(self._trainable.values())
        limit = self._recipe.clip_gradient_norm or torch.finfo(torch.float32).max
        norm = nn.utils.clip_grad_norm_(parameters, limit)
        for group in self._adam.param_groups:
            group["lr"] = rate
        if self.scaler.is_enabled():
            self.scaler.step(self._adam)
            self.scaler.update()
        else:
            # As GradScaler does: the fused kernel skips the update on the device.
            self._adam.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
            self._adam.step()
        self._adam.zero_grad()
        self._average(step)
        return torch.stack([loss.to(norm.device), norm])

    def rehearse(self, batch: Batch) -> None:
        """Do a step's work on this rank alone, and keep nothing of it."""
        buffers = [buffer.clone() for buffer in self.network.buffers()]
        self.network.train()
        try:
            self._loss(self._losses, batch).backward()  # type: ignore[no-untyped-call]
        finally:
            self._adam.zero_grad()
            for buffer, before in zip(self.network.buffers(), buffers, strict=True):
                buffer.copy_(before)

    def arrays(self) -> Arrays:
        """What resuming needs besides the weights of `result`."""
        tensors = {
            f"{field}/{key}": self._adam.state[parameter][field]
            for key, parameter in self._trainable.items()
            if self._adam.state.get(parameter)
            for field in _ADAM_FIELDS
        }
        if self.averaged:
            tensors |= {f"live/{key}": value for key, value in self.network.state_dict().items()}
        return to_arrays(tensors)

    def restore(self, arrays: Arrays) -> None:
        live = {k.removeprefix("live/"): v for k, v in arrays.items() if k.startswith("live/")}
        if live:
            self.network.load_state_dict({key: torch.tensor(array) for key, array in live.items()})
        for key in self._trainable:
            if f"step/{key}" in arrays:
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
        parameter = self._trainable[key]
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
            each: Tensor = losses(*to_device(batch, device))
        return each.sum()

    @torch.no_grad()
    def _average(self, step: int) -> None:
        if not self.averaged:
            return
        share = 1 - (1 - 1 / (step + 1)) ** _AVERAGING_POWER
        live = self.network.state_dict()
        for key, averaged in self.averaged.state_dict().items():
            if averaged.is_floating_point():
                averaged.lerp_(live[key], share)


class _Losses(nn.Module):
    """Puts the loss inside `forward`, where DistributedDataParallel can see all of it."""

    def __init__(self, network: Network, touch_all: bool = False) -> None:
        """`touch_all` gives skipped weights a zero gradient, so that every rank sends one."""
        super().__init__()
        self.network, self._touch_all = network, touch_all

    def forward(
        self, inputs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> Tensor:
        losses = self.network.loss(self.network(inputs, lengths), lengths, labels, label_lengths)
        if self._touch_all:
            losses = losses + 0 * sum(p.flatten()[0] for p in self.parameters() if p.requires_grad)
        return losses


def _without_buffer_sync() -> dict[str, Any]:
    is_renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    return {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
