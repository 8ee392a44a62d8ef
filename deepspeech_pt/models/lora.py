"""Low-rank changes to a frozen encoder's dense layers (LoRA: Hu et al., 2021)."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.models.network import build_network

KEY = "lora."  # starts their weights' names


class Lora(nn.Module):
    """A hook on its layer, whose own weights so keep their names. It starts as no change."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        first = _first_weights(rank, layer.out_features, layer.in_features)
        self.down, self.up = map(nn.Parameter, first)
        layer.register_forward_hook(self._added)

    def _added(self, _: nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> Tensor:
        return outputs + functional.linear(functional.linear(inputs[0], self.down), self.up)


def with_lora(stored: StoredModel, rank: int, seed: int = 0) -> StoredModel:
    """With new ones of that rank, or at 0 with none."""
    sizes = stored.description.architecture
    assert isinstance(sizes, Encoder)
    description = replace(stored.description, architecture=replace(sizes, lora_rank=rank))
    weights = {key: array for key, array in stored.weights.items() if not key.startswith(KEY)}
    if rank:
        with torch.device("meta"):
            modules = dict(build_network(description).named_modules())
        generator = torch.Generator().manual_seed(seed)
        for name, lora in modules.items():
            if isinstance(lora, Lora):
                down, up = _first_weights(rank, len(lora.up), lora.down.shape[1], generator)
                weights |= {f"{name}.down": down.numpy(), f"{name}.up": up.numpy()}
    return replace(stored, description=description, weights=weights)


def _first_weights(
    rank: int, outputs: int, inputs: int, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    return torch.randn(rank, inputs, generator=generator) / inputs**0.5, torch.zeros(outputs, rank)
