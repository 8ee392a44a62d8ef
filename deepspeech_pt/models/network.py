"""What the trainer, the exporter and inference need from an architecture."""

from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from deepspeech_pt._native import alignment
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.dataloading.batches import Batch, EncodedBatch

NEVER_ATTENDED = -1e4  # as an attention score
_MASK_STARTS = 1 << 20


class BatchTensors(NamedTuple):
    inputs: Tensor
    lengths: Tensor  # on the CPU
    labels: Tensor  # every clip's, joined
    label_lengths: Tensor  # on the CPU


class EncodedTensors(BatchTensors):
    """`inputs` are a frozen encoder's cached outputs. `lengths` still count samples."""


class TrainingPass(NamedTuple):
    losses: Tensor  # [batch]
    log_probs: Tensor | None = None
    auxiliary: Tensor | None = None  # anything more to minimise, summed over the batch


class Network(nn.Module):
    """Inputs are [batch, frames, width], zero beyond each clip's length.

    A clip's output never depends on its padding or, in eval mode, on its neighbours.
    Lengths stay on the CPU, so that no step has to wait for the device to read them.
    """

    trains_in_bfloat16 = False  # by default, on a device that has it
    skips_weights = False  # in some steps, which DistributedDataParallel has to be told

    def __init__(self, description: ModelDescription) -> None:
        super().__init__()
        self.description = description

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Float32 log-probabilities [batch, output frames, labels + 1], blank last."""
        raise NotImplementedError

    def from_encoder_outputs(self, outputs: Tensor, lengths: Tensor) -> Tensor:
        """What `forward` gives, for a network whose frozen encoder has been run already."""
        raise NotImplementedError

    def training_pass(self, batch: BatchTensors, with_auxiliary: bool) -> TrainingPass:
        log_probs = self(batch.inputs, batch.lengths)
        losses = self.loss(log_probs, *batch[1:])
        auxiliary = self.auxiliary_loss(batch, log_probs, losses) if with_auxiliary else None
        return TrainingPass(losses, log_probs, auxiliary)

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
        wanted = {key: weights[key] for key in self.pretrained_keys()}
        self.load_state_dict(self.tensors_for(wanted), strict=False)

    def tensors_for(self, weights: Mapping[str, Floats]) -> dict[str, Tensor]:
        """To load. A network may keep an array's memory for a weight that never changes."""
        return {key: torch.tensor(array) for key, array in weights.items()}

    def frozen_keys(self) -> set[str]:
        """Of `state_dict`, once configured: a large part that the run never changes."""
        return set()

    def changing_state(self) -> dict[str, Tensor]:
        frozen = self.frozen_keys()
        return {key: value for key, value in self.state_dict().items() if key not in frozen}

    def input_bases(self) -> dict[Tensor, Tensor]:
        """For a matrix W, a square B: with `whiten_context`, Muon trains the A of W = A B."""
        return {}

    def set_input_statistics(self, mean: Tensor, deviation: Tensor) -> None:
        """Called once, for fresh weights, with the training set's statistics [width]."""

    def initialise(self, recipe: Recipe) -> None:
        """Called once, on a network that was just built for training."""

    def prepare_to_train(self, recipe: Recipe) -> None:
        if recipe.freeze_layers and recipe.freeze_layers >= (count := len(self.layers())):
            raise InputError(
                f"--freeze_layers must be below {count}, the number of this model's layers."
            )
        for layer in self.layers()[: recipe.freeze_layers]:
            layer.requires_grad_(False)
        self.configure(recipe)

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
        frames = self.output_frames(lengths)
        if log_probs.device.type != "cuda":  # Apple GPUs have no CTC kernel
            ctc: Callable[..., Tensor] = _CpuCtc.apply
            return ctc(log_probs.cpu(), frames, labels.cpu(), label_lengths)
        return nn.functional.ctc_loss(
            log_probs.transpose(0, 1),
            sent_to(labels, log_probs.device),
            frames,
            label_lengths,
            blank=self.description.alphabet.blank,
            reduction="none",
        )

    def auxiliary_loss(
        self, batch: BatchTensors, log_probs: Tensor, losses: Tensor
    ) -> Tensor | None:
        return None


class _CpuCtc(torch.autograd.Function):
    """torch's `ctc_loss` and its gradient, which is for the logits, in a fraction of its time."""

    @staticmethod
    def forward(
        context: Any, log_probs: Tensor, frames: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> Tensor:
        clips = log_probs.detach().float().contiguous()
        gradient, losses = clips.exp(), []
        texts = np.split(labels.int().numpy(), label_lengths.cumsum(0)[:-1].tolist())
        for clip, row, count, text in zip(
            clips.numpy(), gradient.numpy(), frames.tolist(), texts, strict=True
        ):
            shares = np.empty_like(clip[:count])
            losses.append(alignment.ctc_loss(clip[:count], text, shares))
            row[:count] -= shares
            row[count:] = 0
        context.save_for_backward(gradient)
        return torch.tensor(losses, dtype=log_probs.dtype)

    @staticmethod
    def backward(context: Any, *weights: Tensor) -> tuple[Tensor, None, None, None]:
        return context.saved_tensors[0] * weights[0][:, None, None], None, None, None


def sent_to(tensor: Tensor, device: torch.device) -> Tensor:
    """Without waiting, where that is safe: Apple GPUs may read the source after it is freed."""
    if device.type == "cuda" and tensor.is_cpu:  # only pinned memory is sure to be copied later
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_device(batch: Batch, device: torch.device) -> BatchTensors:
    inputs, labels = torch.from_numpy(batch.inputs), torch.from_numpy(batch.labels)
    return (EncodedTensors if isinstance(batch, EncodedBatch) else BatchTensors)(
        padded_for(sent_to(inputs, device), device),
        torch.from_numpy(batch.lengths),
        sent_to(labels, device) if device.type == "cuda" else labels,  # to where the loss is
        torch.from_numpy(batch.label_lengths),
    )


def padded_for(inputs: Tensor, device: torch.device) -> Tensor:
    """Eight lengths an octave, where each new shape needs kernels: on a GPU, and in bfloat16."""
    frames, is_plain = (
        inputs.shape[1],
        device.type == "cpu" and not torch.is_autocast_enabled("cpu"),
    )
    unit = 1 if is_plain else 1 << max(frames.bit_length() - 4, 0)
    return nn.functional.pad(inputs, (0, 0, 0, -frames % unit)) if frames % unit else inputs


def within_lengths(lengths: Tensor, frames: int) -> Tensor:
    """[batch, frames], false for padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    if not (queries.is_cpu and queries.dtype == torch.bfloat16):
        return nn.functional.scaled_dot_product_attention(queries, keys, values, bias)
    # Without AMX, torch's fused kernel is slower in bfloat16 than plain products are.
    scores: Tensor = queries * queries.shape[3] ** -0.5 @ keys.mT
    return (scores if bias is None else scores.add_(bias)).softmax(3) @ values


def build_network(description: ModelDescription) -> Network:
    network: Network = resolve_name(f"{__package__}.{description.architecture.network}")(
        description
    )
    return network


def restore_network(stored: StoredModel) -> Network:
    """The stored model on the CPU, in eval mode."""
    load_weights(network := build_network(stored.description), stored)
    return network.eval()


def load_weights(network: Network, stored: StoredModel) -> None:
    try:
        network.load_state_dict(network.tensors_for(stored.weights))
    except RuntimeError as error:
        raise InputError(
            f"{stored.source}: the weights do not fit the model that it describes. "
            f"Copy it again. ({' '.join(str(error).split())[:300]})"
        ) from error


class Dropout(nn.Dropout):
    """On a CPU, where drawing numbers is slow, a mask is a random stretch of one long one."""

    _long_mask: tuple[float, Tensor] = 0.0, torch.ones(0)  # with the rate that it is for

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 0 < self.p < 1):
            return super().forward(input)
        count, (rate, mask) = input.numel(), self._long_mask
        if rate != self.p or len(mask) < _MASK_STARTS + count:
            # A longer one begins alike, so a resumed run has the same masks.
            draws = np.random.default_rng(0).random(_MASK_STARTS + count * 5 // 4, np.float32)
            mask = torch.from_numpy((draws >= self.p) * np.float32(1 / (1 - self.p)))
            self._long_mask = self.p, mask
        start = int(torch.randint(_MASK_STARTS, ()))
        return input * mask[start : start + count].view(input.shape).to(input.dtype)
