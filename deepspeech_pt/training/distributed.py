"""The ranks: one process, those of `torchrun`, or one that torch spawns for each GPU."""

import ipaddress
import os
import pickle
import re
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import psutil
import torch
import torch.distributed as dist
import torch.multiprocessing
from torch.distributed import FileStore, Store  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous
from torch.multiprocessing.spawn import ProcessExitedException, start_processes

from deepspeech_pt.base.control import Control, StageEvent, sparing_children
from deepspeech_pt.base.errors import InputError, Interrupted
from deepspeech_pt.base.progress import as_other_rank
from deepspeech_pt.models.devices import announce, choose_devices, torch_prepared
from deepspeech_pt.training.settings import DeviceSettings

T = TypeVar("T")

_TIMEOUT = timedelta(seconds=90)  # of every collective. For longer work there is `World.each`
_TIME_TO_START_BY_HAND = timedelta(minutes=30)
_SECONDS_TO_UNWIND = 5
_LOST_CONTACT = re.compile(r"gloo|nccl|connection (closed|reset)|timed? ?out", re.IGNORECASE)
_MISTAKES = (InputError, OSError, Interrupted)


@dataclass(frozen=True)
class World:
    """The processes that train together, which must all make the same calls in the same order.

    Rank 0 is the main one: it alone reads and writes checkpoints, so machines need no shared disk.
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    rank_here: int = 0
    size_here: int = 1  # the ranks that share this machine's cores and memory
    host_group: Any = None  # a gloo group, so that agreeing on something never waits for a GPU
    control: Control = field(default_factory=Control)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.host_group)
        return values

    def maximum(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        agreed = torch.tensor(numbers, dtype=torch.float64)
        dist.all_reduce(agreed, dist.ReduceOp.MAX, self.host_group)
        return agreed.tolist()

    def from_main(self, work: Callable[[], T]) -> T:
        """`on_main`, with a copy for every rank. Arrays go apart, as a pickle would copy them."""
        result = cast(T, self.on_main(work))
        if self.size == 1:
            return result
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(result, 5, buffer_callback=buffers.append)
        arrays = [np.require(buffer.raw(), requirements="W") for buffer in buffers]
        message: list[Any] = [pickled, list(map(len, arrays))]
        dist.broadcast_object_list(message, 0, self.host_group)
        arrays = arrays if self.is_main else [np.empty(size, np.uint8) for size in message[1]]
        for array in filter(len, arrays):
            dist.broadcast(torch.from_numpy(array), 0, self.host_group)
        return result if self.is_main else cast(T, pickle.loads(message[0], buffers=arrays))

    def on_main(self, work: Callable[[], T]) -> T | None:
        return self.each(work if self.is_main else lambda: None)

    def one_here_first(self, work: Callable[[], T]) -> T:
        """`each`, for work that fills a machine's cores and whose results are then cached."""
        done = self.each(lambda: [] if self.rank_here else [work()])
        return self.each(lambda: done[0] if done else work())

    def each(self, work: Callable[[], T]) -> T:
        """Waits for every rank's `work`, however long. A mistake or signal in one is all ranks'."""
        if self.size == 1:
            return work()

        def keep_in_touch() -> None:
            is_busy = 1.0
            while is_busy:
                is_busy, signal_number = self.maximum(not done.wait(1), control.stop_signal)
                control.signal_elsewhere = int(signal_number)

        control, done, mistake = self.control, threading.Event(), None
        with ExitStack() as waiting:
            contact = waiting.enter_context(ThreadPoolExecutor(1)).submit(keep_in_touch)
            try:
                result = work()
            except _MISTAKES as error:
                mistake = error
            finally:
                done.set()
            waiting.enter_context(control.deferring())  # the others must not find this one gone
            contact.result()
            mistakes = self.gather(mistake)
        for found in filter(None, mistakes):
            raise found
        control.stop_if_asked()
        return result


Work = Callable[[World, Control], T]


def launch(work: Work[T], settings: DeviceSettings, control: Control, alone: bool = False) -> T:
    """Run `work`, which must pickle, on every rank. Returns the main one's result, or our own."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        return _as_launched_rank(work, settings, control)
    _refuse_bare_tasks(os.environ)
    devices = choose_devices(settings.device)[: 1 if alone else None]
    announce(devices, settings.threads)
    if len(devices) > 1:
        return _spawn(work, devices, settings.threads, control)
    with torch_prepared(devices[0], settings.threads, 1):
        return work(World(devices[0]), control)


def _refuse_bare_tasks(variables: Mapping[str, str]) -> None:
    """Slurm's variables are not enough to join by, and each task would train a model alone.

    A batch script, and the shell of `srun --pty`, have the variables of task 0 but run once.
    """
    task = variables.get("SLURM_PROCID")
    tasks = variables.get("SLURM_STEP_NUM_TASKS") or variables.get("SLURM_NTASKS", "1")
    is_script = "SLURM_JOB_ID" in variables and "SLURM_STEP_ID" not in variables
    runs_once = task == "0" and (is_script or "SLURM_PTY_PORT" in variables)
    if task and tasks != "1" and not runs_once and "WORLD_SIZE" not in variables:
        raise InputError(
            f"Slurm has started this command as {tasks} tasks, which would not train together. "
            "Run one task on each node with `srun torchrun`, as the sbatch script in "
            'docs/scaling.md does under "Slurm". On one node, leave srun out: one command uses '
            "every GPU. If each task is a run of its own, unset SLURM_PROCID."
        )


def _as_launched_rank(work: Work[T], settings: DeviceSettings, control: Control) -> T:
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    with as_other_rank() if local_rank else nullcontext():
        devices = choose_devices(settings.device)
        announce([devices[n % len(devices)] for n in range(here)], settings.threads)
    device = devices[local_rank % len(devices)]
    timeout = _TIMEOUT if dist.is_torchelastic_launched() else _TIME_TO_START_BY_HAND
    with torch_prepared(device, settings.threads, here), _naming_lost_contact():
        store, rank, size = next(rendezvous("env://", timeout=timeout))
        world = World(device, rank, size, local_rank, here, control=control)
        with _joined(world, store, os.environ["MASTER_ADDR"]) as world:
            return work(world, control)


def _spawn(work: Work[T], devices: list[torch.device], threads: int, control: Control) -> T:
    """Unlike `elastic_launch`, this opens no port, and leaves us free to pass events on."""
    spawn = torch.multiprocessing.get_context("spawn")
    with sparing_children():
        messages, stop = spawn.SimpleQueue(), spawn.Event()
    outcomes: list[object] = []

    def relay() -> None:
        while not messages.empty():
            message = messages.get()
            for callback in (
                control.callbacks if isinstance(message, StageEvent) else [outcomes.append]
            ):
                callback(message)
        if control.stop_signal:
            stop.set()

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, control.deferring():
        arguments = work, devices, threads, str(Path(folder, "ranks")), messages, stop
        with sparing_children():  # until they take the signals themselves
            ranks = start_processes(_as_spawned_rank, arguments, len(devices), join=False)  # type: ignore[no-untyped-call]
        try:
            while not ranks.join(0.05, _SECONDS_TO_UNWIND):
                relay()
        except ProcessExitedException as error:
            advice = ' If a script calls train(), put the call under `if __name__ == "__main__":`.'
            died = f"A rank has died: {error}. Run the command again to resume."
            outcomes.insert(0, InputError(died + advice * (error.exit_code == 1)))
        finally:
            for process in ranks.processes:
                process.kill()
        relay()
    if isinstance(first := outcomes[0], Interrupted):
        first.signal_number = control.stop_signal or first.signal_number
    if isinstance(first, BaseException):
        raise first
    return cast(T, first)


def _as_spawned_rank(
    rank: int,
    work: Work[object],
    devices: list[torch.device],
    threads: int,
    file: str,
    messages: Any,
    stop: Any,
) -> None:
    control = Control([] if rank else [messages.put], stop)
    world = World(devices[rank], rank, len(devices), rank, len(devices), control=control)
    with control.taking_signals(), ExitStack() as joined:
        try:  # a mistake is told before the others lose contact, so that it comes first
            with torch_prepared(world.device, threads, world.size), _naming_lost_contact():
                result = work(
                    joined.enter_context(_joined(world, FileStore(file, world.size))), control
                )
            if not rank:
                messages.put(result)
        except _MISTAKES as mistake:
            messages.put(mistake)


@contextmanager
def _joined(world: World, store: Store, master: str = "127.0.0.1") -> Iterator[World]:
    """Left alone, gloo listens where the host's name points: on Ubuntu, at 127.0.1.1."""
    backend = "nccl" if world.device.type == "cuda" and dist.is_nccl_available() else "gloo"
    with ExitStack() as undo:
        if (
            name := _shared_interface(world, store, master)
        ) and "GLOO_SOCKET_IFNAME" not in os.environ:
            os.environ["GLOO_SOCKET_IFNAME"] = name
            undo.callback(os.environ.pop, "GLOO_SOCKET_IFNAME")
        dist.init_process_group(backend, None, _TIMEOUT, world.size, world.rank, store)
        host_group = dist.new_group(backend="gloo", timeout=_TIMEOUT)
    try:
        with nullcontext() if world.is_main else as_other_rank():
            yield replace(world, host_group=host_group)
    finally:
        if backend == "nccl":  # after a failure, destroying it would wait for the other ranks
            cast(Any, dist.group.WORLD).abort()
        dist.destroy_process_group()


@contextmanager
def _naming_lost_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or _LOST_CONTACT.search(str(error))):
            raise
        raise InputError(
            "This rank has lost contact with another. See whether that has failed, and whether "
            "the machines reach each other on every port. Then run the command again to resume. "
            f"({str(error).splitlines()[0][:200]})"
        ) from error


def _shared_interface(world: World, store: Store, master: str) -> str | None:
    """On the master its own name often means the loopback, so it goes by the others' addresses."""
    store.set(f"address/{world.rank}", own := _address_towards(master))
    addresses = [own, *(store.get(f"address/{rank}").decode() for rank in range(world.size))]
    remote = [address for address in addresses if not ipaddress.ip_address(address).is_loopback]
    own = _address_towards(remote[0]) if remote else own
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, known in interfaces if own in (k.address for k in known)), None)


def _address_towards(host: str) -> str:
    """A datagram socket's `connect` only asks the routing table. IPv4 is preferred."""
    family, kind, _, _, address = min(socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM))
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])
