import pytest
import torch

from deepspeech_pt.models.network import Dropout


@pytest.mark.parametrize("rate", [0, 0.05, 0.5, 1])
def test_the_share_is_dropped_and_the_rest_scaled(rate):
    torch.manual_seed(0)
    inputs = torch.ones(301, 7, 65, requires_grad=True)
    outputs = Dropout(rate)(inputs)
    assert (outputs == 0).float().mean() == pytest.approx(rate, abs=0.005)
    kept = outputs[outputs != 0]
    torch.testing.assert_close(kept * (1 - rate), torch.ones_like(kept))
    outputs.sum().backward()
    assert torch.equal(inputs.grad, outputs)


def test_masks_follow_torchs_seed_and_are_off_in_evaluation():
    dropout, inputs = Dropout(0.5), torch.ones(1000)
    torch.manual_seed(1)
    first, second = dropout(inputs), dropout(inputs)
    torch.manual_seed(1)
    assert torch.equal(dropout(inputs), first) and not torch.equal(first, second)
    assert torch.equal(dropout.eval()(inputs), inputs)


def test_a_mask_does_not_depend_on_what_was_dropped_before():
    fresh, used = Dropout(0.3), Dropout(0.6)
    used(torch.ones(10))
    used.p = 0.3
    used(torch.ones(3_000_000))
    masks = []
    for dropout in (fresh, used):
        torch.manual_seed(2)
        masks.append(dropout(torch.ones(50, 20)))
    assert torch.equal(*masks)
