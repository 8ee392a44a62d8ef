"""Moves batches onto a device, and weights off it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepspeech_pt.checkpoints.checkpoint import Arrays
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.dataloading.loader import Batch


class BatchTensors(NamedTuple):
    inputs: Tensor
    lengths: Tensor  # on the CPU
    labels: Tensor
    label_lengths: Tensor  # on the CPU


def to_device(batch: Batch, device: torch.device) -> BatchTensors:
    inputs, labels = torch.from_numpy(batch.inputs), torch.from_numpy(batch.labels)
    if device.type == "cuda":
        inputs, labels = inputs.pin_memory(), labels.pin_memory()
    return BatchTensors(
        inputs.to(device, non_blocking=device.type == "cuda"),
        torch.from_numpy(batch.lengths),
        labels.to(device, non_blocking=True) if device.type == "cuda" else labels,
        torch.from_numpy(batch.label_lengths),
    )


def placeholder_batch(description: ModelDescription, rows: int, samples: int) -> Batch:
    """Noise with one label a row, for trying a size or for a rank that has no rows."""
    frames = description.features.frames_in(samples)
    shape = (rows, frames, description.features.width)
    inputs = np.random.default_rng(0).standard_normal(shape, np.float32)
    ones = np.ones(rows, np.int64)
    return Batch(-ones, inputs, frames * ones, 0 * ones, ones)


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {key: tensor.detach().cpu().contiguous().numpy() for key, tensor in tensors.items()}
