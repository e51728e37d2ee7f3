"""Gives the driver its order, follows the jobs, and stops them all when told to."""

import time
from contextlib import suppress
from dataclasses import dataclass

from rl_runner.cli.hydra_launchers import SlurmQueue
from rl_runner.cli.sweep_display import SweepDisplay
from rl_runner.sweeps.driver import Order
from rl_runner.sweeps.driver_process import DriverProcess
from rl_runner.system.signals import SignalWatch

_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass
class Outcome:
    begun: int
    finished: int
    signal: int | None
    launcher_error: str | None


def supervise(driver: DriverProcess, order: Order, total: int) -> Outcome:
    channel = order.channel
    queue = SlurmQueue(channel.folder, order.is_on_cluster)
    channel.clear()
    with SignalWatch() as watch, SweepDisplay(channel, total) as display:
        with suppress(KeyboardInterrupt):  # the second Ctrl-C
            driver.send(order)
            while not watch.received and _goes_on(driver, queue):
                display.refresh()
            if watch.received:
                channel.stop_file.touch()
                display.note("Stopping: the running jobs are saving. Ctrl-C again stops at once.")
                queue.cancel_pending()
                while _goes_on(driver, queue):
                    display.refresh()
                    if not display.count("running"):
                        break
        driver.kill()
        display.refresh()
    if not order.is_on_cluster:  # there, a job that was just leaving the queue may yet read it
        channel.stop_file.unlink(missing_ok=True)
    channel.clear()
    stop = next(iter(watch.received), None)
    error = None if stop else driver.error()
    return Outcome(len(display.states), display.count("finished"), stop, error)


def _goes_on(driver: DriverProcess, queue: SlurmQueue) -> bool:
    """submitit gives up at the first job that Slurm cancels or kills, while the others go on."""
    if driver.runs_on(_SECONDS_BETWEEN_LOOKS):
        return True
    if driver.error() and queue.holds_jobs():
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        return True
    return False
