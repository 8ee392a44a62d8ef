"""Limits as the kernel shows them, in a folder that stands for /sys/fs/cgroup."""

import os

import pytest

from deepspeech_pt.base import machine

TASK = "slurm/job_7/step_0/task_0"
VERSION_1 = "4:memory:/{0}\n3:cpu,cpuacct:/{0}\n2:cpuset:/\n0::/\n"
JOBS = {
    "Slurm": (
        f"0::/{TASK}\n",
        {
            "slurm/job_7/memory.max": 3 << 20,
            "slurm/job_7/cpu.max": "250000 100000",
            "slurm/memory.max": 9 << 20,
            f"{TASK}/memory.max": "max",
            f"{TASK}/cpu.max": "max 100000",
        },
    ),
    "Slurm, version 1": (
        VERSION_1.format(TASK),
        {
            "memory/slurm/job_7/memory.limit_in_bytes": 3 << 20,
            f"memory/{TASK}/memory.limit_in_bytes": 2**63 - 4096,
            "cpu/slurm/job_7/cpu.cfs_quota_us": 150_000,
            "cpu/slurm/job_7/cpu.cfs_period_us": 50_000,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100_000,
        },
    ),
    "Docker": ("0::/\n", {"memory.max": 3 << 20, "cpu.max": "300000 100000"}),
    "Docker, version 1": (
        VERSION_1.format("docker/abc"),
        {
            "memory/memory.limit_in_bytes": 3 << 20,
            "cpu/cpu.cfs_quota_us": 300_000,
            "cpu/cpu.cfs_period_us": 100_000,
        },
    ),
}


@pytest.fixture(autouse=True)
def large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(machine, "_quota_of_cores", machine._quota_of_cores.__wrapped__)


@pytest.mark.parametrize("job", JOBS)
def test_cores_and_memory_are_the_jobs(tmp_path, job):
    own, files = JOBS[job]
    for name, content in (files | {"own": own.strip()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (machine.core_count(), machine.memory_bytes()) == (3, 3 << 20)


def test_without_cgroups_they_are_the_machines():
    assert machine.core_count() == 64 and machine.memory_bytes() > 1 << 28
