"""What fills the rest of Whisper's window: synthetic speech, adapted to the training set.

A context can be turned back into its speech, and every export holds one, so it is never the user's.
But Whisper takes the language and the voices from it. So each head's keys and values are given the
mean and covariance that they have over minutes of training speech, by the linear map that moves
them least. Nothing of that speech is kept frame by frame.

Each head then keeps only the means of a few clusters of its keys and their values. Attention to
all 1,500 would take a third of the encoder's time.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.checksums import crc32c
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.encoder import Rounding
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.models.clustering import clusters
from deepspeech_pt.models.network import restore_network

# Of different speech. The covariance of one or two would tell what was said at each position.
ADAPTATION_WINDOWS = 6

SYNTHETIC_SPEECH = Path(__file__).with_suffix(".ogg")  # from bin/make-whisper-context.py
_KEY = "encoder.context"
_RIDGE = 0.01  # of the mean variance


def holds_training_speech(description: ModelDescription) -> bool:
    """As the Whisper checkpoints of release 0.2.0 do."""
    sizes = description.architecture
    return (
        isinstance(sizes, Encoder) and bool(sizes.context_checksum) and not sizes.synthetic_context
    )


@torch.no_grad()
def with_synthetic_context(
    stored: StoredModel, windows: Sequence[Floats] = (), quick: Sequence[Rounding] = ()
) -> StoredModel:
    """`windows` are `ADAPTATION_WINDOWS` of training speech, or none where there is too little.

    With windows, the encoder runs in the first of the `quick` roundings.
    """
    sizes, rate = stored.description.architecture, stored.description.features.sample_rate
    assert isinstance(sizes, Encoder)
    with torch.random.fork_rng([]):
        encoder: Any = restore_network(stored).encoder
    encoder.round_to(rounding := quick[0] if quick and windows else None)

    def frames_of(samples: Floats) -> Tensor:
        """[layers, heads, window, keys then values]"""
        with torch.autocast("cpu", enabled=rounding == "bfloat16"):
            return torch.cat(encoder.keys_and_values(torch.tensor(samples)).unbind(1), 3).float()

    frames = frames_of(np.resize(load(Clip(SYNTHETIC_SPEECH), rate), sizes.context_samples))
    if windows:
        means, products = zip(*map(_moments, map(frames_of, windows)), strict=True)
        mean, product = (torch.stack(each).mean(0) for each in (means, products))
        for layer, covariance in enumerate(product - mean.mT @ mean):
            frames[layer] = _transported(frames[layer].double(), covariance) + mean[layer]
    context = torch.stack(frames.chunk(2, 3), 1)
    if holds_training_speech(stored.description) and not windows:  # the head expects its means
        context += torch.tensor(stored.weights[_KEY]).mean(3, True) - context.mean(3, True)

    checksum = crc32c(window.tobytes() for window in windows)
    sizes = replace(sizes, context_checksum=checksum, synthetic_context=True)
    description = replace(stored.description, architecture=sizes)
    kept = clustered(context.numpy(), sizes.context_clusters)
    return replace(stored, description=description, weights={**stored.weights, **kept})


def clustered(context: Floats, count: int) -> dict[str, Floats]:
    """The weights of that context. A `count` of 0 keeps every frame."""
    if not count:
        return {_KEY: context}
    layers, _, heads, window, width = context.shape
    means = np.zeros((layers, 2, heads, count, width), np.float32)
    counts, later = np.zeros((layers, heads, count), np.float32), context[..., window // 10 :, :]
    for layer, head in np.ndindex(layers, heads):  # a clip always covers the window's start
        for number, members in enumerate(clusters(later[layer, 0, head], count)):
            means[layer, :, head, number] = later[layer, :, head][:, members].mean(axis=1)
            counts[layer, head, number] = len(members) * window / later.shape[3]
    return {_KEY: means, f"{_KEY}_counts": counts}


def _moments(frames: Tensor) -> tuple[Tensor, Tensor]:
    products = [each.mT @ each / each.shape[1] for each in map(Tensor.double, frames)]
    return frames.mean(2, keepdim=True).double(), torch.stack(products)


def _transported(frames: Tensor, covariance: Tensor) -> Tensor:
    """Each head's, centred, and given that covariance by optimal transport between Gaussians."""
    centred = frames - frames.mean(1, keepdim=True)
    variance = covariance.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
    ridge = (_RIDGE * variance + 1e-9) * torch.eye(covariance.shape[1])
    root = torch.linalg.cholesky(centred.mT @ centred / centred.shape[1] + ridge)
    values, vectors = torch.linalg.eigh(root.mT @ (covariance + ridge) @ root)
    scaled = vectors * values[:, None].clamp(min=0) ** 0.25
    half = torch.linalg.solve_triangular(root.mT, scaled, upper=True)
    moved: Tensor = centred @ half @ half.mT
    return moved
