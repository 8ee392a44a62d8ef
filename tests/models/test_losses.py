import numpy as np
import pytest
import torch

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.config.architectures import Conformer, DeepSpeech, Encoder
from deepspeech_pt.config.encoder_families import network_config
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.models.losses import flat_start
from deepspeech_pt.models.network import BatchTensors, Network
from deepspeech_pt.text.alphabet import Alphabet


@pytest.mark.parametrize(
    "sizes",
    [DeepSpeech(), Conformer(), Encoder("linear", config=network_config({}, "base"))],
    ids=lambda sizes: sizes.default_features.kind,
)
def test_the_flat_start_spreads_the_labels_over_the_loud_frames(sizes):
    """Two bursts of noise, of 0.6 s each, hold six labels each. The second has an echo."""
    samples = np.random.default_rng(0).normal(0, 0.1, 48000).astype("f")
    samples[:8000] = samples[17600:32000] = 0
    samples[41600:] *= 0.08
    description = ModelDescription(sizes, Alphabet(tuple("abcdefghijkl")), sizes.default_features)
    features = torch.from_numpy(FeatureExtractor(description.features)(samples))
    inputs = torch.stack([features, features])
    lengths = torch.tensor([len(features), len(features) // 2])
    inputs[1, lengths[1] :] = 0
    log_probs = torch.zeros(2, description.output_frames(48000), 13, requires_grad=True)
    labels, label_lengths = torch.arange(12), torch.tensor([12, 0])
    flat_start(
        Network(description), BatchTensors(inputs, lengths, labels, label_lengths), log_probs
    ).backward()
    pull = -log_probs.grad[0]
    assert pull[[26, 53, 101, 128]].argmax(1).tolist() == [0, 5, 6, 11]
    assert pull[[*range(60, 95), *range(133, len(pull))]].abs().max() < 0.02 * pull.max()
    assert not pull[:, -1].any() and not log_probs.grad[1].any()
