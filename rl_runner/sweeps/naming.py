"""The names of a sweep's run folders."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

from rl_runner.config.train_config import AUTO, TrainConfig
from rl_runner.storage.paths import run_name, slug

_LONGEST_DETAILS = 120


def is_auto_among_others(varied: Mapping[str, str]) -> bool:
    """Whether a job is of `auto`, in a sweep over algorithms."""
    return AUTO in (varied.get("algo"), varied.get("algo.name"))


def job_name(config: TrainConfig, varied: Mapping[str, str]) -> str:
    """The algorithm, the env, whatever else varies, and the seed."""
    keys = sorted(varied.keys() - {"algo", "algo.name", "env", "env.id", "seed"})
    details = [
        f"{slug(key.removeprefix('algo.').removeprefix('env.'))}_{slug(varied[key])}"
        for key in keys
    ]
    text = "-".join(details)
    config = replace(config, algo=AUTO) if is_auto_among_others(varied) else config
    return run_name(config, *([text[:_LONGEST_DETAILS]] if details else []))


def distinguished(name: str, config: TrainConfig) -> str:
    """For jobs whose names came out alike, such as those on Maze-v0 and Maze-v1."""
    keys = {key: value for key, value in config.to_keys().items() if key != "seed"}
    start, _, seed = name.rpartition("-")
    return f"{start}-{hashlib.sha256(repr(keys).encode()).hexdigest()[:6]}-{seed}"
