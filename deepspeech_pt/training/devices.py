"""Chooses the devices, and sets torch up for a run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.training.settings import DeviceSettings


def choose_devices(settings: DeviceSettings) -> list[torch.device]:
    """One for each process on this machine."""
    names = settings.device or (_best_kind(),)
    if names == ("cuda",) and torch.cuda.is_available():
        names = tuple(f"cuda:{number}" for number in range(torch.cuda.device_count()))
    devices = [_usable_device(name) for name in names]
    if len(devices) > 1 and {device.type for device in devices} not in ({"cuda"}, {"cpu"}):
        raise InputError("--device can list several CUDA GPUs, but cannot mix kinds of device.")
    return devices


@contextmanager
def torch_prepared(device: torch.device, threads: int, processes_here: int) -> Iterator[None]:
    """Leaves a caller's thread count and random state as they were."""
    threads_before = torch.get_num_threads()
    if not threads and processes_here > 1 and "OMP_NUM_THREADS" not in os.environ:
        threads = max(threads_before // processes_here, 1)
    # Denormal gradients slow an LSTM severalfold. Only threads started later inherit this.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads or threads_before)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        torch.set_num_threads(threads_before)
        torch.set_flush_denormal(False)


def seed_device(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def _best_kind() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _usable_device(name: str) -> torch.device:
    kind, _, number = name.partition(":")
    counts = {
        "cpu": 1,
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
    }
    if kind not in counts or not (number or "0").isdecimal():
        raise InputError(f"--device must be cpu, cuda, cuda:N or mps, not {name!r}.")
    if int(number or 0) >= counts[kind]:
        raise InputError(
            f"--device {name}: torch sees {counts[kind]} {kind} devices. Check the driver and "
            "the torch build, or leave --device out."
        )
    return torch.device(kind, int(number or 0)) if kind == "cuda" else torch.device(kind)
