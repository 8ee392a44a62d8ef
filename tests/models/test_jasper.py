import copy

import pytest
import torch
from torch.nn import functional

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config.architectures import Jasper, QuartzNet
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.models.network import build_network
from deepspeech_pt.text.alphabet import Alphabet
from tests.models.support import flags
from tests.support import ENGLISH

both = pytest.mark.parametrize("traits", [Jasper, QuartzNet])


def network_of(sizes):
    torch.manual_seed(0)
    alphabet = Alphabet.from_file(ENGLISH)
    return build_network(ModelDescription(sizes, alphabet, sizes.default_features))


@pytest.mark.parametrize(
    ("sizes", "in_the_paper"), [(Jasper("10x5"), 333e6), (QuartzNet("15x5"), 18.9e6)]
)
def test_presets_have_the_papers_parameter_counts(sizes, in_the_paper):
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in network_of(sizes).parameters())
    assert count == pytest.approx(in_the_paper, rel=0.002)


@both
def test_it_computes_what_the_papers_draw(traits):
    """Against plain channels-first convolutions, on one clip."""
    network = network_of(traits(n_hidden=8))
    inputs = torch.randn(1, 41, 64)

    def normalised(x, norm):
        return functional.batch_norm(x, None, None, norm.weight, norm.bias, training=True)

    def pointwise(x, layer):
        return normalised(functional.conv1d(x, layer[0].weight[..., None]), layer[1])

    def convolved(x, layer, stride=1, dilation=1):
        kernel = layer.filter.weight[:, :, 0]
        padding, groups = dilation * (kernel.shape[2] // 2), x.shape[1] // kernel.shape[1]
        x = functional.conv1d(x, kernel, None, stride, padding, dilation, groups)
        x = functional.conv1d(x, layer.mix.weight[..., None]) if traits is QuartzNet else x
        return normalised(x, layer.norm)

    outputs = [convolved(inputs.transpose(1, 2), network.first, stride=2).relu()]
    for block in network.blocks:
        x = convolved(convolved(outputs[-1], block.convolutions[0]).relu(), block.convolutions[1])
        sources = outputs if traits is Jasper else outputs[-1:]
        x = x + sum(pointwise(*pair) for pair in zip(sources, block.residuals, strict=True))
        outputs.append(x.relu())
    x = pointwise(convolved(outputs[-1], network.dilated, dilation=2).relu(), network.hidden).relu()
    expected = network.output(x.transpose(1, 2)).log_softmax(-1)
    torch.testing.assert_close(network(inputs, torch.tensor([41])), expected, atol=1e-4, rtol=0)


@both
def test_padding_reaches_no_output_and_no_statistic_in_training(traits):
    tight = network_of(traits(n_hidden=8))
    tight.set_input_statistics(torch.randn(64), 1 + torch.rand(64))
    loose = copy.deepcopy(tight)
    inputs, lengths = torch.randn(2, 21, 64), torch.tensor([21, 8])
    inputs[1, 8:] = 0
    expected, found = tight(inputs, lengths), loose(functional.pad(inputs, (0, 0, 0, 30)), lengths)
    torch.testing.assert_close(found[:, :11], expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(loose.state_dict(), tight.state_dict())
    assert tight.first.norm.running_mean.any()


@both
def test_a_batch_of_one_frame_trains(traits):
    network = network_of(traits(n_hidden=8))
    network(torch.randn(1, 1, 64), torch.tensor([1]))[0, 0, 0].backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_a_frozen_layer_keeps_its_statistics():
    network = network_of(Jasper(n_hidden=8))
    network.layers()[0].requires_grad_(False)
    network(torch.randn(2, 20, 64), torch.tensor([20, 20]))
    assert not network.first.norm.running_mean.any()
    assert network.dilated.norm.running_mean.any()


@both
def test_the_shortest_spoken_words_have_enough_frames(traits):
    description = network_of(traits(n_hidden=8)).description
    assert description.seconds_per_output_frame == 0.02
    assert description.output_frames(int(0.14 * 16000)) >= len("three") + 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": "jasper", "preset": "15x5"}, "--preset must be small or 10x5"),
        ({"model": "quartznet", "layer_norm": True}, "--layer_norm does not apply"),
        ({"model": "jasper", "pretrained": "a/b"}, "--pretrained does not apply"),
        ({"preset": "small"}, "--preset does not apply to --model deepspeech"),
        ({"model": "wav2vec2-pretraining"}, "one of auto, deepspeech, conformer, jasper, "),
    ],
)
def test_flags_of_another_architecture_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        architecture_from(flags(**given))
