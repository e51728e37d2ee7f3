"""What a sweep asks of whatever starts its jobs."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import psutil

from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import lack_of_room
from rl_runner.sweeps.channel import Channel, Work
from rl_runner.system.machine import available_cores, memory_limit

if TYPE_CHECKING:
    from rl_runner.experiment.planning import Plan

_BYTES_OF_A_PROCESS = 500e6


class Needs(NamedTuple):
    """Those of a sweep's most demanding job."""

    cores: int
    memory: float
    gpu: bool
    most_at_once: int | None = None
    """For jobs that learn from those before them."""

    @classmethod
    def of(cls, plans: Iterable["Plan"], configs: Iterable[TrainConfig]) -> "Needs":
        """The `configs` name the device, since a plan for a cluster has this machine's."""
        sizes = [(p.config.least_threads, p.config.env_workers, p.memory) for p in plans]
        return cls(
            max(max(threads, workers) for threads, workers, _ in sizes),
            max(memory + _BYTES_OF_A_PROCESS * (1 + workers) for _, workers, memory in sizes),
            any(config.device.startswith("cuda") for config in configs),
        )

    def jobs_at_once(self) -> int:
        """On this machine."""
        room = min(psutil.virtual_memory().available, memory_limit())
        fitting = min(available_cores() // self.cores, int(room // self.memory))
        return max(min(fitting, self.most_at_once or fitting), 1)


@dataclass(frozen=True)
class Task:
    """What a launcher calls for each job. It is small, since a cluster stores a copy a job."""

    channel: Channel
    command: list[str]

    def run(self, job: Work | None) -> float:
        sys.orig_argv = self.command  # which run.json records
        try:
            return math.nan if job is None else job.run(self.channel)
        except OSError as error:
            if not lack_of_room(error):
                raise
            self.channel.note_full_disk()
            return math.nan


class Launcher(Protocol):
    """It is pickled into the driver process, where `launch` is called."""

    @property
    def is_on_cluster(self) -> bool:
        """Its jobs run on other machines, under Slurm, and outlive this process."""

    @property
    def requeues(self) -> bool:
        """It starts a job again that a signal has stopped."""

    @property
    def trials(self) -> int | None:
        """How many jobs it chooses itself, if it is a tuner. The sweep's then are only checked."""

    @property
    def record(self) -> list[str]:
        """What sweep.json keeps, to make this launcher again."""

    def fitted_to(self, folder: Path, needs: Needs) -> "Launcher": ...

    def launch(self, task: Task, count: int) -> None:
        """Call `task.run(task.channel.job(n))` for each n below `count`, and wait for them."""
