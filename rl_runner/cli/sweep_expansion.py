"""From a command line with lists of values to named jobs."""

import hashlib
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, Transformer
from omegaconf import DictConfig

from rl_runner.cli.compose import Composer, Request, hydra_errors_as_input_errors
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.storage.folder import run_name, slug

_LONGEST_DETAILS = 120
_MOST_JOBS = 100_000


def is_tuned(master: DictConfig) -> bool:
    """Whether a sweeper such as Optuna's chooses the jobs as it goes."""
    return not master.hydra.sweeper._target_.endswith("BasicSweeper")


def is_optuna(sweeper: Any) -> bool:
    return sweeper._target_.endswith("OptunaSweeper")


def expand(
    composer: Composer, overrides: list[str], master: DictConfig
) -> tuple[list[list[str]], set[str]]:
    """Each job's overrides, and the keys that vary. Under a tuner: the corners of its space."""
    params = master.hydra.sweeper.get("params") or {}
    words = [*(f"{key}={value}" for key, value in params.items()), *overrides]
    parser = OverridesParser.create(composer)
    with hydra_errors_as_input_errors():
        task = [item for item in parser.parse_overrides(words) if not item.is_hydra_override()]
        swept = {item.key_or_group: _values(item) for item in task if item.is_sweep_override()}
        if is_tuned(master):
            fixed = [item.input_line or "" for item in task if not item.is_sweep_override()]
            corners = [[f"{key}={values[end]}" for key, values in swept.items()] for end in (0, -1)]
            return [[*fixed, *corner] for corner in corners], set(swept)
        count = 1
        for item in task:
            if item.is_interval_sweep():
                raise InputError(
                    f"{item.input_line} needs a tuner. List the values, or use range()."
                )
            count *= len(swept.get(item.key_or_group, [None]))
        if count > _MOST_JOBS:
            raise InputError(f"This sweep has {count:,} jobs, and the limit is {_MOST_JOBS:,}.")
        if count == 0:
            raise InputError("This sweep has no jobs: one of its lists or ranges is empty.")
        (jobs,) = BasicSweeper.split_arguments(task, None)
    return [list(job) for job in jobs], set(swept)


def requests_of(composer: Composer, combinations: list[list[str]]) -> list[Request]:
    """Composing is slow, so the seeds of a variant share it where nothing follows the seed."""
    variants: dict[tuple[str, ...], Request] = {}
    requests = []
    for words in combinations:
        seeds = [word for word in words if word.lstrip("+~").startswith("seed=")]
        match = re.fullmatch(r"\+*seed=(0|[1-9][0-9]*)", seeds[0]) if len(seeds) == 1 else None
        variant = tuple(word for word in words if word not in seeds)
        if match and variant in variants:
            first = variants[variant]
            requests.append(replace(first, keys=deepcopy(first.keys) | {"seed": int(match[1])}))
        else:
            requests.append(composer.request(words))
            if match and requests[-1].is_literal:
                variants[variant] = requests[-1]
    return requests


def _values(override: Override) -> list[str]:
    value = override.value()
    if isinstance(value, IntervalSweep):
        return [str(value.start), str(value.end)]
    values = override.sweep_iterator(transformer=Transformer.str)
    return [str(item) for item, _ in zip(values, range(_MOST_JOBS + 1), strict=False)]


def job_name(config: TrainConfig, overrides: Sequence[str], swept_keys: set[str]) -> str:
    """The algorithm, the env, whatever else varies, and the seed."""
    given = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    keys = sorted(swept_keys - {"algo", "algo.name", "env", "env.id", "seed"})
    details = [
        f"{slug(key.removeprefix('algo.').removeprefix('env.'))}_{slug(given[key])}" for key in keys
    ]
    text = "-".join(details)
    return run_name(config, *([text[:_LONGEST_DETAILS]] if details else []))


def distinguished(name: str, config: TrainConfig) -> str:
    """For jobs whose names came out alike, such as those on Maze-v0 and Maze-v1."""
    keys = {key: value for key, value in config.to_keys().items() if key != "seed"}
    start, _, seed = name.rpartition("-")
    return f"{start}-{hashlib.sha256(repr(keys).encode()).hexdigest()[:6]}-{seed}"
