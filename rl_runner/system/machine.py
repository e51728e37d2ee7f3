"""The cores and the memory that this process may use."""

import ctypes
import math
import os
import platform
import re
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

_OWN_GROUPS, _ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_NEARLY_IDLE = 0.25  # the share of a core that a desktop may use


def available_cores() -> int:
    """The cores that this process may use, which a cluster or a container may make few."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limit for limit in limits if limit > 0)


class CoreWatch:
    """How many of the available cores other processes have left idle, from one look to the next."""

    def __init__(self) -> None:
        import psutil  # which --help does without

        self._times_of_each = partial(psutil.cpu_times, percpu=True)
        logical = psutil.cpu_count() or 1
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(logical)
        # The second thread of a core adds nothing to its arithmetic.
        physical = len(own) * (psutil.cpu_count(logical=False) or logical) // logical
        self._own, self._most = own, min(available_cores(), physical)
        self._before = self._seconds()

    def left_by_others(self) -> int:
        """At least 1."""
        before, self._before = self._before, self._seconds()
        elapsed, free = (now - then for now, then in zip(self._before, before, strict=True))
        used_by_others = max(len(self._own) - free / elapsed, 0)
        return max(math.floor(self._most - used_by_others + _NEARLY_IDLE), 1)

    def _seconds(self) -> tuple[float, float]:
        """By the clock, and those that the cores were idle or ours."""
        idle = sum(each.idle for n, each in enumerate(self._times_of_each()) if n in self._own)
        return time.monotonic(), idle + time.process_time()


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return platform.processor() or platform.machine()


def memory_limit() -> float:
    """The machine's memory, or less where a container, a scheduler or ulimit says so."""
    limits = [math.inf]
    with suppress(ImportError, AttributeError, ValueError):  # Windows has neither
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for folder in _control_groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limit for limit in limits if limit > 0)


def return_freed_memory() -> None:
    """Glibc keeps it otherwise, where one large block cannot use it."""
    with suppress(AttributeError, OSError, TypeError):  # other C libraries have no such function
        ctypes.CDLL(None).malloc_trim(0)


def _control_groups(controller: str) -> list[Path]:
    """The folders of this process's groups and of those above them, in either version."""
    folders = []
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                folders += [_ALL_GROUPS / controllers / place for place in (own, *own.parents)]
    return folders
