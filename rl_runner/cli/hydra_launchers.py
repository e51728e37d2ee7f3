"""The settings that a launcher gets unless the user has chosen them."""

import math
import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil
from omegaconf import DictConfig

from rl_runner.cli.sweep_expansion import is_optuna
from rl_runner.experiment.planning import Plan
from rl_runner.system.machine import available_cores, memory_limit

_BYTES_OF_A_PROCESS = 500e6
_MOST_TIMEOUTS = 1000
_SECONDS_BETWEEN_QUERIES = 30


def launcher_name(master: DictConfig) -> str:
    """JoblibLauncher, SlurmLauncher, LocalLauncher (submitit's), BasicLauncher or another."""
    return master.hydra.launcher._target_.rpartition(".")[2]


def launcher_defaults(
    master: DictConfig, overrides: list[str], plans: Collection[Plan], needs_gpu: bool
) -> list[str]:
    name, own = launcher_name(master), master.hydra.launcher
    cores = max(max(int(plan.config.threads), plan.config.env_workers) for plan in plans)
    memory = max(
        plan.memory + _BYTES_OF_A_PROCESS * (1 + plan.config.env_workers) for plan in plans
    )
    defaults: dict[str, object] = {}
    if name == "JoblibLauncher":
        room = min(psutil.virtual_memory().available, memory_limit())
        if own.n_jobs == -1:
            defaults["n_jobs"] = max(min(available_cores() // cores, int(room // memory)), 1)
        defaults["batch_size"] = 1
    if name == "SlurmLauncher":
        if own.max_num_timeout == 0:
            defaults["max_num_timeout"] = _MOST_TIMEOUTS
        if own.cpus_per_task is None and cores > 1:
            defaults["cpus_per_task"] = cores
        if not (own.mem_gb or own.mem_per_cpu or own.mem_per_gpu) and memory > 2e9:
            defaults["mem_gb"] = math.ceil(1.25 * memory / 2**30)
        if needs_gpu and not (own.gpus_per_node or own.gpus_per_task or own.gres):
            defaults["gpus_per_node"] = 1
        # The warning must come after the job has had time to train.
        defaults["signal_delay_s"] = min(own.signal_delay_s, own.timeout_min * 60 // 3)
        if "no_requeue" not in own.additional_parameters:
            defaults["additional_parameters.requeue"] = True
    chosen = {override.lstrip("+").partition("=")[0] for override in overrides}
    keys = {f"hydra.launcher.{key}": value for key, value in defaults.items()}
    if is_optuna(master.hydra.sweeper):  # its own default would seek the lowest return
        keys["hydra.sweeper.direction"] = "maximize"
    return [f"++{key}={value}" for key, value in keys.items() if key not in chosen]


class SlurmQueue:
    """The jobs that submitit submits from this folder, from now on."""

    def __init__(self, folder: Path, is_used: bool) -> None:
        self.folder, self.is_used, self.earlier = folder, is_used, _slurm_ids(folder)
        self.next_look, self.held_jobs = 0.0, False

    def cancel_pending(self) -> None:
        if ids := self._ids():
            _output_of("scancel", "--state=PENDING", *ids)

    def holds_jobs(self) -> bool:
        if time.monotonic() >= self.next_look and (ids := self._ids()):
            self.next_look = time.monotonic() + _SECONDS_BETWEEN_QUERIES
            self.held_jobs = bool(_output_of("squeue", "--noheader", f"--jobs={','.join(ids)}"))
        return self.held_jobs

    def _ids(self) -> list[str]:
        # submitit_local names its folders by process ids, which to Slurm are other people's jobs.
        return sorted(_slurm_ids(self.folder) - self.earlier) if self.is_used else []


def _slurm_ids(folder: Path) -> set[str]:
    return {path.name.partition("_")[0] for path in folder.glob(".submitit/[0-9]*")}


def _output_of(*command: str) -> bytes:
    with suppress(OSError):
        return subprocess.run(command, capture_output=True).stdout.strip()
    return b""
