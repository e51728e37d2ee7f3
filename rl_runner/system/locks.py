"""A lock between processes, which the death of its holder frees."""

import errno
import json
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class HeldError(TimeoutError):
    """Its text is what the user can do, if the holder may be dead."""


@contextmanager
def locked(path: Path, seconds: float) -> Iterator[None]:
    if not _has_locks(path.parent):
        with _owned(path.with_name(f"{path.name}.owner"), seconds):
            yield
        return
    lock = FileLock(path, timeout=seconds)
    try:
        lock.acquire()
    except Timeout:
        raise HeldError("") from None
    try:
        yield
    finally:
        lock.release()


def _has_locks(folder: Path) -> bool:
    """Lustre and NFS can be mounted without them."""
    try:
        import fcntl

        with tempfile.TemporaryFile(dir=folder) as file:
            fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError) as error:
        return getattr(error, "errno", None) not in _NO_LOCKS
    return True


@contextmanager
def _owned(path: Path, seconds: float) -> Iterator[None]:
    """A file that names its process, so that a dead one's can be taken over."""
    deadline, own = time.monotonic() + seconds, _describe_this_process()
    while True:
        with suppress(FileExistsError), path.open("x") as file:
            json.dump(own, file)
            break
        holder: Any = {}
        with suppress(OSError, ValueError):
            holder = json.loads(path.read_text())
        if _is_dead(holder, own):
            path.unlink(missing_ok=True)
        elif time.monotonic() < deadline:
            time.sleep(0.05)
        else:
            raise HeldError(
                f" This file system has no locks: if process {holder.get('pid')} on "
                f"{holder.get('host')} has ended, delete {path}."
            )
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def _describe_this_process() -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "job": os.environ.get("SLURM_JOB_ID"),
        "restarts": os.environ.get("SLURM_RESTART_COUNT"),
    }


def _is_dead(holder: dict[str, Any], own: dict[str, Any]) -> bool:
    if own["job"] and holder.get("job") == own["job"] and holder.get("restarts") != own["restarts"]:
        return True  # this very job, before Slurm requeued it
    try:
        is_here = holder.get("host") == own["host"]
        return is_here and psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
