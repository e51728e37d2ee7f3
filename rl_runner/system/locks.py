"""A lock between processes, which the death of its holder frees."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on some Lustre and NFS mounts


class HeldError(TimeoutError):
    """Its text is what the user can do, if the holder may be dead."""


@contextmanager
def locked(path: Path, seconds: float) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=seconds, fallback_to_soft=False))
        except Timeout:
            raise HeldError("") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            stack.enter_context(_owned(path.with_name(f"{path.name}.owner"), seconds))
        yield


@contextmanager
def _owned(path: Path, seconds: float) -> Iterator[None]:
    """filelock takes over from a dead process on this host, but knows nothing of Slurm."""
    job, restarts = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_RESTART_COUNT", "0")
    lock, note = SoftFileLock(path), path.with_suffix(f".job{job}")
    with suppress(OSError):
        restarts_then, _, holder = note.read_text().partition("\n")
        if restarts_then != restarts and holder == path.read_text():  # this job, before a requeue
            path.unlink()
    try:
        lock.acquire(seconds)
    except Timeout:
        raise HeldError(
            f" This file system has no locks: if process {lock.pid} has ended, delete {path}, "
            "which names its host."
        ) from None
    try:
        if job:
            note.write_text(f"{restarts}\n{path.read_text()}")
        yield
    finally:
        note.unlink(missing_ok=True)
        lock.release()
