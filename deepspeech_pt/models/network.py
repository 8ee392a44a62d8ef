"""What the trainer, the exporter and inference need from an architecture."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.config.recipe import Recipe

_DROPOUT_LEVELS = 1 << 16


class Network(nn.Module):
    """Inputs are [batch, frames, width], zero beyond each clip's length.

    A clip's output never depends on its padding or, in eval mode, on its neighbours.
    Lengths stay on the CPU, so that no step has to wait for the device to read them.
    """

    trains_in_bfloat16 = False  # by default, on a card that has it

    def __init__(self, description: ModelDescription) -> None:
        super().__init__()
        self.description = description

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Float32 log-probabilities [batch, output frames, labels + 1], blank last."""
        raise NotImplementedError

    def initial_state(self, batch: int) -> list[Tensor]:
        """For an architecture with a `chunking`: float32 zeros, each with the batch first."""
        raise NotImplementedError

    def step(self, inputs: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """What `forward` gives for some chunks, from them with their history and look-ahead."""
        raise NotImplementedError

    def layers(self) -> list[nn.Module]:
        """What --drop_source_layers and --freeze_layers count, from input to output.

        The last is an `nn.Linear` with a row for each class.
        """
        raise NotImplementedError

    def pretrained_keys(self) -> set[str]:
        """Of `state_dict`: an encoder under a new head. It has its own rate, and never Muon."""
        return set()

    def load_pretrained(self, weights: Mapping[str, Floats]) -> None:
        """Takes the encoder's weights, and keeps its own head."""
        state = self.state_dict()
        for key in self.pretrained_keys():
            state[key].copy_(torch.tensor(weights[key]))

    def frozen_keys(self) -> set[str]:
        """Of `state_dict`, once configured: a large part that the run never changes."""
        return set()

    def changing_state(self) -> dict[str, Tensor]:
        frozen = self.frozen_keys()
        return {key: value for key, value in self.state_dict().items() if key not in frozen}

    def set_input_statistics(self, mean: Tensor, deviation: Tensor) -> None:
        """Called once, for fresh weights, with the training set's statistics [width]."""

    def initialise(self, recipe: Recipe) -> None:
        """Called once, on a network that was just built for training."""

    def configure(self, recipe: Recipe) -> None:
        """Called before each training run, to take settings such as dropout."""

    def set_progress(self, progress: float) -> None:
        """Called before each step, with the share of the run that is done."""

    def output_frames(self, lengths: Tensor) -> Tensor:
        # The traits' arithmetic suits tensors too, and an export can trace it.
        return cast(Tensor, self.description.architecture.output_frames(cast(Any, lengths)))

    def loss(
        self, log_probs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> Tensor:
        """Each clip's whole loss [batch], from `forward`'s result and the input lengths."""
        if log_probs.device.type not in ("cpu", "cuda"):  # Apple GPUs have no CTC kernel
            log_probs = log_probs.cpu()
        return nn.functional.ctc_loss(
            log_probs.transpose(0, 1),
            sent_to(labels, log_probs.device),
            self.output_frames(lengths),
            label_lengths,
            blank=self.description.alphabet.blank,
            reduction="none",
        )

    def auxiliary_loss(
        self, inputs: Tensor, lengths: Tensor, log_probs: Tensor, losses: Tensor
    ) -> Tensor | None:
        """Anything more that training should minimise, summed over the batch."""
        return None


def sent_to(tensor: Tensor, device: torch.device) -> Tensor:
    """Without waiting, where that is safe: Apple GPUs may read the source after it is freed."""
    if device.type == "cuda" and tensor.is_cpu:  # only pinned memory is sure to be copied later
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def within_lengths(lengths: Tensor, frames: int) -> Tensor:
    """[batch, frames], false for padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def build_network(description: ModelDescription) -> Network:
    network: Network = resolve_name(f"{__package__}.{description.architecture.network}")(
        description
    )
    return network


def restore_network(stored: StoredModel) -> Network:
    """The stored model on the CPU, in eval mode."""
    network = build_network(stored.description)
    try:
        network.load_state_dict({key: torch.tensor(array) for key, array in stored.weights.items()})
    except RuntimeError as error:
        raise InputError(
            f"{stored.source}: the weights do not fit the model that it describes. "
            f"Copy it again. ({' '.join(str(error).split())[:300]})"
        ) from error
    return network.eval()


class Dropout(nn.Dropout):
    """Cheap on a CPU, where torch draws its mask one number at a time."""

    def forward(self, input: Tensor) -> Tensor:
        threshold = round(self.p * _DROPOUT_LEVELS)
        if not (self.training and input.is_cpu and 0 < threshold < _DROPOUT_LEVELS):
            return super().forward(input)
        count, seed = input.numel(), int(torch.randint(1 << 62, ()))
        draws = np.random.SFC64(seed).random_raw(-(-count // 4)).view(np.uint16)[:count]
        mask = (draws >= threshold) * np.float32(_DROPOUT_LEVELS / (_DROPOUT_LEVELS - threshold))
        return input * torch.from_numpy(mask).view(input.shape).to(input.dtype)
