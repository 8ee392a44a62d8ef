"""Turns gradients into new weights: clipping, AdamW, Muon and the EMA of the weights."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepspeech_pt.checkpoints.checkpoint import Arrays
from deepspeech_pt.config.model import AdamState
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models import lora
from deepspeech_pt.models.network import Network
from deepspeech_pt.training.muon import Muon, hidden_matrices

_ADAM_FIELDS = ("step", "exp_avg", "exp_avg_sq")


class Optimizer:
    def __init__(self, network: Network, recipe: Recipe, half: torch.dtype | None = None) -> None:
        """`network` is configured and on its device. `half` is the type for mixed precision."""
        self.network, self.recipe, self.half = network, recipe, half
        self.device = next(network.parameters()).device
        self.ema = _ema_copy(network).to(self.device) if recipe.average_weights else None
        # Under autocast cuDNN runs an LSTM in fp16, even where the rest is in bf16.
        has_lstm = any(isinstance(module, nn.LSTM) for module in network.modules())
        uses_fp16 = half == torch.float16 or (half is not None and has_lstm)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=uses_fp16)
        self._trainable = {k: p for k, p in network.named_parameters() if p.requires_grad}
        keys = network.pretrained_keys()
        pretrained: set[Tensor] = {p for key, p in self._trainable.items() if key in keys}
        hidden = hidden_matrices(network) if recipe.optimizer == "muon" else set()
        self._matrices = hidden - pretrained
        share = (recipe.encoder_learning_rate or recipe.learning_rate) / recipe.learning_rate
        self._muon = Muon(
            [p for p in self._trainable.values() if p in self._matrices],
            recipe.weight_decay,
            half if half == torch.bfloat16 else torch.float32,
            network.input_bases() if recipe.whiten_context else None,
            {p: share for key, p in self._trainable.items() if key.startswith(lora.KEY)},
        )
        rest = [p for p in self._trainable.values() if p not in self._matrices]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in rest if p not in pretrained and p.ndim > 1]},
            {"params": [p for p in rest if p not in pretrained and p.ndim <= 1], "weight_decay": 0},
            {"params": [p for p in rest if p in pretrained], "weight_decay": 0, "share": share},
        ]
        self._adam = torch.optim.AdamW(
            groups,
            betas=(recipe.beta1, recipe.beta2),
            eps=recipe.epsilon,
            weight_decay=recipe.weight_decay,
            fused=True,
        )

    @property
    def result(self) -> Network:
        """The network that is scored, saved as the model, and exported."""
        return self.ema or self.network

    @property
    def unallocated_bytes(self) -> int:
        """What the moments will take, at most, once the first update has made them."""
        made = self._adam.state.keys() | self._muon.state.keys()
        return sum(2 * p.nbytes for p in self._trainable.values() if p not in made)

    def update(self, lr: float, step: int) -> Tensor:
        """Returns the gradient's norm, on the device. If that is not finite, nothing changed."""
        self.scaler.unscale_(self._adam)
        self.scaler.unscale_(self._muon)
        limit = self.recipe.clip_gradient_norm or torch.finfo(torch.float32).max
        norm = nn.utils.clip_grad_norm_(list(self._trainable.values()), limit)
        is_finite = norm.isfinite()
        for group in self._adam.param_groups:
            group["lr"] = lr * group.get("share", 1)
        # CUDA's fused kernel skips the update by itself. Apple's ignores this before torch 2.13.
        if norm.is_cuda:
            self._adam.found_inf = (~is_finite).float()  # type: ignore[attr-defined]
        if norm.is_cuda or is_finite:
            self._adam.step()
        self._muon.update(lr, is_finite)
        self.scaler.update()
        self.network.zero_grad()
        if self.ema:
            part, most_steps = self.recipe.averaging_span
            share = max(1 - (1 - 1 / (step + 1)) ** (1 / part), 1 / most_steps)
            torch._foreach_lerp_(*self._ema_and_live, share)
        return norm

    def arrays(self) -> Arrays:
        """What resuming needs besides the weights of `result`."""
        tensors = {
            f"{field}/{key}": value
            for key, parameter in self._trainable.items()
            for optimizer in (self._adam, self._muon)
            for field, value in optimizer.state.get(parameter, {}).items()
        }
        if self.ema:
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
            elif f"step/{key}" in arrays and parameter not in self._matrices:
                self._adam.state[parameter] = {
                    field: torch.tensor(arrays[f"{field}/{key}"], device=parameter.device)
                    for field in _ADAM_FIELDS
                }

    @cached_property
    def _ema_and_live(self) -> tuple[list[Tensor], list[Tensor]]:
        live, ema = self.network.state_dict(), self.result.changing_state()
        keys = [key for key in ema if live[key].is_floating_point()]
        return [ema[key] for key in keys], [live[key] for key in keys]


def adopted_moments(adam: AdamState, without: set[str], clip_norm: float) -> Arrays:
    """DeepSpeech did not clip, so its moments must shrink or they swamp our gradients."""
    keys = sorted(adam.second_moments.keys() & adam.first_moments.keys() - without)
    norm = sum(float(adam.second_moments[key].sum()) for key in keys) ** 0.5
    scale = clip_norm / norm if 0 < clip_norm < norm else 1.0
    return {
        f"{field}/{key}": np.array(value, np.float32, order="C")
        for key in keys
        for field, value in zip(
            _ADAM_FIELDS,
            (adam.step, adam.first_moments[key] * scale, adam.second_moments[key] * scale**2),
            strict=True,
        )
    }


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {key: tensor.detach().cpu().contiguous().numpy() for key, tensor in tensors.items()}


def _ema_copy(network: Network) -> Network:
    """It shares what is frozen."""
    state = network.state_dict(keep_vars=True)
    return copy.deepcopy(network, {id(state[key]): state[key] for key in network.frozen_keys()})
