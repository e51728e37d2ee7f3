"""The cores and the memory that a process may use."""

import os
import resource

import pytest

from rl_runner.sweeps.launcher import Needs
from rl_runner.system import machine


@pytest.fixture
def container(workdir, write, monkeypatch):
    """Puts the process into control groups with these files, on a machine of 64 cores."""

    def enter(groups, files):
        write("own", groups)
        for name, text in files.items():
            write(f"all/{name}", text)

    monkeypatch.setattr(machine, "_OWN_GROUPS", workdir / "own")
    monkeypatch.setattr(machine, "_ALL_GROUPS", workdir / "all")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    return enter


def test_the_limits_of_a_container_and_of_ulimit_count(container, monkeypatch):
    container("0::/a/b/c", {"a/b/memory.max": "max\n", "a/memory.max": "2000000\n"})
    assert machine.memory_limit() == 2_000_000
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (1_000_000, -1))
    assert machine.memory_limit() == 1_000_000


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("3:cpu:/x", {"cpu/cpu.cfs_quota_us": "250\n", "cpu/cpu.cfs_period_us": "100\n"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}, 64),
    ],
)
def test_a_quota_of_cores_limits_the_jobs_of_a_sweep(container, groups, files, cores):
    container(groups, files)
    assert machine.available_cores() == Needs(1, 1, False).jobs_at_once() == cores
