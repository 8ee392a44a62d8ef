"""What a training step minimises: the network's own loss, and a guide to where the labels lie."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_pt.models.network import (
    BatchTensors,
    EncodedTensors,
    Network,
    sent_to,
    within_lengths,
)

_MOST_RANGE = 10  # from a clip's loudest frame to its silence, in logarithms of power: 43 dB
_FADED = 3.5  # that far below a clip's loud frames, with none to come, the speech has ended
_C0_TO_LOG_POWER = 2 / 80**0.5  # the first coefficient sums 40 logarithms of amplitude


def clip_losses(network: Network, batch: BatchTensors, guide: float) -> Tensor:
    """The values are the network's own losses [batch]. Other terms add only their gradients.

    `guide`, from 0 to 1, is the strength of the flat start.
    """
    losses, log_probs, extra = network.training_pass(batch, with_auxiliary=not guide)
    if guide and log_probs is not None:
        extra = guide * flat_start(network, batch, log_probs)
    if extra is None:
        return losses
    return losses + (extra - extra.detach()).to(losses.device) / len(losses)


def flat_start(network: Network, batch: BatchTensors, log_probs: Tensor) -> Tensor:
    """The loud frames' cross-entropy against the labels that an even pace would put there.

    CTC alone can settle on blanks, or on letters at the wrong times, and never leave. This says
    which label a frame would have, and leaves it to CTC whether the frame has one.
    """
    _, lengths, labels, label_lengths = batch
    device, frames = log_probs.device, log_probs.shape[1]
    is_real = within_lengths(sent_to(network.output_frames(lengths), device), frames)
    weights = (_speech(_log_power(network, batch, frames), is_real) + 0.01) * is_real
    padded = nn.utils.rnn.pad_sequence(list(torch.split(labels, label_lengths.tolist())), True)
    found = log_probs[..., :-1].log_softmax(2)
    found = found.gather(2, sent_to(padded, device)[:, None].expand(-1, frames, -1))
    shares = _even_pace(weights, sent_to(label_lengths, device), padded.shape[1])
    return -((shares * found).sum(2) * weights).sum()


def _even_pace(weights: Tensor, label_lengths: Tensor, most: int) -> Tensor:
    """Each label's share of each frame [batch, frames, most], if speech advances by `weights`.

    The doubt grows towards the middle of a clip, as that of a random walk with both ends fixed.
    """
    count = label_lengths[:, None].to(weights.dtype)
    share = (weights.cumsum(1) - weights / 2) / weights.sum(1, keepdim=True)
    deviation = 0.7 + 0.35 * (count * share * (1 - share)).clamp(min=0).sqrt()  # in labels
    centres = torch.arange(most, device=weights.device) + 0.5
    distances = ((share * count)[..., None] - centres) / deviation[..., None]
    is_label = (centres < count)[:, None]
    return torch.where(is_label, -(distances**2) / 2, -1e30).softmax(2) * is_label


def _log_power(network: Network, batch: BatchTensors, frames: int) -> Tensor:
    """[batch, output frames], but for a constant."""
    kind, stride = network.description.features.kind, network.description.architecture.stride
    inputs = batch.inputs
    if isinstance(batch, EncodedTensors):  # whose last channel it is
        return inputs[:, :frames, -1].float()
    if kind == "waveform":
        power = functional.avg_pool1d(inputs[..., 0] ** 2, stride, ceil_mode=True)
        return (power[:, :frames] + 1e-10).log()
    first_of_each = inputs[:, : frames * stride : stride]
    return (
        first_of_each[..., 0] * _C0_TO_LOG_POWER if kind == "mfcc" else first_of_each.logsumexp(2)
    )


def _speech(log_power: Tensor, is_real: Tensor) -> Tensor:
    """From 0, in a clip's quietest frames, to 1, in the louder half of its range.

    What only fades after the last loud frame is the room's echo, which can last a second.
    """
    loudest_later = log_power.masked_fill(~is_real, -torch.inf).flip(1).cummax(1).values.flip(1)
    loudest = loudest_later[:, :1] - 1
    is_before_end = ((loudest_later - loudest + _FADED) / 1.5).clamp(0, 1)
    quietest = log_power.masked_fill(~is_real, torch.inf).amin(1, keepdim=True) + 0.5
    span = (loudest - quietest).clamp(1e-3, _MOST_RANGE)
    return ((0.8 + (log_power - loudest) / span) / 0.3).clamp(0, 1) * is_before_end
