"""Dropout that is cheap on a CPU, where torch draws its mask one number at a time."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        threshold = round(self.p * _LEVELS)
        if not (self.training and input.is_cpu and 0 < threshold < _LEVELS):
            return super().forward(input)
        count, seed = input.numel(), int(torch.randint(1 << 62, ()))
        draws = np.random.SFC64(seed).random_raw(-(-count // 4)).view(np.uint16)[:count]
        mask = (draws >= threshold) * np.float32(_LEVELS / (_LEVELS - threshold))
        return input * torch.from_numpy(mask).view(input.shape).to(input.dtype)
