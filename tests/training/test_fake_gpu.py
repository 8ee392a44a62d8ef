"""Every architecture's whole step, as far as it can be judged without a card."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config.architectures import ARCHITECTURES, Wav2Vec2Pretraining
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.dataloading.loader import padded_batch
from deepspeech_pt.models.network import build_network, sent_to
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.optimizer import Optimizer
from tests.models.support import flags, saved_encoder
from tests.training.fake_gpu import fake_gpu

CASES = {
    "deepspeech": {"n_hidden": 16},
    "jasper": {"n_hidden": 8},
    "quartznet": {"n_hidden": 8},
    "conformer": {"n_hidden": 32, "n_layers": 3},
    "conformer streaming": {"n_hidden": 32, "n_layers": 3, "streaming": True},
    "wav2vec2": {"family": "wav2vec2"},
    Wav2Vec2Pretraining.name: {"family": "xls-r"},
    "encoder whisper": {"family": "whisper", "n_hidden": 16},
    "encoder wavlm": {"family": "wavlm", "n_hidden": 16},
    "encoder w2v-bert": {"family": "w2v-bert", "n_hidden": 16},
    "encoder cached": {"family": "hubert", "n_hidden": 16, "freeze_encoder": True},
}


@pytest.fixture(scope="module", params=CASES)
def untrained(request, tmp_path_factory):
    name, given = request.param.split()[0], dict(CASES[request.param])
    if family := given.pop("family", None):
        given["pretrained"] = tmp_path_factory.mktemp(family)
        saved_encoder(given["pretrained"], family)
    if name == Wav2Vec2Pretraining.name:
        sizes = Wav2Vec2Pretraining(**vars(architecture_from(flags(model="wav2vec2", **given))))
    else:
        sizes = architecture_from(flags(model=name, **given))
    torch.manual_seed(0)
    return build_network(ModelDescription(sizes, Alphabet(tuple("abc")), sizes.default_features))


def batch_for(description, step):
    """Each step has other lengths and labels, so nothing needs to be sent twice."""
    sizes, random, examples = description.architecture, np.random.default_rng(step), {}
    lengths = [description.features.frames_in(n + 1600 * step) for n in (6400, 4100)]
    if sizes.chunking:
        lengths[0] += sizes.chunking.chunk * step
    for row, length in enumerate(lengths):
        shape = length, description.features.width
        if sizes.encodes_once:
            shape = sizes.output_frames(length), sizes.encoding_width
        examples[row] = random.standard_normal(shape, "f"), [0, 1, 2, 0][: 1 + row + step]
    return replace(padded_batch(examples), lengths=np.array(lengths))


def two_steps(untrained, device, after_setup=lambda: None, half=None):
    """The first has a flat start, and the second spliced clips and a learning encoder."""
    description = untrained.description
    recipe = replace(description.architecture.recipe(), dropout_rate=0, average_weights=True)
    recipe = replace(recipe, splice=1.0, layer_drop=0.0, masked_channel_share=0.2, epsilon=1e-3)
    optimizer = Optimizer(copy.deepcopy(untrained), recipe, World(device), half)
    after_setup()
    outcomes = []
    for step in range(2):
        torch.default_generator.manual_seed(step)
        optimizer.set_progress(0.9 * step)
        outcomes.append(optimizer.update([batch_for(description, step)], 2, 1e-3, step))
    return torch.stack(outcomes)


@pytest.fixture(scope="module")
def on_cpu(untrained):
    return two_steps(untrained, torch.device("cpu"))


def test_every_architecture_is_covered():
    assert {name.split()[0] for name in CASES} == set(ARCHITECTURES)


def test_a_cuda_step_never_waits_or_sends_twice_and_computes_what_a_cpu_does(untrained, on_cpu):
    with fake_gpu("cuda") as gpu:
        outcomes = two_steps(untrained, gpu.device, gpu.forget)
    assert not gpu.faults, "\n".join(map(str, gpu.faults))
    assert "_fused_adamw_" in gpu.operations
    torch.testing.assert_close(outcomes.held, on_cpu, rtol=1e-2, atol=0)


@pytest.mark.parametrize(
    "untrained", ["deepspeech", "conformer", Wav2Vec2Pretraining.name], indirect=True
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
        ("cuda", "sent again", lambda there: sent_to(torch.arange(3.0), there.device)),
        ("mps", "may read freed memory", lambda it: torch.ones(2).to(it.device, non_blocking=True)),
    ],
)
def test_the_fake_notices(kind, fault, mistake):
    with fake_gpu(kind) as gpu:
        mistake(sent_to(torch.arange(3.0), gpu.device))
    assert [found[0] for found in gpu.faults] == [fault]
