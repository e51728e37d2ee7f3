"""The cores and the memory that this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def available_cores() -> int:
    """The cores that this process may use, which on a cluster are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_limit() -> float:
    """The machine's memory, or less where a container, a scheduler or ulimit says so."""
    limits = [math.inf]
    with suppress(ImportError, AttributeError, ValueError):  # Windows has neither
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for file in _control_group_limits():
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limit for limit in limits if limit > 0)


def _control_group_limits() -> list[Path]:
    files = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)
            folder = Path(group.lstrip("/"))
            places = [folder, *folder.parents] if name else []
            files += [Path("/sys/fs/cgroup", controllers, place, name or "") for place in places]
    return files
