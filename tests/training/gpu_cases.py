"""Two steps of every architecture, for a real GPU and for the fake one."""

import copy
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from deepspeech_pt.base.arrays import EncoderOutput
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.dataloading.batches import padded_batch
from deepspeech_pt.models import network
from deepspeech_pt.models.network import build_network
from deepspeech_pt.text.alphabet import Alphabet
from tests.models.support import flags, saved_encoder
from tests.training.support import bare_step

CASES = {
    "deepspeech": {"n_hidden": 16},
    "jasper": {"n_hidden": 8},
    "quartznet": {"n_hidden": 8},
    "conformer": {"n_hidden": 32, "n_layers": 3},
    "conformer streaming": {"n_hidden": 32, "n_layers": 3, "streaming": True},
    "wav2vec2": {"family": "wav2vec2"},
    "wav2vec2 pretraining": {"family": "xls-r"},
    "encoder whisper": {"family": "whisper", "n_hidden": 16},
    "encoder wavlm": {"family": "wavlm", "n_hidden": 16},
    "encoder w2v-bert": {"family": "w2v-bert", "n_hidden": 16},
    "auto published": {"family": "w2v-bert-ctc", "n_hidden": 16},
    "encoder cached": {"family": "hubert", "n_hidden": 16, "freeze_encoder": True},
}


@pytest.fixture(scope="module", params=CASES)
def untrained(request, tmp_path_factory):
    name, given = request.param.split()[0], dict(CASES[request.param])
    if family := given.pop("family", None):
        given["pretrained"] = tmp_path_factory.mktemp(family)
        saved_encoder(given["pretrained"], family)
    sizes = architecture_from(flags(model=name, **given))
    if "pretraining" in request.param:
        sizes = replace(sizes, head="quantiser")
    torch.manual_seed(0)
    return build_network(ModelDescription(sizes, Alphabet(tuple("abc")), sizes.default_features))


def batch_for(description, step):
    """Each step has other lengths and labels, so nothing needs to be sent twice."""
    sizes, random, examples = description.architecture, np.random.default_rng(step), []
    lengths = [description.features.frames_in(n + 1600 * step) for n in (6400, 4100)]
    if sizes.chunking:
        lengths[0] += sizes.chunking.chunk * step
    for row, length in enumerate(lengths):
        shape = length, description.features.width
        inputs = random.standard_normal(shape, "f")
        if sizes.has_frozen_encoder:
            shape = sizes.output_frames(length), sizes.encoding_width
            inputs = EncoderOutput(random.standard_normal(shape, "f"), length)
        examples.append((row, inputs, [0, 1, 2, 0][: 1 + row + step]))
    return padded_batch(examples)


def two_steps(untrained, device, after_setup=lambda: None, half=None):
    """The first has a flat start, and the second spliced clips and a learning encoder."""
    description = untrained.description
    recipe = replace(description.architecture.recipe(), dropout_rate=0, average_weights=True)
    recipe = replace(recipe, splice=1.0, layer_drop=0.0, masked_channel_share=0.2, epsilon=1e-3)
    optimizer = bare_step(copy.deepcopy(untrained), recipe, device, half)
    after_setup()
    outcomes = []
    for step in range(2):
        torch.default_generator.manual_seed(step)
        optimizer.set_progress(0.9 * step)
        outcomes.append(optimizer.take([batch_for(description, step)], 2, 1e-3, step))
    return torch.stack(outcomes)


@pytest.fixture(scope="module")
def on_cpu(untrained):
    """With a GPU's padding, on which the random masks depend."""
    padded_for = network.padded_for
    with patch.object(network, "padded_for", lambda it, _: padded_for(it, torch.device("cuda"))):
        return two_steps(untrained, torch.device("cpu"))
