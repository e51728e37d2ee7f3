"""The driver as the main process sees it. It starts first, and imports while jobs are checked."""

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any

from rl_runner.errors import NO_ROOM, RunError
from rl_runner.system.processes import kill_with_descendants, python_command

_LINES_OF_AN_ERROR = 15
# The first is the training code. A run imports the others only on its way.
_MODULES_OF_A_JOB = (
    "rl_runner.sweeps.job",
    "rl_runner.storage.trackers.tensorboard",
    "torch.utils.serialization",
)


class DriverProcess:
    def __init__(self, runs_jobs: bool, launchers_module: str) -> None:
        """Without `runs_jobs`, it only submits them, and needs no torch."""
        forks = runs_jobs and sys.platform == "linux"
        self.modules = [launchers_module, *(_MODULES_OF_A_JOB if forks else ())]

    def __enter__(self) -> "DriverProcess":
        try:
            self.output = tempfile.TemporaryFile()
        except FileNotFoundError as error:  # tempfile's word for folders that take no data
            raise RunError(f"{NO_ROOM}. {error.strerror}.") from None
        self.process = subprocess.Popen(
            [*python_command("rl_runner.sweeps.driver", "drive"), *self.modules],
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=self.output,
            # For NumPy in an env, which would take every core. A run sets torch's own threads.
            env={"OMP_NUM_THREADS": "1", **os.environ},
        )
        assert self.process.stdin is not None
        self.input = self.process.stdin
        return self

    def __exit__(self, *error: Any) -> None:
        self.kill()
        with suppress(BrokenPipeError):
            self.input.close()
        self.output.close()

    def send(self, order: object) -> None:
        with suppress(BrokenPipeError):
            pickle.dump(order, self.input)
            self.input.flush()

    def runs_on(self, seconds: float) -> bool:
        """Wait that long, or until it ends."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is None

    def error(self) -> str | None:
        if not self.process.returncode:
            return None
        self.output.seek(0)
        lines = self.output.read().decode(errors="replace").splitlines()[-_LINES_OF_AN_ERROR:]
        return "\n".join(lines) or f"Its process ended with status {self.process.returncode}."

    def kill(self) -> None:
        kill_with_descendants(self.process)
