import math
from dataclasses import replace

import pytest
import torch

from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.models.encoders import masked_spans
from deepspeech_pt.models.network import restore_network
from deepspeech_pt.models.pretrained import Pretrained
from deepspeech_pt.models.wav2vec2_pretraining import ContrastiveLogits
from deepspeech_pt.text.alphabet import Alphabet
from tests.models.support import flags, saved_model


def both_networks(folder, **config):
    theirs = saved_model(folder, head=False, **config)
    traits = replace(architecture_from(flags(pretrained=folder)), head="quantiser")
    description = ModelDescription(traits, Alphabet(()), traits.default_features)
    return restore_network(Pretrained(traits).as_model(description)), theirs


@pytest.mark.parametrize("training", [False, True])
def test_the_losses_are_those_of_transformers(tmp_path, training):
    ours, theirs = both_networks(tmp_path)
    clip = torch.randn(1, 16000)
    clip = (clip - clip.mean()) / clip.std(correction=0)
    torch.manual_seed(3)
    masked = masked_spans(torch.tensor([49]), 49, 0.5)
    places = masked[0].nonzero()[:, 0]
    # Every masked frame is a negative: transformers leaves out those that equal the target.
    theirs.quantizer.train(training)
    expected = theirs(
        clip, mask_time_indices=masked, sampled_negative_indices=places.repeat(1, 49, 1)
    )
    torch.manual_seed(3)
    ours.quantizer.train(training)
    pairs = ours.contrastive_logits(clip[..., None], torch.tensor([16000]))
    if training:  # their codes are drawn at random, and only then is their diversity loss soft
        torch.testing.assert_close(pairs.unused_share * len(places), expected.diversity_loss)
    else:
        found = pairs.contrastive_losses()[0] * len(places)
        torch.testing.assert_close(found, expected.contrastive_loss, atol=1e-3, rtol=0)


def test_distractors_are_limited_and_never_padding_or_the_target_again(tmp_path):
    network, _ = both_networks(tmp_path, num_negatives=5)
    inputs, lengths = torch.randn(3, 32000, 1), torch.tensor([32000, 4000, 400])
    pairs = network.train().contrastive_logits(inputs, lengths)
    assert pairs.is_real.sum(1).tolist() == [45, 6, 0]
    assert pairs.logits[0].isfinite().sum(1).tolist() == [6] * 45
    for clip, frame, other in pairs.logits.isfinite().nonzero().tolist():
        if other != frame:
            assert pairs.is_real[clip, other]
            assert (pairs.codes[clip, frame] != pairs.codes[clip, other]).any()
    network.losses(pairs).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_the_gumbel_temperature_falls_over_the_run(tmp_path):
    network, _ = both_networks(tmp_path)
    for progress, temperature in [(0, 2), (0.5, 1), (1, 0.5)]:
        network.set_progress(progress)
        assert network.quantizer.temperature == temperature


def test_chance_counts_each_target_once_and_a_tie_is_wrong():
    out = -math.inf
    logits = torch.tensor([[[2.0, out, 1.0], [out, 0.0, 1.0], [1.0, 1.0, 1.0]]])
    codes = torch.tensor([[[7], [7], [8]]])
    frames, _, right, by_chance = ContrastiveLogits(
        logits, codes, torch.ones(1, 3) > 0, None
    ).totals()
    assert (frames, right, by_chance) == (3, 1, 1.5)
