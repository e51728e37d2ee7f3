"""From a command line with lists of values to each job's request."""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, Transformer
from omegaconf import DictConfig

from rl_runner.cli.compose import Composer, Request, hydra_errors_as_input_errors
from rl_runner.cli.hydra_internals import BasicSweeper
from rl_runner.errors import InputError

_MOST_JOBS = 100_000


def is_tuned(master: DictConfig) -> bool:
    """Whether a sweeper such as Optuna's chooses the jobs as it goes."""
    return not master.hydra.sweeper["_target_"].endswith("BasicSweeper")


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


def varied_in(overrides: Sequence[str], swept_keys: set[str]) -> dict[str, str]:
    """One job's values of the keys that vary, as they were typed."""
    given = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    return {key: given[key] for key in swept_keys}
