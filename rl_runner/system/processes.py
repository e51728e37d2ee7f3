"""Helper processes of this package."""

import ctypes
import subprocess
import sys
import time
from contextlib import suppress

import psutil

_SECONDS_TO_DIE = 10
_PR_SET_PDEATHSIG = 1


def python_command(module: str, function: str) -> list[str]:
    """A command that calls the function in a new Python, which finds the same modules as this.

    Not multiprocessing: its fork is unsafe once torch has run, and its spawn runs the user's
    script again.
    """
    paths = [str(path) for path in sys.path]
    start = f"import sys; sys.path[:] = {paths!r}; from {module} import {function}; {function}()"
    return [sys.executable, "-c", start]


def signal_at_parents_death(number: int) -> None:
    """On Linux only."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def kill_with_descendants(process: subprocess.Popen) -> None:
    family = []
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(process.pid)
            root.suspend()  # so that it starts no more
            family = [*root.children(recursive=True), root]
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    process.wait()
    deadline = time.monotonic() + _SECONDS_TO_DIE
    for member in family:
        with suppress(psutil.Error):
            while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
