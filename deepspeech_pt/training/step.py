"""One step: the gradient of a batch, summed over its micro-batches and the ranks, and an update."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from deepspeech_pt.base.errors import NoRoomError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.dataloading.batches import Batch, placeholder_batch
from deepspeech_pt.models.devices import seed_device
from deepspeech_pt.models.losses import clip_losses
from deepspeech_pt.models.network import Network, to_device
from deepspeech_pt.models.out_of_memory import unless_out_of_memory
from deepspeech_pt.training.optimizer import Optimizer

_STEPS_WITH_APPLES_GRAPHS = 50  # it keeps one for every shape


class _NetworkWithLoss(nn.Module):
    """One module, so that DistributedDataParallel sees every pass of a step."""

    def __init__(self, network: Network, half: torch.dtype | None) -> None:
        super().__init__()
        self.network, self._half = network, half

    def forward(self, batch: Batch, device: torch.device, guide: float) -> Tensor:
        with torch.autocast(device.type, self._half) if self._half else nullcontext():
            return clip_losses(self.network, to_device(batch, device), guide).sum()


class TrainingStep:
    def __init__(self, optimizer: Optimizer, ranks: int = 1) -> None:
        self.optimizer, self.network, self.device = optimizer, optimizer.network, optimizer.device
        self._loss, self._ranks = _NetworkWithLoss(self.network, optimizer.half), ranks
        self._parallel = None
        if ranks > 1:  # ranks differ in their number of passes, so none may send buffers
            renamed = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
            options: dict[str, Any] = {
                "forward_sync_buffers" if renamed else "broadcast_buffers": False,
                "find_unused_parameters": self.network.skips_weights,
            }
            self._parallel = DistributedDataParallel(self._loss, **options)
        self._norms = [part for part in self.network.modules() if isinstance(part, nn.BatchNorm1d)]
        self._guide = 0.0
        self._most_at_once = math.inf  # rows times their length, once memory has run out

    def set_progress(self, progress: float) -> None:
        """Called before each step, with the share of the run that is done."""
        self.network.set_progress(progress)
        flat_start = self.optimizer.recipe.flat_start
        self._guide = 1 - progress / flat_start if progress < flat_start else 0.0

    def take(self, micro_batches: Sequence[Batch], rows: int, lr: float, step: int) -> Tensor:
        """Learn from this rank's share of a batch of `rows` clips.

        Returns [this rank's summed loss, the global gradient norm], without waiting for the device.
        A norm that is not finite means that the update was skipped, on every rank alike.
        The device must have been seeded just before, so that a second attempt can draw alike.
        """
        self.network.train()
        if self._parallel:
            loss = self._over_ranks(self._parallel, micro_batches, self._ranks / rows)
        else:
            loss = self._alone(micro_batches, 1 / rows)
        norm = self.optimizer.update(lr, step)
        if self.device.type == "mps" and (step + 1) % _STEPS_WITH_APPLES_GRAPHS == 0:
            torch.mps.empty_cache()
        return torch.stack([loss.to(norm.device), norm])

    def dry_run(self, batch: Batch, as_later_part: bool = False) -> None:
        """Do a step's work on this rank alone, and keep nothing of it.

        A later micro-batch needs more memory, since the first one's gradients are held.
        """
        statistics = self._copy_statistics()
        weights = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.network.train()
        try:
            for parameter in weights if as_later_part else ():
                parameter.grad = torch.zeros_like(parameter)
            torch.autograd.grad(self._loss(batch, self.device, 0), weights, allow_unused=True)
        finally:
            self._undo(statistics)

    def _over_ranks(
        self, parallel: DistributedDataParallel, micro_batches: Sequence[Batch], weight: float
    ) -> Tensor:
        if not micro_batches:  # the other ranks still need this one to take part
            description = self.network.description
            batch = placeholder_batch(description, 1, description.features.sample_rate)
            return 0 * self._backward(parallel, batch, 0)
        with parallel.no_sync():
            losses = [self._backward(parallel, batch, weight) for batch in micro_batches[:-1]]
        return torch.stack([*losses, self._backward(parallel, micro_batches[-1], weight)]).sum()

    def _alone(self, micro_batches: Sequence[Batch], weight: float) -> Tensor:
        """Where memory runs out, this starts again: once as it was, and then in smaller parts."""
        seed, statistics, has_failed = torch.initial_seed(), self._copy_statistics(), False
        while True:
            losses = []
            for part in [part for batch in micro_batches for part in self._parts(batch)]:
                if (
                    loss := unless_out_of_memory(partial(self._backward, self._loss, part, weight))
                ) is None:
                    break
                losses.append(loss)
            else:
                return torch.stack(losses).sum()
            self._undo(statistics)
            seed_device(self.device, seed)
            if has_failed and len(part.rows) == 1:
                raise NoRoomError(int(part.rows[0]))
            if has_failed:
                if self._most_at_once == math.inf:
                    warn(f"Memory ran out on {self.device}, so large batches now go in more parts.")
                self._most_at_once = 0.75 * len(part.rows) * int(part.lengths.max())
            has_failed = True

    def _parts(self, batch: Batch) -> Iterator[Batch]:
        rows = len(batch.rows)
        fitting = max(min(self._most_at_once / int(batch.lengths.max()), rows), 1)
        size = math.ceil(rows / math.ceil(rows / int(fitting)))
        return (batch.part(first, first + size) for first in range(0, rows, size))

    def _backward(self, module: nn.Module, batch: Batch, weight: float) -> Tensor:
        loss: Tensor = module(batch, self.device, self._guide)
        self.optimizer.scaler.scale(loss * weight).backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    def _copy_statistics(self) -> list[tuple[Tensor, Tensor]]:
        """Batch normalisation's, which a forward pass changes."""
        return [(buffer, buffer.clone()) for norm in self._norms for buffer in norm.buffers()]

    def _undo(self, statistics: Sequence[tuple[Tensor, Tensor]]) -> None:
        self.network.zero_grad()
        for buffer, before in statistics:
            buffer.copy_(before)
