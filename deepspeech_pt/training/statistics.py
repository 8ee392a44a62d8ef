"""What a new network is told of the training set: its features' scale and its labels' shares."""

import numpy as np
import torch

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.loader import Loader, Request
from deepspeech_pt.models.interface import AcousticModel

_CLIPS_MEASURED = 500
_LEAST_DEVIATION = 1e-2  # keeps a constant feature from being blown up
_LEAST_SHARE = 1e-4


def measure_inputs(network: AcousticModel, index: CorpusIndex, loader: Loader) -> None:
    rows = _sample_of(index)
    requests = (Request(index, list(group[:, None])) for group in np.array_split(rows, 16))
    frames, sums = 0, np.zeros((2, network.description.features.width))
    for delivery in loader.deliver(requests):
        for batch in delivery.batches:
            clip = batch.inputs[0].astype(np.float64)
            frames += len(clip)
            sums += [clip.sum(0), (clip**2).sum(0)]
    mean, mean_square = sums / max(frames, 1)
    deviation = np.sqrt(np.maximum(mean_square - mean**2, _LEAST_DEVIATION**2))
    network.set_input_statistics(torch.tensor(mean).float(), torch.tensor(deviation).float())


def start_from_label_shares(network: AcousticModel, index: CorpusIndex) -> None:
    """Otherwise the first steps learn these shares, by saturating the hidden layers."""
    description, rows = network.description, _sample_of(index)
    counts = np.zeros(len(description.alphabet) + 1)
    for row in rows.tolist():
        np.add.at(counts, description.alphabet.encode(index.row(row).transcript or ""), 1)
    counts[-1] = description.output_frames(index.samples[rows]).sum() - counts.sum()
    shares = np.maximum(counts / counts.sum(), _LEAST_SHARE)
    network.layers()[-1].get_parameter("bias").data.copy_(torch.tensor(np.log(shares)))


def _sample_of(index: CorpusIndex) -> Ints:
    return np.linspace(0, len(index) - 1, min(len(index), _CLIPS_MEASURED)).astype(np.int64)
