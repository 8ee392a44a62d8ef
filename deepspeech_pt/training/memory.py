"""Finds, before the first step, how much audio the device can take at once."""

from collections.abc import Callable

import numpy as np
import torch

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import memory_bytes
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.batches import placeholder_batch
from deepspeech_pt.models.network import build_network
from deepspeech_pt.models.out_of_memory import unless_out_of_memory
from deepspeech_pt.training.step import TrainingStep

Fits = Callable[[int, int], bool]  # takes the rows, and the samples in each

_HEADROOM = 1.25  # augmentation can lengthen clips, and memory fragments
_PEAK_PER_SAVED_BYTE = 2  # the backward pass needs about as much again as the forward one saved
_OUTLIER_RATIO, _OUTLIER_SECONDS = 8, 30


def require_room_for_weights(
    description: ModelDescription, recipe: Recipe, device: torch.device
) -> None:
    with torch.device("meta"):
        network = build_network(description)
    network.configure(recipe)
    weights = list(network.parameters())
    # Two moments pass through main memory to be saved. A CPU also holds gradients and an average.
    copies = 4 if device.type == "cpu" else 2
    needed = sum(weight.nbytes * (1 + copies * weight.requires_grad) for weight in weights)
    if needed > (room := memory_bytes()):
        raise InputError(
            f"Training {sum(map(torch.numel, weights)) / 1e6:,.0f} million weights needs at least "
            f"{needed / 1e9:.1f} GB of memory, and this process may use {room / 1e9:.1f}. "
            "Lower --n_hidden or --preset or, with --pretrained, give --freeze_encoder."
        )


def fit_to_memory(
    step: TrainingStep, index: CorpusIndex, largest: Ints, ranks_here: int
) -> int | None:
    """The most padded samples for one pass; None if the `largest` micro-batch fits whole."""
    rate, device = step.network.description.features.sample_rate, step.device
    longest = int(index.samples.max())
    row = index.row(int(index.samples.argmax()))
    outlier = f"{row.clip} ({row.place}) lasts {longest / rate:.0f} s"
    if longest > max(_OUTLIER_RATIO * np.median(index.samples), _OUTLIER_SECONDS * rate):
        warn(f"{outlier}, far longer than most clips. It sets the memory that training needs.")

    fits = _trial(step) if device.type == "cuda" else _estimate(step, memory_bytes() / ranks_here)
    if not fits(1, longest):
        raise InputError(
            f"{outlier}, too long to train on in the memory of this {device.type} device. "
            "Split it, leave it out with --max_clip_seconds, or choose a smaller model."
        )
    rows, length = len(largest), int(index.samples[largest].max())
    while rows > 1 and not fits(rows, length):
        rows = rows * 2 // 3
    if rows == len(largest):
        return None
    note(f"Memory takes {rows * length / rate:.0f} s of audio at once; larger batches go in parts.")
    return rows * length


def _trial(step: TrainingStep) -> Fits:
    def dry_run(rows: int, samples: int) -> bool:
        batch = placeholder_batch(step.network.description, rows, int(samples * _HEADROOM))
        room_for_moments = torch.empty(
            step.optimizer.unallocated_bytes, dtype=torch.uint8, device=step.device
        )
        step.dry_run(batch, as_later_part=True)
        del room_for_moments
        return True

    return lambda rows, samples: bool(unless_out_of_memory(lambda: dry_run(rows, samples)))


def _estimate(step: TrainingStep, memory: float) -> Fits:
    """Running out of main memory kills the process, so this measures two small passes instead."""
    rate = step.network.description.features.sample_rate
    one, two = (_bytes_saved_for_backward(step, rows, rate // 2) for rows in (1, 2))
    bytes_per_sample = max(two - one, 1) / (rate // 2) * _PEAK_PER_SAVED_BYTE * _HEADROOM
    weights = step.network.parameters()
    room = 0.8 * memory - sum(p.nbytes * (6 if p.requires_grad else 2) for p in weights)
    return lambda rows, samples: rows * samples * bytes_per_sample <= room


def _bytes_saved_for_backward(step: TrainingStep, rows: int, samples: int) -> int:
    sizes: dict[int, int] = {}

    def record(tensor: torch.Tensor) -> torch.Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        step.dry_run(placeholder_batch(step.network.description, rows, samples))
    return sum(sizes.values())
