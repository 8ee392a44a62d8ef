"""The mean and deviation of the training set's features."""

import numpy as np
import torch

from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.feeding.batches import Request
from deepspeech_pt.feeding.loader import Loader
from deepspeech_pt.models.interface import AcousticModel

_CLIPS_MEASURED = 500
_LEAST_DEVIATION = 1e-2  # keeps a constant feature from being blown up


def measure_inputs(network: AcousticModel, index: CorpusIndex, loader: Loader) -> None:
    rows = np.linspace(0, len(index) - 1, min(len(index), _CLIPS_MEASURED)).astype(np.int64)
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
