"""What keeps a network from learning a few voices and sentences by heart."""

import math

import torch
from torch import Tensor


def with_vtlp(clips: Tensor, strength: float) -> Tensor:
    """Moves each clip's formants, tilts its spectrum and scales its contrast."""
    count, _, bands = clips.shape
    band = torch.arange(bands, device=clips.device)
    # Smooth curves along the bands, the slower ones larger: [5, bands].
    order = torch.arange(5, device=clips.device)[:, None]
    curves = torch.cos(math.pi * order * (band + 0.5) / bands) / (1 + order / 3)

    def uniform() -> Tensor:
        return strength * (2 * torch.rand(count, 1, 1, device=clips.device) - 1)

    def curve() -> Tensor:
        return strength * torch.randn(count, 1, len(curves), device=clips.device) @ curves

    # On the mel scale, a vocal tract 6% shorter moves the upper bands by 1.3.
    shift = 1.3 * uniform() * (1 - torch.exp(-(band + 1) / 22)) + 0.25 * curve()
    sources = (band + shift).clamp(0, bands - 1)
    warped = clips @ (1 - (band[:, None] - sources).abs()).clamp(min=0)
    return warped.add_(0.18 * curve()).mul_(1 + uniform() / 8)


def alignment_shares(log_probs: Tensor, losses: Tensor) -> Tensor:
    """Each class's share of a clip's alignments at each frame, which the CTC gradient holds."""
    (gradient,) = torch.autograd.grad(losses.sum(), log_probs, retain_graph=True)
    return (log_probs.detach().exp() - gradient).clamp(0, 1)


def shuffled_in_pieces(is_real: Tensor, mean_piece: float) -> Tensor:
    """New clips of one length, as the numbers [clips, frames] of a batch's real frames."""
    frames = is_real.flatten().nonzero()[:, 0]
    piece = (torch.rand(len(frames)) < 1 / mean_piece).cumsum(0)
    order = frames[torch.rand(len(frames) + 1)[piece].argsort(stable=True)]
    return order[: len(order) - len(order) % len(is_real)].view(
        len(is_real), len(order) // len(is_real)
    )
