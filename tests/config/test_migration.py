import numpy as np
import pytest
import safetensors.numpy

from deepspeech_pt.checkpoints.checkpoint import read_newest
from deepspeech_pt.models.network import restore_network
from deepspeech_pt.training.optimizer import Optimizer
from tests.support import FIXTURES


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("0.1.0/wav2vec2", "linear"),
        ("0.1.0/wav2vec2-pretraining", "quantiser"),
    ],
)
def test_every_stored_moment_reaches_the_optimizer(name, head):
    checkpoint = read_newest(FIXTURES / "released" / name, ("latest",), with_trainer=True)
    sizes = checkpoint.model.description.architecture
    assert (sizes.name, sizes.head) == ("encoder", head)
    optimizer = Optimizer(restore_network(checkpoint.model), sizes.recipe())
    optimizer.restore(checkpoint.trainer_arrays)
    on_disk = safetensors.numpy.load_file(checkpoint.model.source / "trainer.safetensors")
    restored = sorted(map(np.ndarray.tobytes, optimizer.arrays().values()))
    assert restored == sorted(map(np.ndarray.tobytes, on_disk.values())) != []
