"""Every architecture's whole step, as far as it can be judged without a card."""

import pytest
import torch

from deepspeech_pt.config.flags import MODELS
from deepspeech_pt.models.network import sent_to
from tests.training.fake_gpu import fake_gpu
from tests.training.gpu_cases import CASES, two_steps


def test_every_architecture_is_covered():
    assert {name.split()[0] for name in CASES} == set(MODELS)


@pytest.mark.slow
def test_a_cuda_step_never_waits_or_sends_twice_and_computes_what_a_cpu_does(untrained, on_cpu):
    with fake_gpu("cuda") as gpu:
        outcomes = two_steps(untrained, gpu.device, gpu.forget)
    assert not gpu.faults, "\n".join(map(str, gpu.faults))
    assert "_fused_adamw_" in gpu.operations
    torch.testing.assert_close(outcomes.held, on_cpu, rtol=1e-2, atol=0)


@pytest.mark.parametrize(
    "untrained", ["deepspeech", "conformer", "wav2vec2 pretraining"], indirect=True
)
def test_an_apple_step_mixes_no_devices_and_waits_for_its_copies(untrained):
    """These have losses of their own. The test above shows that all copy through `sent_to`."""
    with fake_gpu("mps") as gpu:
        outcomes = two_steps(untrained, gpu.device, gpu.forget)
    assert not {fault for fault in gpu.faults if fault[0] not in ("wait", "sent again")}
    assert "_ctc_loss" not in gpu.operations and outcomes.held.isfinite().all()


def test_a_step_in_bfloat16_is_near_one_in_float32(untrained, on_cpu, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # no bf16 LSTM on older CPUs
    found = two_steps(untrained, torch.device("cpu"), half=torch.bfloat16)
    assert found.isfinite().all()
    torch.testing.assert_close(found[:, 0], on_cpu[:, 0], rtol=0.1, atol=0)


@pytest.mark.parametrize(
    ("kind", "fault", "mistake"),
    [
        ("cuda", "mixed devices", lambda there: there + torch.ones(3)),
        ("cuda", "mixed devices", lambda there: there[torch.tensor([0, 1])]),
        ("cuda", "wait", lambda there: there.sum().item()),
        ("cuda", "wait", lambda there: there.tolist()),
        ("cuda", "wait", lambda there: there[there > 0]),
        ("cuda", "wait", lambda there: torch.ones(2).to(there.device)),
        ("cuda", "wait", lambda there: torch.tensor([1], device=there.device)),
        ("cuda", "wait", lambda there: there.__setitem__(-1, 0)),
        ("cuda", "sent again", lambda there: sent_to(torch.arange(3.0), there.device)),
        ("mps", "may read freed memory", lambda it: torch.ones(2).to(it.device, non_blocking=True)),
    ],
)
def test_the_fake_notices(kind, fault, mistake):
    with fake_gpu(kind) as gpu:
        mistake(sent_to(torch.arange(3.0), gpu.device))
    assert [found[0] for found in gpu.faults] == [fault]
