import pytest
import torch
from torch import nn

from deepspeech_pt.models.devices import quick_roundings
from deepspeech_pt.models.int8 import round_to_int8

QUICK = quick_roundings(torch.device("cpu"))
pytestmark = pytest.mark.skipif(not QUICK, reason="needs AVX2")


@pytest.mark.parametrize("bits", [7, 8] if "int8" in QUICK else [7])
@pytest.mark.parametrize("is_convolution", [False, True])
@torch.no_grad()
def test_a_product_with_huge_channels_is_near_float32s_and_ignores_its_batch(bits, is_convolution):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv1d(512, 96, 1) if is_convolution else nn.Linear(512, 96))
    inputs = torch.randn(2, 30, 512) * torch.tensor([1.0, 1000.0])[:, None, None]
    inputs[..., 7] *= 100
    inputs[0, 3] = 0
    inputs = inputs.mT if is_convolution else inputs
    exact = layers(inputs)
    round_to_int8(layers, bits)
    found = layers(inputs)
    for clip in range(2):
        assert 1e-3 < (found - exact)[clip].std() / exact[clip].std() < 0.03
    torch.testing.assert_close(layers(inputs[:1]), found[:1])


def test_narrow_layers_and_filters_stay_as_they_are():
    kept = [nn.Linear(64, 512), nn.Linear(400, 8), nn.Conv1d(512, 8, 3), nn.Conv1d(512, 8, 1, 2)]
    round_to_int8(layers := nn.Sequential(*kept), 8)
    assert list(layers) == kept
