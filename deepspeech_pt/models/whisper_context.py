"""What fills the rest of Whisper's window: synthetic speech, adapted to the training set.

A context can be turned back into its speech, and every export holds one, so it is never the user's.
But Whisper takes the language and the voices from it. So each layer's keys and values are given the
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
    stored: StoredModel, windows: Sequence[Floats] = (), rounding: Rounding | None = None
) -> StoredModel:
    """`windows` are `ADAPTATION_WINDOWS` of training speech, or none where there is too little.

    With windows, the encoder runs in that `rounding`.
    """
    sizes, rate = stored.description.architecture, stored.description.features.sample_rate
    assert isinstance(sizes, Encoder)
    with torch.random.fork_rng([]):
        encoder: Any = restore_network(stored).encoder
    # A map for each head would be quicker, but costs half a point of CER on Malayalam.
    # Keys and values together span only as many dimensions as their input has.
    bases = [
        torch.linalg.qr(torch.cat([layer.self_attn[f"{name}_proj"].weight for name in "kv"])).Q
        for layer in (encoder.layers if windows else ())
    ]
    encoder.round_to(rounding := rounding if windows else None)

    def context_of(samples: Floats) -> Tensor:
        with torch.autocast("cpu", enabled=rounding == "bfloat16"):
            found: Tensor = encoder.keys_and_values(torch.tensor(samples))
        return found.float()

    sums = torch.zeros(len(bases), sizes.width, dtype=torch.float64)
    products = torch.zeros(len(bases), sizes.width, sizes.width, dtype=torch.float64)
    for spoken in map(context_of, windows):
        for layer, basis in enumerate(bases):
            frames = (_frames(spoken[layer]) @ basis).double()
            sums[layer] += frames.mean(0) / len(windows)
            products[layer] += frames.T @ frames / len(frames) / len(windows)

    context = context_of(np.resize(load(Clip(SYNTHETIC_SPEECH), rate), sizes.context_samples))
    for layer, basis in enumerate(bases):
        mean, frames = sums[layer], (_frames(context[layer]) @ basis).double()
        moved = _transported(frames, products[layer] - mean.outer(mean)) + mean
        change = (moved - frames).float() @ basis.T
        context[layer] += change.view(len(change), 2, -1, context.shape[4]).permute(1, 2, 0, 3)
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
            means[layer, :, head, number] = later[layer, :, head, members].mean(axis=0)
            counts[layer, head, number] = len(members) * window / later.shape[3]
    return {_KEY: means, f"{_KEY}_counts": counts}


def _frames(context: Tensor) -> Tensor:
    """[window, 2 * width], of one layer's."""
    return context.permute(2, 0, 1, 3).flatten(1)


def _transported(frames: Tensor, covariance: Tensor) -> Tensor:
    """Centred, and given that covariance by the optimal transport between two Gaussians."""
    centred = frames - frames.mean(0)
    ridge = (_RIDGE * covariance.diag().mean() + 1e-9) * torch.eye(len(covariance))
    root = torch.linalg.cholesky(centred.T @ centred / len(centred) + ridge)
    values, vectors = torch.linalg.eigh(root.T @ (covariance + ridge) @ root)
    half = torch.linalg.solve_triangular(root.T, vectors * values.clamp(min=0) ** 0.25, upper=True)
    moved: Tensor = centred @ half @ half.T
    return moved
