"""The settings that a launcher gets unless the user has chosen them."""

import math
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil
from omegaconf import DictConfig

from rl_runner.memory import memory_limit
from rl_runner.planning import Plan
from rl_runner.runtime.machine import available_cores

_BYTES_OF_A_PROCESS = 500e6
_MOST_TIMEOUTS = 1000


def launcher_name(master: DictConfig) -> str:
    """JoblibLauncher, SlurmLauncher, LocalLauncher (submitit's), BasicLauncher or another."""
    return master.hydra.launcher._target_.rpartition(".")[2]


def launcher_defaults(
    master: DictConfig, overrides: list[str], plans: Collection[Plan]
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
        # The warning must come after the job has had time to train.
        defaults["signal_delay_s"] = min(own.signal_delay_s, own.timeout_min * 60 // 3)
        if "no_requeue" not in own.additional_parameters:
            defaults["additional_parameters.requeue"] = True
    chosen = {override.lstrip("+").partition("=")[0] for override in overrides}
    keys = {f"hydra.launcher.{key}": value for key, value in defaults.items()}
    return [f"++{key}={value}" for key, value in keys.items() if key not in chosen]


def slurm_ids(folder: Path) -> set[str]:
    """The job arrays that submitit has submitted from this folder."""
    return {path.name.partition("_")[0] for path in folder.glob(".submitit/[0-9]*")}


def cancel_queued(ids: set[str]) -> None:
    if ids:
        with suppress(OSError):
            subprocess.run(["scancel", "--state=PENDING", *sorted(ids)], capture_output=True)
