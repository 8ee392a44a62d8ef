"""Joins the ranks: one process, those of `torchrun`, or one for each GPU."""

import ipaddress
import multiprocessing
import os
import re
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar, cast

import psutil
import torch
import torch.distributed as dist
from torch.distributed import FileStore, Store  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from deepspeech_pt.base.errors import InputError, explain_os_error
from deepspeech_pt.base.progress import as_other_rank
from deepspeech_pt.dataloading.loader import exit_with_parent
from deepspeech_pt.training.devices import announce, choose_devices, torch_prepared
from deepspeech_pt.training.settings import DeviceSettings

T = TypeVar("T")

_PATIENCE = timedelta(hours=24)  # the others wait while the main rank checks a large corpus
_SILENCE = timedelta(seconds=40)  # after which a machine counts as gone
_SECONDS_BETWEEN_BEATS, _SECONDS_TO_UNWIND = 0.5, 10
_LOST_CONTACT = re.compile(r"gloo|nccl|connection (closed|reset)", re.IGNORECASE)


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
            dist.broadcast(tensor.detach(), 0)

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


def run_on_every_rank(
    work: Callable[[World], T], settings: DeviceSettings, alone: bool = False
) -> T:
    """Run `work`, which must pickle, on every rank, and return this process's result."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        return _run_launched_rank(work, settings)
    devices = choose_devices(settings.device)[: 1 if alone else None]
    with torch_prepared(devices[0], settings.threads, len(devices)):
        announce(devices)
        if len(devices) == 1:
            return work(World(devices[0]))
        with _spawned_ranks(work, devices, settings.threads) as meeting_file:
            store = FileStore(meeting_file, len(devices))
            return _work_as_rank(work, World(devices[0], 0, len(devices)), store)


def _run_launched_rank(work: Callable[[World], T], settings: DeviceSettings) -> T:
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    with as_other_rank() if local_rank else nullcontext():
        devices = choose_devices(settings.device)
    device = devices[local_rank % len(devices)]
    # torchrun starts all ranks at once. Started by hand, they may come at any time.
    timeout = _SILENCE if dist.is_torchelastic_launched() else _PATIENCE
    with torch_prepared(device, settings.threads, here):
        if not local_rank:
            announce(devices[:here])
        with _meeting():
            store, rank, size = next(rendezvous("env://", timeout=timeout))
        world = World(device, rank, size)
        return _work_as_rank(work, world, store, os.environ["MASTER_ADDR"], timeout)


def _work_as_rank(
    work: Callable[[World], T],
    world: World,
    store: Store,
    master: str = "127.0.0.1",
    timeout: timedelta = _SILENCE,
) -> T:
    has_nccl = world.device.type == "cuda" and dist.is_nccl_available()
    with _meeting(), _gloo_on(_shared_interface(world, store, master, timeout)):
        store.set_timeout(_PATIENCE)
        backend = "nccl" if has_nccl else "gloo"
        dist.init_process_group(backend, None, _PATIENCE, world.size, world.rank, store)
        host_group = dist.new_group(backend="gloo", timeout=_PATIENCE)
        heartbeat = _Heartbeat(world)
    failure = None
    try:
        with nullcontext() if world.is_main else as_other_rank():
            return work(replace(world, host_group=host_group))
    except BaseException as error:
        if isinstance(error, RuntimeError) and _LOST_CONTACT.search(str(error)):
            failure = heartbeat.cause_of(error)
            raise InputError(failure) from error
        failure = f"Rank {world.rank} failed: {_in_words(error)}"
        raise
    finally:
        with heartbeat.leaving(failure):
            if failure and has_nccl:  # else destroying the group waits for the other ranks
                cast(Any, dist.group.WORLD).abort()
            dist.destroy_process_group()


def _in_words(error: BaseException) -> str:
    if isinstance(error, OSError):
        return explain_os_error(error)
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


class _Heartbeat:
    """A thread on each rank tells the others how it fares, until any rank has ended.

    After a failure, a rank that has not left in time is ended. It may be waiting inside NCCL or
    CUDA, which no exception reaches.
    """

    def __init__(self, world: World) -> None:
        group = dist.new_group(backend="gloo", timeout=_SILENCE)
        self._world = replace(world, host_group=group)
        self._own: str | None = None  # None while at work; then its failure, or "" for none
        self._failure: str | None = None  # the first that any rank told of
        self._ending, self._told, self._left = (threading.Event() for _ in range(3))
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def cause_of(self, lost_contact: RuntimeError) -> str:
        self._told.wait(4 * _SECONDS_BETWEEN_BEATS)
        return self._failure or self._lost_contact(lost_contact)

    @contextmanager
    def leaving(self, failure: str | None) -> Iterator[None]:
        self._own = failure or ""
        self._ending.set()
        try:
            self._told.wait()
            yield
        finally:
            self._left.set()

    def _beat(self) -> None:
        try:
            while set(states := self._world.gather(self._own)) == {None}:
                self._ending.wait(_SECONDS_BETWEEN_BEATS)
            self._failure = next(filter(None, states), None)
        except RuntimeError as error:
            self._failure = self._own or self._lost_contact(error)
        finally:
            self._told.set()
        if self._failure and not self._left.wait(_SECONDS_TO_UNWIND):
            print(self._failure, file=sys.stderr, flush=True)
            os._exit(2)

    def _lost_contact(self, error: RuntimeError) -> str:
        return (
            f"Rank {self._world.rank} lost contact with another rank. Run the command again to "
            f"resume. ({str(error).splitlines()[0][:200]})"
        )


@contextmanager
def _meeting() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise InputError(
            "The ranks could not all meet. See whether one has failed, and whether the machines "
            f"reach each other on every port. ({str(error).splitlines()[0][:200]})"
        ) from error


def _shared_interface(world: World, store: Store, master: str, timeout: timedelta) -> str | None:
    """The network interface that leads to the other ranks, once all of them have started.

    On the master itself its name often means the loopback, so it goes by the others' addresses.
    """
    keys = [f"address/{rank}" for rank in range(world.size)]
    store.set(keys[world.rank], own := _address_towards(master))
    store.wait(keys, timeout)
    addresses = [own, *(store.get(key).decode() for key in keys)]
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


@contextmanager
def _gloo_on(interface: str | None) -> Iterator[None]:
    """Left alone, gloo listens where the host's name points: on Ubuntu, at 127.0.1.1."""
    with ExitStack() as undo:
        if interface and "GLOO_SOCKET_IFNAME" not in os.environ:
            os.environ["GLOO_SOCKET_IFNAME"] = interface
            undo.callback(os.environ.pop, "GLOO_SOCKET_IFNAME")
        yield


@contextmanager
def _spawned_ranks(
    work: Callable[[World], object], devices: Sequence[torch.device], threads: int
) -> Iterator[str]:
    """Yields a path. As a URL it would be percent-encoded, which torch undoes only on Windows."""
    spawn = multiprocessing.get_context("spawn")
    processes: dict[BaseProcess, Any] = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        meeting_file = str(Path(folder, "ranks"))
        try:
            for rank in range(1, len(devices)):
                started, tell = spawn.Pipe(duplex=False)
                arguments = (work, World(devices[rank], rank, len(devices)), threads, meeting_file)
                process: BaseProcess = spawn.Process(
                    target=_run_spawned_rank, args=(*arguments, tell)
                )
                process.start()
                processes[process] = started, tell
            for device, (process, (started, _)) in zip(devices[1:], processes.items(), strict=True):
                if started not in wait([started, process.sentinel]):
                    raise InputError(
                        f"The process for {device} did not start. If a script calls "
                        'train(), put the call under `if __name__ == "__main__":`.'
                    )
            yield meeting_file
        finally:
            deadline = time.monotonic() + _SECONDS_TO_UNWIND / 2
            for process in processes:
                process.join(max(deadline - time.monotonic(), 0))
                process.kill()


def _run_spawned_rank(
    work: Callable[[World], object], world: World, threads: int, meeting_file: str, tell: Connection
) -> None:
    exit_with_parent()
    # The main rank learns of every mistake and interruption, and reports it once.
    with (
        suppress(InputError, OSError, KeyboardInterrupt),
        torch_prepared(world.device, threads, world.size),
    ):
        tell.send(None)
        _work_as_rank(work, world, FileStore(meeting_file, world.size))
