"""Forms the team: one process, the ranks of `torchrun`, or a process for each local GPU."""

import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar

import torch
import torch.distributed as dist

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import as_follower
from deepspeech_pt.dataloading.loader import exit_with_parent
from deepspeech_pt.training.devices import choose_devices, torch_prepared
from deepspeech_pt.training.settings import DeviceSettings
from deepspeech_pt.training.team import Team

T = TypeVar("T")

# The others wait while the leader checks a large corpus. A rank that dies is noticed at once.
_PATIENCE = timedelta(hours=24)
_LOST_CONTACT = re.compile(r"gloo|nccl|connection (closed|reset)", re.IGNORECASE)


def run_in_team(work: Callable[[Team], T], settings: DeviceSettings, alone: bool = False) -> T:
    """Run `work`, which must pickle, on every rank, and return this process's result."""
    devices = choose_devices(settings)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        device = devices[int(os.environ.get("LOCAL_RANK", "0")) % len(devices)]
        here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        with torch_prepared(device, settings.threads, here):
            return _work_as_rank(work, device, rank, size, "env://")
    if alone or len(devices) == 1:
        with torch_prepared(devices[0], settings.threads, 1):
            return work(Team(devices[0]))
    with (
        _local_followers(work, devices, settings.threads) as meeting_place,
        torch_prepared(devices[0], settings.threads, len(devices)),
    ):
        return _work_as_rank(work, devices[0], 0, len(devices), meeting_place)


def _work_as_rank(
    work: Callable[[Team], T], device: torch.device, rank: int, size: int, meeting_place: str
) -> T:
    backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, meeting_place, _PATIENCE, size, rank)
    try:
        team = Team(device, rank, size, dist.new_group(backend="gloo", timeout=_PATIENCE))
        if team.leads:
            return work(team)
        with as_follower():
            return work(team)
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
def _local_followers(
    work: Callable[[Team], object], devices: list[torch.device], threads: int
) -> Iterator[str]:
    spawn = multiprocessing.get_context("spawn")
    followers: list[BaseProcess] = []
    with tempfile.TemporaryDirectory() as folder:
        meeting_place = Path(folder, "ranks").as_uri()
        try:
            for rank in range(1, len(devices)):
                started, announce = spawn.Pipe(duplex=False)
                arguments = (work, devices, rank, threads, meeting_place, announce)
                followers.append(spawn.Process(target=_follow, args=arguments))
                followers[-1].start()
                if started not in wait([started, followers[-1].sentinel]):
                    raise InputError(
                        f"The process for {devices[rank]} did not start. If a script calls "
                        'train(), put the call under `if __name__ == "__main__":`.'
                    )
            yield meeting_place
        finally:
            for follower in followers:
                follower.join(timeout=10)
                follower.kill()


def _follow(
    work: Callable[[Team], object],
    devices: list[torch.device],
    rank: int,
    threads: int,
    meeting_place: str,
    announce: Connection,
) -> None:
    exit_with_parent()
    announce.send(None)
    # The leader learns of every mistake and interruption, and reports it once.
    with (
        suppress(InputError, KeyboardInterrupt),
        torch_prepared(devices[rank], threads, len(devices)),
    ):
        _work_as_rank(work, devices[rank], rank, len(devices), meeting_place)
