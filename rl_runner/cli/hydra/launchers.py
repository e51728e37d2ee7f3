"""Hydra's launchers and sweepers, as the launcher of a sweep."""

import math
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from rl_runner.cli.hydra.arguments import key_of, quote_for_hydra
from rl_runner.cli.hydra.compose import Composer, hydra_version_base
from rl_runner.cli.hydra.hydra_internals import Callbacks, Hydra, give_backend
from rl_runner.cli.hydra.sweep_expansion import is_tuned
from rl_runner.errors import InputError
from rl_runner.storage.paths import run_name
from rl_runner.sweeps.channel import JobState, Work
from rl_runner.sweeps.forks import Forks
from rl_runner.sweeps.launcher import Needs, Task
from rl_runner.sweeps.slurm import LARGEST_ARRAY, submitit_folder
from rl_runner.system.credentials import without_secrets

_MOST_TIMEOUTS = 1000


@dataclass(frozen=True)
class HydraLauncher:
    composer_arguments: tuple[str | None, str | None, str | None]
    overrides: list[str]
    name: str
    """JoblibLauncher, SlurmLauncher, LocalLauncher (submitit's), BasicLauncher or another."""
    settings: Any
    """Its hydra.launcher section."""
    trials: int | None
    is_optuna: bool

    @classmethod
    def chosen_by(
        cls, composer: Composer, overrides: list[str], master: DictConfig | None = None
    ) -> "HydraLauncher":
        """`master` is what `overrides` compose to, where the caller has it."""
        master = master or composer.compose(overrides, RunMode.MULTIRUN)
        settings, sweeper = master.hydra.launcher, master.hydra.sweeper
        name = settings["_target_"].rpartition(".")[2]
        if name == "JoblibLauncher" and settings.n_jobs == 0:
            raise InputError(
                "hydra.launcher.n_jobs is how many jobs run at a time, and cannot be 0."
            )
        trials = sweeper.get("n_trials", 0) if is_tuned(master) else None
        words = [w for w in overrides if trials is not None or key_of(w).startswith("hydra")]
        if trials is not None and (text := OmegaConf.to_yaml(master)) != without_secrets(text):
            raise InputError(
                "Hydra's sweepers write the config into the sweep's folder, and it holds a secret. "
                "Put that in an environment variable, and write 'KEY=${oc.env:NAME}'."
            )
        is_optuna = sweeper["_target_"].endswith("OptunaSweeper")
        return cls(composer.arguments, words, name, settings, trials, is_optuna)

    @property
    def is_on_cluster(self) -> bool:
        return self.name == "SlurmLauncher"

    @property
    def requeues(self) -> bool:
        return self.name in ("SlurmLauncher", "LocalLauncher")

    @property
    def record(self) -> list[str]:
        return launcher_words(self.overrides)

    def fitted_to(self, folder: Path, needs: Needs) -> "HydraLauncher":
        defaults = {f"hydra.launcher.{key}": value for key, value in self._defaults(needs).items()}
        if self.is_optuna:  # its own default would seek the lowest return
            defaults["hydra.sweeper.direction"] = "maximize"
        chosen = set(map(key_of, self.overrides))
        words = [
            *self.overrides,
            *(f"++{key}={value}" for key, value in defaults.items() if key not in chosen),
            *self._amendments(folder, needs, chosen),
            f"hydra.sweep.dir={quote_for_hydra(str(folder))}",
            "hydra.sweep.subdir=.",
            "hydra.mode=MULTIRUN",
        ]
        return replace(self, overrides=words, settings=None)

    def launch(self, task: Task, count: int) -> None:
        with hydra_version_base():
            composer = Composer(*self.composer_arguments)
            hydra, name = Hydra("rl_runner", composer), composer.config_name
            if self.trials is not None:
                hydra.multirun(name, partial(self._run_trial, task), self.overrides)
                return
            master = hydra.compose_config(name, self.overrides, RunMode.MULTIRUN)
            callbacks = Callbacks(master)
            context = HydraContext(config_loader=composer, callbacks=callbacks)
            callbacks.on_multirun_start(config=master, config_name=name)
            results = self._launch_all(context, master, task, count)
            callbacks.on_multirun_end(config=master, config_name=name)
            for result in results:
                result.return_value  # noqa: B018 (raises what the job raised)

    def _launch_all(
        self, context: HydraContext, master: DictConfig, task: Task, count: int
    ) -> Sequence[JobReturn]:
        jobs = [[f"job={number}"] for number in range(count)]
        starts = range(0, count, LARGEST_ARRAY if self.is_on_cluster else count)
        if len(starts) > 1:  # the arrays share the user's limit
            limit = master.hydra.launcher.array_parallelism
            master.hydra.launcher.array_parallelism = max(limit // len(starts), 1)
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=partial(_run_job, task), config=master
        )
        if self.name == "JoblibLauncher" and sys.platform == "linux":
            give_backend(launcher, Forks())
        if len(starts) == 1:
            return launcher.launch(jobs, 0)
        with ThreadPoolExecutor(len(starts)) as pool:  # each call waits for its array
            arrays = [pool.submit(launcher.launch, jobs[n : n + starts.step], n) for n in starts]
        return [result for array in arrays for result in array.result()]

    def _defaults(self, needs: Needs) -> dict[str, object]:
        """What the launcher's settings are, unless the user has chosen them."""
        own, defaults = self.settings, dict[str, object]()
        if self.name == "JoblibLauncher":
            if own.n_jobs == -1:
                defaults["n_jobs"] = needs.jobs_at_once()
            defaults["batch_size"] = 1
        if self.name == "SlurmLauncher":
            if own.max_num_timeout == 0:
                defaults["max_num_timeout"] = _MOST_TIMEOUTS
            if own.cpus_per_task is None and needs.cores > 1:
                defaults["cpus_per_task"] = needs.cores
            if not (own.mem_gb or own.mem_per_cpu or own.mem_per_gpu) and needs.memory > 2e9:
                defaults["mem_gb"] = math.ceil(1.25 * needs.memory / 2**30)
            if needs.gpu and not (own.gpus_per_node or own.gpus_per_task or own.gres):
                defaults["gpus_per_node"] = 1
            if needs.most_at_once:
                defaults["array_parallelism"] = needs.most_at_once
            # The warning must come after the job has had time to train.
            defaults["signal_delay_s"] = min(own.signal_delay_s, own.timeout_min * 60 // 3)
            if "no_requeue" not in own.additional_parameters:
                defaults["additional_parameters.requeue"] = True
        return defaults

    def _amendments(self, folder: Path, needs: Needs, chosen: set[str]) -> Iterator[str]:
        if self.requeues and "%" in str(folder) and "hydra.launcher.submitit_folder" not in chosen:
            logs = quote_for_hydra(str(submitit_folder(folder) / "%j"))
            yield f"hydra.launcher.submitit_folder={logs}"
        if self.is_on_cluster and (cores := self.settings.cpus_per_task or needs.cores) > 1:
            # From Slurm 22.05 to 23.02, srun does not take the number of cores from its job.
            lines = [f"export SRUN_CPUS_PER_TASK={cores}", *(self.settings.setup or ())]
            yield f"hydra.launcher.setup=[{','.join(map(quote_for_hydra, lines))}]"

    def _run_trial(self, task: Task, composed: DictConfig) -> float | None:
        score = task.run(self._trial(task))
        # To Optuna None is a failed trial, after which the study goes on. NaN would end it.
        return None if math.isnan(score) and self.is_optuna else score

    def _trial(self, task: Task) -> Work | None:
        from rl_runner.sweeps.job import Job  # a driver that only submits needs no torch

        hydra = HydraConfig.get()
        trial = f"trial{hydra.job.num}"
        try:
            request = Composer(*self.composer_arguments).request(list(hydra.overrides.task))
            config = request.config()
        except InputError as error:
            task.channel.publish(trial, JobState("failed", reason=str(error)))
            return None
        return Job(run_name(config, trial), config).within(task.channel.folder)


def _run_job(task: Task, composed: DictConfig) -> float:
    return task.run(task.channel.job(composed.job))


def launcher_words(overrides: Sequence[str]) -> list[str]:
    prefixes = ("hydra/launcher", "hydra.launcher")
    return [word for word in overrides if key_of(word).startswith(prefixes)]
