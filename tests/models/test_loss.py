"""The CPU's CTC loss, against torch's in double precision."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.models.network import Network
from deepspeech_pt.text.alphabet import Alphabet

SIZES = DeepSpeech(8)
NETWORK = Network(ModelDescription(SIZES, Alphabet(tuple("abc")), SIZES.default_features))


def ours_and_torchs(logits, frames, texts):
    """Each one's losses, and the gradient of their weighted sum."""
    labels = torch.tensor([label for text in texts for label in text], dtype=torch.long)
    frames, counts = torch.tensor(frames), torch.tensor([len(text) for text in texts])
    ours, theirs = (logits.to(kind).log_softmax(2) for kind in (torch.float32, torch.float64))
    both = [
        NETWORK.loss(ours.requires_grad_(), frames, labels, counts),
        torch.nn.functional.ctc_loss(
            theirs.requires_grad_().transpose(0, 1), labels, frames, counts, 3, "none"
        ),
    ]
    for losses, log_probs in zip(both, (ours, theirs), strict=True):
        (losses * torch.arange(1, len(texts) + 1)).sum().backward()
        yield losses.detach().float(), log_probs.grad.float()


@given(
    texts=st.lists(st.lists(st.integers(0, 2), max_size=9), min_size=1, max_size=4),
    spare=st.integers(0, 20),
    scale=st.sampled_from([0.0, 1.0, 20.0]),
)
def test_losses_and_gradients_of_a_padded_batch(texts, spare, scale):
    frames = [max(len(text) + int(np.sum(np.diff(text) == 0)) + spare, 1) for text in texts]
    torch.manual_seed(0)
    logits = scale * torch.randn(len(texts), max(frames), 4)
    torch.testing.assert_close(*ours_and_torchs(logits, frames, texts), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("blank_lead", [-8, 0, 8])
def test_a_minute_of_a_model_that_knows_nothing(blank_lead):
    torch.manual_seed(0)
    logits = torch.randn(1, 3000, 4) + torch.tensor([0, 0, 0, blank_lead])
    found = ours_and_torchs(logits, [3000], [torch.randint(3, (900,)).tolist()])
    torch.testing.assert_close(*found, rtol=1e-5, atol=0.02)


@pytest.mark.parametrize(("text", "value"), [([0, 0, 1], 0.0), ([0], np.nan), ([], np.nan)])
def test_too_few_frames_or_a_nan_spoil_that_clip_alone(text, value):
    logits = torch.zeros(2, 3, 4)
    logits[0, 1] = value
    (losses, gradient), _ = ours_and_torchs(logits, [3, 3], [text, [1]])
    assert losses.isfinite().tolist() == gradient.isfinite().all((1, 2)).tolist() == [False, True]
