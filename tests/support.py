"""What tests in several folders need."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.checkpoints.checkpoint import write_checkpoint
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.text.alphabet import Alphabet

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
KENLM = FIXTURES / "kenlm"
ENGLISH = ROOT / "data" / "alphabet.txt"
DEMO = ROOT / "data" / "demo"
SCRIPTS = Path(sys.executable).parent

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits or a shell")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def peer(name):
    """One of the original tools: "python", "deepspeech" or "stt". Skips where they are absent."""
    folder = ROOT / ".peers" / "bin"
    if not all((folder / client).exists() for client in ("deepspeech", "stt")):
        pytest.skip("needs DeepSpeech and Coqui STT, which bin/install-peers.sh .peers installs")
    return folder / name


def run(command, *arguments, status=0, env=None, **options):
    """Run an installed command as a user would, and check its exit status."""
    result = subprocess.run(
        [SCRIPTS / command, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        timeout=900,
        **options,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


def describe(alphabet=None, sample_rate=16000, **sizes):
    return ModelDescription(
        DeepSpeech(**{"n_hidden": 32} | sizes),
        alphabet or Alphabet.from_file(ENGLISH),
        FeatureSettings(sample_rate=sample_rate),
    )


def random_checkpoint(folder, description=None, seed=0):
    """An untrained model in which every weight, bias and statistic matters."""
    import torch

    from deepspeech_pt.models.network import build_network

    description = description or describe()
    torch.manual_seed(seed)
    network = build_network(description)
    width = description.features.width
    network.set_input_statistics(torch.randn(width), 2 + torch.rand(width))
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    weights = {key: tensor.numpy() for key, tensor in network.state_dict().items()}
    write_checkpoint(folder, "best", description, weights)
    return folder
