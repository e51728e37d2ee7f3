"""`-m`: every job is checked, then Hydra's sweeper and launcher run them."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig

from rl_runner.cli.compose import Composer, Request, hydra_errors_as_input_errors
from rl_runner.cli.modes import MODES, training_config
from rl_runner.cli.outcomes import FAILED, exit_status_of
from rl_runner.cli.terminal import quote_for_hydra, say
from rl_runner.config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.planning import make_plan
from rl_runner.runs.folder import make_folder, make_unique_folder, run_name, slug

_LONGEST_DETAILS = 120


@dataclass(frozen=True)
class Job:
    """The task that Hydra's launcher runs, perhaps in another process."""

    composer: Composer
    swept_keys: frozenset[str]
    folder: Path

    def __call__(self, _: DictConfig) -> float:
        """The last evaluation return, for Hydra's sweepers to optimise; NaN after a failure."""
        overrides = list(HydraConfig.get().overrides.task)
        metrics = {"eval_return_mean": math.nan}

        def run() -> int:
            request = self.composer.request(overrides)
            name = job_name(training_config(request), overrides, self.swept_keys)
            keys = {**request.keys, "run_dir": str(self.folder / name)}
            metrics.update(MODES["train"](replace(request, keys=keys)))
            return 0

        if exit_status_of(run) > 128:
            raise KeyboardInterrupt
        return metrics["eval_return_mean"]


def sweep(composer: Composer, overrides: list[str]) -> int:
    master = composer.compose(overrides, RunMode.MULTIRUN)
    jobs, swept_keys = _expand(composer, overrides, master)
    requests = [composer.request(job) for job in jobs]
    if any(request.mode != "train" for request in requests):
        return _run_in_turn(requests)
    configs = [make_plan(training_config(request)).config for request in requests]
    names = [job_name(c, job, swept_keys) for c, job in zip(configs, jobs, strict=True)]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two jobs of this sweep would share the folder {name}.")
    folder = _make_sweep_folder(configs, master)
    say(f"Sweeping {len(jobs)} jobs in {folder}")
    placed = [*overrides, f"hydra.sweep.dir={quote_for_hydra(str(folder))}", "hydra.mode=MULTIRUN"]
    job = Job(composer, swept_keys, folder)
    batches = Hydra("rl_runner", composer).multirun(composer.config_name, job, placed)
    failures = sum(math.isnan(result.return_value) for batch in batches or () for result in batch)
    if failures:
        say(f"{failures} of {len(jobs)} jobs failed.")
    return FAILED if failures else 0


def job_name(config: TrainConfig, overrides: Sequence[str], swept_keys: frozenset[str]) -> str:
    """The algorithm, the env, whatever else varies, and the seed."""
    pairs = [override.lstrip("+").partition("=") for override in overrides]
    details = [
        f"{slug(key.removeprefix('algo.').removeprefix('env.'))}_{slug(value)}"
        for key, _, value in pairs
        if key in swept_keys - {"algo", "env", "seed"}
    ]
    text = "-".join(details)
    if len(text) > _LONGEST_DETAILS:
        details = [text[:_LONGEST_DETAILS], hashlib.sha256(text.encode()).hexdigest()[:8]]
    return run_name(config, *details)


def _expand(
    composer: Composer, overrides: list[str], master: DictConfig
) -> tuple[list[list[str]], frozenset[str]]:
    params = master.hydra.sweeper.get("params") or {}
    words = [*(f"{key}={value}" for key, value in params.items()), *overrides]
    with hydra_errors_as_input_errors():
        parsed = OverridesParser.create(composer).parse_overrides(words)
        task = [override for override in parsed if not override.is_hydra_override()]
        for override in task:
            if override.is_interval_sweep():
                raise InputError(f"{override.input_line}: list the values, or use range().")
        (jobs,) = BasicSweeper.split_arguments(task, None)
    swept = frozenset(override.key_or_group for override in task if override.is_sweep_override())
    return [list(job) for job in jobs], swept


def _make_sweep_folder(configs: list[TrainConfig], master: DictConfig) -> Path:
    if len({(config.run_dir, config.output_dir) for config in configs}) > 1:
        raise InputError("run_dir and output_dir cannot vary in a sweep: it has one folder.")
    first = configs[0]
    if first.run_dir is not None:
        return make_folder(first.run_dir, "run_dir").absolute()
    if master.hydra.sweep.dir != ".":
        return make_folder(master.hydra.sweep.dir, "hydra.sweep.dir").absolute()
    return make_unique_folder(first.output_dir, "sweep").absolute()


def _run_in_turn(requests: list[Request]) -> int:
    """Modes other than train write no run folder, so they need no launcher."""
    for request in requests:
        MODES[request.mode](request)
    return 0
