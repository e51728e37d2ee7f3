"""The process in which Hydra's launcher runs, which leaves the main one free to follow the jobs."""

import math
import os
import pickle
import signal
import sys
import threading
from dataclasses import dataclass

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from rl_runner.cli.compose import Composer, hydra_version_base
from rl_runner.cli.sweep_expansion import is_optuna
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.storage.folder import run_name
from rl_runner.sweeps.job import Channel, Job, JobState
from rl_runner.system.signals import STOP_SIGNALS


@dataclass(frozen=True)
class Order:
    """It is also the task that the launcher calls for each job."""

    composer_arguments: tuple[str | None, str | None, str | None]
    overrides: list[str]
    channel: Channel
    jobs: list[Job] | None
    """None leaves the choice of jobs to a tuner."""
    uses_submitit: bool
    is_on_cluster: bool
    command: list[str]

    def __call__(self, config: DictConfig) -> float | None:
        from rl_runner.sweeps.execution import run_job

        sys.orig_argv = self.command  # which run.json records
        job = self._trial() if self.jobs is None else self.jobs[config.job]
        score = math.nan if job is None else run_job(job, self.channel, self.uses_submitit)
        if math.isnan(score) and is_optuna(HydraConfig.get().sweeper):
            return None  # a failed trial, after which the study goes on; NaN would end it
        return score

    def _trial(self) -> Job | None:
        hydra = HydraConfig.get()
        try:
            request = Composer(*self.composer_arguments).request(list(hydra.overrides.task))
            config = TrainConfig.from_keys(request.keys)
        except InputError as error:
            self.channel.publish(f"trial{hydra.job.num}", JobState("failed", reason=str(error)))
            return None
        name = run_name(config, f"trial{hydra.job.num}")
        return Job(name, config, request.preset).within(self.channel.folder)


def drive_and_fork() -> None:
    from rl_runner.sweeps.forks import prepare_to_fork

    prepare_to_fork()
    drive()


def drive() -> None:
    # Workers inherit this. They stop only where they can save, and an idle one never dies.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    order: Order = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_outlive_nobody, args=(order,), daemon=True).start()
    with hydra_version_base():
        composer = Composer(*order.composer_arguments)
        hydra = Hydra("rl_runner", composer)
        if order.jobs is None:
            hydra.multirun(composer.config_name, order, order.overrides)
            return
        master = hydra.compose_config(composer.config_name, order.overrides, RunMode.MULTIRUN)
        callbacks = Callbacks(master)
        context = HydraContext(config_loader=composer, callbacks=callbacks)
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=order, config=master
        )
        callbacks.on_multirun_start(config=master, config_name=composer.config_name)
        results = launcher.launch([[f"job={n}"] for n in range(len(order.jobs))], 0)
        callbacks.on_multirun_end(config=master, config_name=composer.config_name)
        for result in results:
            result.return_value  # noqa: B018 (raises what the job raised)


def _outlive_nobody(order: Order) -> None:
    """If the main process is killed, local jobs save and stop. A cluster's jobs go on."""
    os.read(sys.stdin.fileno(), 1)
    if order.is_on_cluster:
        os._exit(1)
    order.channel.stop_file.touch()
