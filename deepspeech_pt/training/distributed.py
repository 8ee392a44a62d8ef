"""Chooses devices and joins the ranks: one process, those of `torchrun`, or one for each GPU."""

import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from deepspeech_pt.base.errors import InputError, explain_os_error
from deepspeech_pt.base.progress import as_other_rank
from deepspeech_pt.dataloading.loader import exit_with_parent
from deepspeech_pt.training.settings import DeviceSettings

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """The processes that train together, which must all make the same calls in the same order.

    Rank 0 is the main one: it alone reads and writes checkpoints, so machines need no shared disk.
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    host_group: Any = None  # a gloo group, so that agreeing on something never waits for a GPU

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values = [value] * self.size
        dist.all_gather_object(values, value, self.host_group)
        return values

    def maximum(self, *numbers: int) -> list[int]:
        if self.size == 1:
            return list(numbers)
        agreed = torch.tensor(numbers)
        dist.all_reduce(agreed, dist.ReduceOp.MAX, self.host_group)
        return agreed.tolist()

    def broadcast(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def on_main(self, work: Callable[[], T]) -> T:
        """Run on the main rank alone. Every rank gets the result, or the user's mistake."""
        if self.size == 1:
            return work()
        outcome = [_attempt(work) if self.is_main else None]
        dist.broadcast_object_list(outcome, 0, self.host_group)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return cast(T, outcome[0])

    def main_first(self, work: Callable[[], T]) -> T:
        """Run on the main rank, then on the others, which may find its work cached."""
        if self.size == 1:
            return work()
        outcome = None
        for is_my_turn in (self.is_main, not self.is_main):
            if is_my_turn:
                outcome = _attempt(work)
            for mistake in self.gather(outcome if isinstance(outcome, InputError) else None):
                if mistake:
                    raise mistake
        return cast(T, outcome)


def _attempt(work: Callable[[], T]) -> T | InputError:
    try:
        return work()
    except InputError as error:
        return InputError(str(error))
    except OSError as error:
        return InputError(explain_os_error(error))


# The others wait while the main rank checks a large corpus. One that dies is noticed at once.
_PATIENCE = timedelta(hours=24)
_LOST_CONTACT = re.compile(r"gloo|nccl|connection (closed|reset)", re.IGNORECASE)


def run_on_every_rank(
    work: Callable[[World], T], settings: DeviceSettings, alone: bool = False
) -> T:
    """Run `work`, which must pickle, on every rank, and return this process's result."""
    devices = _choose_devices(settings)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        device = devices[int(os.environ.get("LOCAL_RANK", "0")) % len(devices)]
        here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        with _torch_prepared(device, settings.threads, here):
            return _work_as_rank(work, device, rank, size, "env://")
    if alone or len(devices) == 1:
        with _torch_prepared(devices[0], settings.threads, 1):
            return work(World(devices[0]))
    with (
        _spawned_ranks(work, devices, settings.threads) as rendezvous,
        _torch_prepared(devices[0], settings.threads, len(devices)),
    ):
        return _work_as_rank(work, devices[0], 0, len(devices), rendezvous)


def _work_as_rank(
    work: Callable[[World], T], device: torch.device, rank: int, size: int, rendezvous: str
) -> T:
    backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, rendezvous, _PATIENCE, size, rank)
    try:
        world = World(device, rank, size, dist.new_group(backend="gloo", timeout=_PATIENCE))
        if world.is_main:
            return work(world)
        with as_other_rank():
            return work(world)
    except RuntimeError as error:
        if not _LOST_CONTACT.search(str(error)):
            raise
        raise InputError(
            f"Rank {rank} lost contact with another rank. Run the command again to resume. "
            f"({str(error).splitlines()[0][:200]})"
        ) from error
    finally:
        dist.destroy_process_group()


@contextmanager
def _spawned_ranks(
    work: Callable[[World], object], devices: list[torch.device], threads: int
) -> Iterator[str]:
    spawn = multiprocessing.get_context("spawn")
    processes: list[BaseProcess] = []
    with tempfile.TemporaryDirectory() as folder:
        rendezvous = Path(folder, "ranks").as_uri()
        try:
            for rank in range(1, len(devices)):
                started, announce = spawn.Pipe(duplex=False)
                arguments = (work, devices, rank, threads, rendezvous, announce)
                processes.append(spawn.Process(target=_run_spawned_rank, args=arguments))
                processes[-1].start()
                if started not in wait([started, processes[-1].sentinel]):
                    raise InputError(
                        f"The process for {devices[rank]} did not start. If a script calls "
                        'train(), put the call under `if __name__ == "__main__":`.'
                    )
            yield rendezvous
        finally:
            for process in processes:
                process.join(timeout=10)
                process.kill()


def _run_spawned_rank(
    work: Callable[[World], object],
    devices: list[torch.device],
    rank: int,
    threads: int,
    rendezvous: str,
    announce: Connection,
) -> None:
    exit_with_parent()
    announce.send(None)
    # The main rank learns of every mistake and interruption, and reports it once.
    with (
        suppress(InputError, KeyboardInterrupt),
        _torch_prepared(devices[rank], threads, len(devices)),
    ):
        _work_as_rank(work, devices[rank], rank, len(devices), rendezvous)


def _choose_devices(settings: DeviceSettings) -> list[torch.device]:
    """One for each process on this machine."""
    names = settings.device or (_best_kind(),)
    if names == ("cuda",) and torch.cuda.is_available():
        names = tuple(f"cuda:{number}" for number in range(torch.cuda.device_count()))
    devices = [_usable_device(name) for name in names]
    if len(devices) > 1 and {device.type for device in devices} not in ({"cuda"}, {"cpu"}):
        raise InputError("--device can list several CUDA GPUs, but cannot mix kinds of device.")
    return devices


@contextmanager
def _torch_prepared(device: torch.device, threads: int, processes_here: int) -> Iterator[None]:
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
