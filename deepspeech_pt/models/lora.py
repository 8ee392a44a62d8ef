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
        self.down = nn.Parameter(torch.randn(rank, layer.in_features) / layer.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))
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
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            fresh = build_network(description).state_dict()
        weights |= {key: fresh[key].numpy() for key in fresh if key.startswith(KEY)}
    return replace(stored, description=description, weights=weights)
