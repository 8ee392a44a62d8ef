"""What this machine offers: cores, memory, and the libraries that only some features need."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

IS_WINDOWS = os.name == "nt"
_NOT_ON_WINDOWS = re.compile(r'(?i)[<>:"|?*\\\0-\x1f]|^(?=(con|prn|aux|nul|(com|lpt)\d)(\.|$))')
_OWN_CGROUPS, _CGROUP_MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def core_count() -> int:
    """Those that this process may run on, and has the quota for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _quota_of_cores()))


def memory_bytes() -> int:
    """The machine's or the job's size, not what is free, so that reruns decide alike."""
    import psutil

    sizes = [int(psutil.virtual_memory().total)]
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        sizes.append(cap)  # ulimit -v
    limits = [*_cgroup_limits("", "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")]
    return min(sizes + [size for (size,) in limits])


@cache
def _quota_of_cores() -> float:
    """As `docker --cpus`, Kubernetes and systemd set it."""
    quotas = [
        *_cgroup_limits("", "cpu.max"),
        *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min((time / period for time, period in quotas), default=math.inf)


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's group and each above it that sets them.

    The controller is "" in version 2. Slurm limits the job, some levels above its task. A container
    may see its own group as the root, under a name that leads nowhere.
    """
    try:
        lines = [line.split(":", 2) for line in os.fsdecode(_OWN_CGROUPS.read_bytes()).splitlines()]
    except OSError:
        return
    own = Path(next((path for _, names, path in lines if controller in names.split(",")), "/"))
    for group in (own, *own.parents):
        folder = _CGROUP_MOUNT.joinpath(controller, *group.parts[1:])
        with suppress(OSError, ValueError):  # no limit is "max", or -1
            numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def storable_name(name: str) -> str:
    """For a file. On Windows a colon would name a drive or a hidden stream, and `aux` a device."""
    return _NOT_ON_WINDOWS.sub("_", name) if IS_WINDOWS else name
