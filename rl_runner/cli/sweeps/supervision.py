"""Starts the launcher's process, follows the jobs, and stops them all when told to."""

import pickle
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from rl_runner.cli.sweeps.display import SweepDisplay
from rl_runner.cli.sweeps.driver import Order
from rl_runner.cli.sweeps.launchers import cancel_queued, slurm_ids
from rl_runner.processes import python_command
from rl_runner.signals import SignalWatch

_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass
class Outcome:
    finished: int
    signal: int | None
    launcher_error: str | None


def supervise(order: Order, total: int) -> Outcome:
    channel = order.channel
    earlier_ids = slurm_ids(channel.folder)
    channel.clear()
    with (
        SignalWatch() as watch,
        SweepDisplay(channel, total) as display,
        tempfile.TemporaryFile() as output,
    ):
        command = python_command("rl_runner.cli.sweeps.driver", "drive")
        driver = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output)
        assert driver.stdin is not None
        try:
            with suppress(BrokenPipeError):
                pickle.dump(order, driver.stdin)
                driver.stdin.flush()
            while driver.poll() is None:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                display.refresh()
                if watch.received and not channel.stop_file.exists():
                    channel.stop_file.touch()
                    display.note(
                        "Stopping: the running jobs are saving. Ctrl-C again stops at once."
                    )
                    cancel_queued(slurm_ids(channel.folder) - earlier_ids)
                elif watch.received and not display.count("running"):
                    break
        finally:
            _kill_tree(driver)
            with suppress(BrokenPipeError):
                driver.stdin.close()
        display.refresh()
        error = None
        if driver.returncode != 0 and not watch.received:
            output.seek(0)
            error = "\n".join(output.read().decode(errors="replace").splitlines()[-15:])
    if not order.is_on_cluster:  # there, a job that was just leaving the queue may yet read it
        channel.stop_file.unlink(missing_ok=True)
    channel.clear()
    return Outcome(display.count("finished"), next(iter(watch.received), None), error)


def _kill_tree(driver: subprocess.Popen) -> None:
    if driver.poll() is None:
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(driver.pid)
            root.suspend()  # so that it starts no more
            for process in [*root.children(recursive=True), root]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    driver.wait()
