"""A sweep in processes of its own, which a test can watch and signal."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from rl_runner.sweeps import driver_process, job
from tests.conftest import Outcome, RunFiles

# Held up, such a run would take seven minutes.
GATED = (
    "algo=a2c env.id=sweep_envs:Gated algo.hidden_sizes=[8] algo.num_steps=10 num_envs=1 "
    "total_timesteps=300 eval_interval=0 eval_episodes=2 log_info=[threads]"
)


def add_envs(folder):
    shutil.copy(Path(__file__).with_name("sweep_envs.py"), folder)


@contextmanager
def in_this_process():
    """For a test that needs a sweep's results, and need not pay for a driver's import of torch."""

    def send(driver, order):
        for number in range(order.jobs):
            order.task.run(order.task.channel.job(number))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver_process, "python_command", lambda *_: [sys.executable, "-Sc", ""])
        patch.setattr(driver_process.DriverProcess, "send", send)
        patch.setattr(job, "_train_in_a_fork", lambda work, channel, _: job._train(work, channel))
        patch.setattr(sys, "orig_argv", sys.orig_argv)
        yield


def runs_in(folder):
    return {path.parent.name: RunFiles(path.parent) for path in Path(folder).glob("*/run.json")}


def statuses_in(folder):
    return {name: run.record["status"] for name, run in runs_in(folder).items()}


def weights_in(folder):
    return {name: run.weights() for name, run in runs_in(folder).items()}


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


class Sweep:
    """It leads a session of its own, by which all that it starts can be found."""

    def __init__(self, line, folder):
        self.folder = Path(folder)
        with open(self.folder / "stdout", "w") as out, open(self.folder / "stderr", "w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "rl_runner", *shlex.split(line)],
                cwd=folder,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def held(self, gate="*"):
        return list(self.folder.glob(f"held-{gate}-*"))

    def wait_for(self, condition, seconds=300):
        """While the sweep runs."""

        def is_met():
            assert self.process.poll() is None, self.stderr
            return condition()

        return wait_for(is_met, seconds)

    def outcome(self, seconds=300):
        status = self.process.wait(seconds)
        return Outcome(status, (self.folder / "stdout").read_text(), self.stderr)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found


@contextmanager
def started(line, folder="."):
    sweep = Sweep(line, folder)
    try:
        yield sweep
    finally:
        for process in sweep.processes():
            with suppress(psutil.Error):
                process.kill()
        sweep.process.wait()
