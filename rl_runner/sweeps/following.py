"""Gives the driver its order, follows the jobs, and stops them all when told to."""

import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from rl_runner.errors import NO_ROOM, RunError
from rl_runner.storage.pulse import Pulse
from rl_runner.sweeps.channel import JobState
from rl_runner.sweeps.driver import Order
from rl_runner.sweeps.driver_process import DriverProcess
from rl_runner.sweeps.slurm import SlurmQueue
from rl_runner.system.signals import SignalWatch, is_hangup

_SECONDS_BETWEEN_LOOKS = 0.2
_ENDS = ("finished", "failed")


@dataclass
class Outcome:
    begun: int = 0
    finished: int = 0
    signal: int | None = None
    launcher_error: str | None = None


class Observer(AbstractContextManager):
    """Is told how a sweep goes, between `with` and its end. This one does nothing."""

    def __exit__(self, *error: Any) -> None:
        pass

    def refresh(self, states: Mapping[str, JobState]) -> None:
        """A few times a second, with the state of each job that has begun."""

    def stopping(self) -> None:
        """A signal or a request came, and the running jobs are saving."""


def follow(driver: DriverProcess, order: Order, observer: Observer) -> Outcome:
    channel, is_on_cluster = order.task.channel, order.launcher.is_on_cluster
    queue, states = SlurmQueue(channel.folder, is_on_cluster), dict[str, JobState]()

    def look() -> list[str]:
        for name in channel.names():
            if states.get(name, JobState()).status not in _ENDS and (state := channel.read(name)):
                states[name] = state
        observer.refresh(states)
        return [state.status for state in states.values()]

    with (
        SignalWatch() as watch,
        Pulse(watch.ask_to_stop, channel.token).beating(channel.folder),
        observer,
    ):
        with suppress(KeyboardInterrupt):  # the second Ctrl-C
            driver.send(order)
            while not watch.received and _goes_on(driver, queue):
                look()
            if channel.stop_file.exists():  # the jobs may have seen it first, and ended
                watch.ask_to_stop()
            # When a login ends, a cluster's jobs go on.
            is_left = is_on_cluster and all(map(is_hangup, watch.received))
            if watch.received and not is_left:
                channel.stop_file.touch()
                observer.stopping()
                queue.cancel_pending()
                while _goes_on(driver, queue) and "running" in look():
                    pass
        driver.kill()
        statuses = look()
    if not is_on_cluster:  # there, a job that was just leaving the queue may yet read it
        channel.stop_file.unlink(missing_ok=True)
    stop = next(iter(watch.received), None)
    error = None if stop else driver.error()
    may_be_queued = error is not None or (stop is not None and is_hangup(stop))
    is_full = stop is None and channel.has_met_a_full_disk()
    channel.clear(keeps_jobs=is_on_cluster and may_be_queued)
    if is_full:
        raise RunError(
            f"{NO_ROOM}, in {channel.folder}. What was done is kept: "
            "make room, and then resume the sweep or the study, or evaluate again."
        )
    return Outcome(len(statuses), statuses.count("finished"), stop, error)


def _goes_on(driver: DriverProcess, queue: SlurmQueue) -> bool:
    """submitit gives up at the first job that Slurm cancels or kills, while the others go on."""
    if driver.runs_on(_SECONDS_BETWEEN_LOOKS):
        return True
    if driver.error() and queue.holds_jobs():
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        return True
    return False
