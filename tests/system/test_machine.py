"""The cores and the memory that a process may use."""

import resource

from rl_runner.system import machine


def test_the_limits_of_a_container_and_of_ulimit_count(workdir, write, monkeypatch):
    write("unlimited", "max\n")
    write("limited", "2000000\n")
    files = [workdir / name for name in ("absent", "unlimited", "limited")]
    monkeypatch.setattr(machine, "_control_group_limits", lambda: files)
    assert machine.memory_limit() == 2_000_000
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (1_000_000, -1))
    assert machine.memory_limit() == 1_000_000
