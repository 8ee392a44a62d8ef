"""Dense layers that multiply in int8 on an x86 CPU, for a frozen encoder."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from deepspeech_pt.base.arrays import Floats

FEWEST_TO_ROTATE = 384  # input channels; a narrower product would lose half of its gain
MIXED_CHANNELS = 32
_ZERO = 128  # of the unsigned inputs that oneDNN's fast kernels take


@cache
def hadamard(size: int) -> Floats:
    """Orthonormal. Mixed signs keep channels that are all alike from piling into one.

    A few huge activations would flatten the rest in int8. Rotating both sides of a product spreads
    each over a group of channels, and leaves the product as it was (Ashkboos and others, 2024).
    """
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.kron([[1, 1], [1, -1]], matrix) / math.sqrt(2)
    signs = np.random.default_rng(0).choice([-1, 1], size)
    rotation: Floats = (matrix * signs).astype(np.float32)
    return rotation


def round_to_int8(module: nn.Module, weight_bits: int) -> None:
    """Replaces the wide dense layers within it, and the convolutions that are such layers."""
    for name, child in module.named_children():
        if not (isinstance(child, nn.Linear | nn.Conv1d) and _is_dense(child)):
            round_to_int8(child, weight_bits)
        elif (width := child.weight.shape[1]) >= FEWEST_TO_ROTATE and not width % MIXED_CHANNELS:
            setattr(module, name, Int8Linear(child, weight_bits))


def _is_dense(layer: nn.Linear | nn.Conv1d) -> bool:
    return isinstance(layer, nn.Linear) or layer.kernel_size == layer.stride == (1,)


class Int8Linear(nn.Module):
    """Each frame has its own scale, so a clip's result does not depend on its batch."""

    def __init__(self, layer: nn.Linear | nn.Conv1d, weight_bits: int) -> None:
        super().__init__()
        self.out_features, self.in_features = layer.weight.shape[:2]
        self._channel_axis = 1 if isinstance(layer, nn.Conv1d) else -1
        weights, scales = _rotated_and_scaled(layer.weight.detach().flatten(1), weight_bits)
        self._weights = torch.ops.onednn.qlinear_prepack(weights.round_().to(torch.int8), None)
        self._scales, self._zeros = scales[:, 0], torch.zeros(self.out_features, dtype=torch.int64)
        self._bias = torch.zeros(()) if layer.bias is None else layer.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.transpose(self._channel_axis, -1)
        rows, scales = _rotated_and_scaled(inputs.reshape(-1, self.in_features), 8)
        levels = rows.add_(_ZERO + 0.5).to(torch.int16).to(torch.uint8)  # in one step it is slow
        products: Tensor = torch.ops.onednn.qlinear_pointwise(
            *(levels, 1.0, _ZERO),
            *(self._weights, self._scales, self._zeros, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
        torch.addcmul(self._bias, products, scales, out=products)
        return products.view(*inputs.shape[:-1], -1).transpose(self._channel_axis, -1)


def _rotated_and_scaled(rows: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    rotation = torch.from_numpy(hadamard(MIXED_CHANNELS))
    rotated = (rows.reshape(-1, MIXED_CHANNELS) @ rotation).view(rows.shape)
    largest = torch.maximum(rotated.amax(1, keepdim=True), -rotated.amin(1, keepdim=True))
    scales = largest.clamp(min=1e-20) / (2 ** (bits - 1) - 1)
    return rotated.mul_(1 / scales), scales
