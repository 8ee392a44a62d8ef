"""One update of the network at a time, and the tensors that resume it."""

import copy
import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from deepspeech_pt.base.progress import warn_from_any_rank
from deepspeech_pt.checkpoints.checkpoint import Arrays
from deepspeech_pt.config.model import AdamState
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.dataloading.loader import Batch
from deepspeech_pt.models.network import Network
from deepspeech_pt.training.data import placeholder_batch, to_arrays, to_device
from deepspeech_pt.training.devices import (
    NoRoomError,
    in_parts,
    seed_device,
    unless_out_of_memory,
)
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.losses import clip_losses

_ADAM_FIELDS = ("step", "exp_avg", "exp_avg_sq")
_MOMENTUM = 0.9
_MUON_SIZE = 0.45  # an update's root mean square over the rate; AdamW's is about 0.2
_BUCKET_BYTES = 25 << 20  # of gradients, sent to the other ranks together


class Optimizer:
    def __init__(
        self, network: Network, recipe: Recipe, world: World, half: torch.dtype | None = None
    ) -> None:
        """`half` is the type for mixed precision, if any."""
        network.configure(recipe)
        self.network = network.to(world.device)
        self.averaged = _twin(network).to(world.device) if recipe.average_weights else None
        world.broadcast(network.parameters())
        # Under autocast cuDNN runs an LSTM in fp16, even where the rest is in bf16.
        has_lstm = any(isinstance(module, nn.LSTM) for module in network.modules())
        uses_fp16 = half == torch.float16 or (half is not None and has_lstm)
        self.scaler = torch.amp.GradScaler(world.device.type, enabled=uses_fp16)
        self._recipe, self._world, self.half = recipe, world, half
        self._trainable = {k: p for k, p in network.named_parameters() if p.requires_grad}
        keys = network.pretrained_keys()
        pretrained: set[Tensor] = {p for key, p in self._trainable.items() if key in keys}
        hidden = _hidden_matrices(network) if recipe.optimizer == "muon" else set()
        self._matrices = hidden - pretrained
        self._muon = Muon(
            [p for p in self._trainable.values() if p in self._matrices],
            recipe.weight_decay,
            half if half == torch.bfloat16 else torch.float32,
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
        self._exchange = _GradientExchange(list(self._trainable.values()), world)
        self._norms = [part for part in network.modules() if isinstance(part, nn.BatchNorm1d)]
        self._most_at_once = math.inf  # rows times their length, once memory has run out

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
        The device must have been seeded just before, so that a second attempt can draw alike.
        """
        self.network.train()
        weight = 1 / rows
        if not pieces:  # the other ranks still need this one to take part
            description = self.network.description
            pieces = [placeholder_batch(description, 1, description.features.sample_rate)]
            weight = 0
        loss = self._accumulate(pieces, weight)
        self._exchange.finish()
        self.scaler.unscale_(self._adam)
        self.scaler.unscale_(self._muon)
        parameters = list(self._trainable.values())
        limit = self._recipe.clip_gradient_norm or torch.finfo(torch.float32).max
        norm = nn.utils.clip_grad_norm_(parameters, limit)
        is_finite = norm.isfinite()
        for group in self._adam.param_groups:
            group["lr"] = rate * group.get("share", 1)
        # CUDA's fused kernel skips the update by itself. Apple's ignores this before torch 2.13.
        if norm.is_cuda:
            self._adam.found_inf = (~is_finite).float()  # type: ignore[attr-defined]
        if norm.is_cuda or is_finite:
            self._adam.step()
        self._muon.update(rate, is_finite)
        self.scaler.update()
        self.network.zero_grad()
        self._average(step)
        return torch.stack([loss.to(norm.device), norm])

    def rehearse(self, batch: Batch, as_later_part: bool = False) -> None:
        """Do a step's work on this rank alone, and keep nothing of it.

        A later part of a batch needs more memory, since the first part's gradients are held.
        """
        statistics = self._copy_statistics()
        self.network.train()
        try:
            for parameter in self._trainable.values() if as_later_part else ():
                parameter.grad = torch.zeros_like(parameter)
            self._loss(batch).backward()  # type: ignore[no-untyped-call]
        finally:
            self._undo(statistics)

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
        """Where memory runs out, this starts again: once as it was, and then in smaller parts."""
        seed, statistics, has_failed = torch.initial_seed(), self._copy_statistics(), False
        while True:
            parts, losses = [part for piece in pieces for part in self._parts(piece)], []
            for part in parts:
                self._exchange.is_last_part = part is parts[-1]
                if (loss := unless_out_of_memory(partial(self._learn, part, weight))) is None:
                    break
                losses.append(loss)
            else:
                return torch.stack(losses).sum() * bool(weight)
            self._undo(statistics)
            seed_device(self._world.device, seed)
            if has_failed:
                self._stay_below(part)
            has_failed = True

    def _parts(self, piece: Batch) -> Iterator[Batch]:
        rows = len(piece.rows)
        fitting = max(min(self._most_at_once / int(piece.lengths.max()), rows), 1)
        size = math.ceil(rows / math.ceil(rows / int(fitting)))
        return (piece.part(first, first + size) for first in range(0, rows, size))

    def _stay_below(self, too_large: Batch) -> None:
        if len(too_large.rows) == 1:
            raise NoRoomError(int(too_large.rows[0]))
        if self._most_at_once == math.inf:
            warn_from_any_rank(
                f"Memory ran out on {self._world.device}, so large batches now go in more parts."
            )
        self._most_at_once = 0.75 * len(too_large.rows) * int(too_large.lengths.max())

    def _learn(self, batch: Batch, weight: float) -> Tensor:
        loss = self._loss(batch)
        self.scaler.scale(loss * weight).backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    def _loss(self, batch: Batch) -> Tensor:
        device = self._world.device
        with torch.autocast(device.type, self.half) if self.half else nullcontext():
            return clip_losses(self.network, to_device(batch, device), self._guide).sum()

    def _copy_statistics(self) -> list[tuple[Tensor, Tensor]]:
        """Batch normalisation's, which a forward pass changes."""
        return [(buffer, buffer.clone()) for norm in self._norms for buffer in norm.buffers()]

    def _undo(self, statistics: Sequence[tuple[Tensor, Tensor]]) -> None:
        self.network.zero_grad()
        self._exchange.start_again()
        for buffer, before in statistics:
            buffer.copy_(before)

    @torch.no_grad()
    def _average(self, step: int) -> None:
        if not self.averaged:
            return
        part, most_steps = self._recipe.averaging_span
        share = max(1 - (1 - 1 / (step + 1)) ** (1 / part), 1 / most_steps)
        torch._foreach_lerp_(*self._averaged_and_live, share)

    @cached_property
    def _averaged_and_live(self) -> tuple[list[Tensor], list[Tensor]]:
        live, averaged = (each.state_dict(keep_vars=True) for each in (self.network, self.result))
        keys = [key for key in self.result.changing_state() if live[key].is_floating_point()]
        return [averaged[key] for key in keys], [live[key] for key in keys]


def _twin(network: Network) -> Network:
    """A copy that shares what is frozen."""
    state = network.state_dict(keep_vars=True)
    return copy.deepcopy(network, {id(state[key]): state[key] for key in network.frozen_keys()})


class _GradientExchange:
    """Sums gradients over the ranks in buckets, each sent as the backward pass completes it.

    DistributedDataParallel does the same, but cannot recover from a pass that fails halfway. Here
    a rank simply repeats its passes and sends the remaining buckets, and the others never know.
    """

    def __init__(self, parameters: Sequence[Tensor], world: World) -> None:
        self.is_last_part = False
        self._world = world
        self._complete: set[Tensor] = set()
        self._sent: list[Any] = []
        self._has_gradient: list[bool] = []  # for each parameter that was sent
        groups: list[list[Tensor]] = []
        size = _BUCKET_BYTES
        this = weakref.proxy(self)  # a cycle would keep the device's memory after training
        for parameter in reversed(parameters) if world.size > 1 else ():
            if size >= _BUCKET_BYTES:
                groups, size = [*groups, []], 0
            groups[-1].append(parameter)
            size += parameter.nbytes
            parameter.register_post_accumulate_grad_hook(lambda it: this._on_gradient(it))  # type: ignore[no-untyped-call]
        self._buckets = [group[0].new_empty(sum(map(torch.numel, group))) for group in groups]
        self._places = [
            {
                parameter: place.view_as(parameter)
                for parameter, place in zip(
                    group, torch.split(bucket, [p.numel() for p in group]), strict=True
                )
            }
            for group, bucket in zip(groups, self._buckets, strict=True)
        ]

    def start_again(self) -> None:
        self.is_last_part = False
        self._complete.clear()

    def finish(self) -> None:
        """A weight that no rank has used keeps having no gradient, as in a single process."""
        while len(self._sent) < len(self._buckets):
            self._send_next()
        is_used = iter(self._world.maximum(*self._has_gradient))
        for sending, places in zip(self._sent, self._places, strict=True):
            sending.wait()
            for parameter, place in places.items():
                parameter.grad = place if next(is_used) else None
        self._sent, self._has_gradient = [], []
        self.start_again()

    def _on_gradient(self, parameter: Tensor) -> None:
        if self.is_last_part:
            self._complete.add(parameter)
            for places in self._places[len(self._sent) :]:
                if not self._complete.issuperset(places):
                    break
                self._send_next()

    @torch.no_grad()
    def _send_next(self) -> None:
        places = self._places[len(self._sent)]
        for parameter, place in places.items():
            if parameter.grad is None:
                place.zero_()
            else:
                place.copy_(parameter.grad)
        self._sent.append(dist.all_reduce(self._buckets[len(self._sent)], async_op=True))
        self._has_gradient += [parameter.grad is not None for parameter in places]


class Muon(torch.optim.Optimizer):
    """Momentum, with each matrix's singular values brought near 1 (Jordan et al., 2024).

    torch's own works in bfloat16, which most CPUs only emulate, and on one matrix at a time.
    """

    def __init__(
        self, matrices: Sequence[Tensor], weight_decay: float, dtype: torch.dtype = torch.float32
    ) -> None:
        """`dtype` is that of the matrix products."""
        self._dtype = dtype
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
            size = taken * rate * _MUON_SIZE * directions[0].shape[1] ** 0.5
            parts = in_parts(partial(_orthogonalised, dtype=self._dtype), directions)
            updates = (update for part in parts for update in part.mul_(size))
            shrink = 1 - taken * rate * group["weight_decay"]
            for matrix, update in zip(matrices, updates, strict=True):
                is_turned = len(update) != len(matrix)
                matrix.mul_(shrink).sub_((update.T if is_turned else update).reshape(matrix.shape))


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


def _hidden_matrices(network: Network) -> set[nn.Parameter]:
    """Not the output layer, nor filters of a single channel, whose rows have no common space."""
    matrices = {p for p in network.parameters() if p.ndim > 1 and min(p.shape[:2]) > 1}
    return matrices - set(network.layers()[-1].parameters())
