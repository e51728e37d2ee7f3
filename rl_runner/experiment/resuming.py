"""Which config a folder's run goes on under, and what may change in it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_runner.config.keys import differences
from rl_runner.config.opponent_names import is_a_run, opponent_names
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.experiment.planning import with_defaults
from rl_runner.experiment.working_defaults import advice_on_defaults
from rl_runner.storage.folder import RunFolder
from rl_runner.training.snapshots import config_of

_MACHINE_KEYS = ("device", "threads", "compile", "env_workers")
_CHANGEABLE_KEYS = (
    *_MACHINE_KEYS,
    "eval_interval",
    "eval_random",
    "log_interval",
    "checkpoint_interval",
    "keep_checkpoints",
    "logger",
    "stop_at",
    "label",
)


def config_to_resume(folder: RunFolder, overrides: Mapping[str, Any]) -> TrainConfig:
    """The folder's config with `overrides`, as `mode=resume` takes them."""
    stored = stored_config(folder)
    config = with_defaults(stored.with_overrides(overrides))
    if _moves_to_a_gpu(stored, config) and "compile" not in overrides:
        config = replace(config, compile=False)
    allowed_changes(stored, config)
    return replace(config, run_dir=str(folder.path))


def config_to_repeat(config: TrainConfig) -> TrainConfig:
    """`config`, or if its `run_dir` holds this very run, that run's config with its decisions."""
    if config.run_dir is None or not (folder := RunFolder(config.run_dir)).holds_files_of_a_run():
        return config
    stored, config = stored_config(folder), with_defaults(config)
    decided = [key for key in ("threads", "compile") if getattr(config, key) == "auto"]
    config = replace(config, **{key: getattr(stored, key) for key in decided})
    if config.device == "auto" and stored.device == "cpu":
        config = replace(config, device="cpu")
    changes = differences(stored.to_keys(), replace(config, device=stored.device).to_keys())
    if changes:
        raise InputError(
            f"{folder.path} holds a run with another config:\n{_listed(changes)}\n"
            "Choose another run_dir, or go on with that run by mode=resume, which can extend it."
            + advice_on_defaults(stored, config, config.origin.derived)
        )
    if _moves_to_a_gpu(stored, config) and "compile" in decided:
        return replace(config, compile=False)
    return config


def stored_config(folder: RunFolder) -> TrainConfig:
    folder.read_record()  # first, so that a newer format is named as that
    return with_defaults(folder.read_config())


def allowed_changes(before: TrainConfig, after: TrainConfig) -> dict[str, str]:
    """The differences of two resolved configs, if a run can take them all in its course."""
    changes = differences(before.to_keys(), after.to_keys())
    refused = {key: change for key, change in changes.items() if not _may_change(key, before)}
    if refused:
        raise InputError(
            f"A run cannot go on with these changes:\n{_listed(refused)}\n"
            f"Only {', '.join(_changeable_keys(before))} may change. "
            "For anything else, start a new run with --config RUN/config.yaml."
        )
    if next(iter(opponent_names(before.opponents))) != next(iter(opponent_names(after.opponents))):
        raise InputError(
            f"The first of the opponents ({changes['opponents']}) gives the run its score. It may "
            "move, but must keep its name."
        )
    if after.length < before.length:
        raise InputError(f"{before.budget_key} ({changes[before.budget_key]}) can only be raised.")
    return changes


def changes_since(checkpoint: Mapping[str, Any], path: Path, config: TrainConfig) -> dict[str, str]:
    """How `config` departs from the checkpoint's, which must be one of the same run."""
    saved = with_defaults(config_of(checkpoint))
    changes = differences(saved.to_keys(), config.to_keys())
    if foreign := {key: change for key, change in changes.items() if not _may_change(key, saved)}:
        raise InputError(
            f"{path} was saved under another config than the run's config.yaml:\n"
            f"{_listed(foreign)}\nPut the run's own checkpoint, or its own config.yaml, back."
        )
    return allowed_changes(saved, config)


def _changeable_keys(config: TrainConfig) -> list[str]:
    """The data and the opponents may move, since their files are compared."""
    movable = {"data.path": config.data, "opponents": any(map(is_a_run, config.opponents))}
    return [config.budget_key, *filter(movable.get, movable), *_CHANGEABLE_KEYS]


def _may_change(key: str, config: TrainConfig) -> bool:
    return not {key, key.partition(".")[0]}.isdisjoint(_changeable_keys(config))


def _moves_to_a_gpu(stored: TrainConfig, config: TrainConfig) -> bool:
    """Native code is for the CPU, so such a run goes on eagerly."""
    return config.device not in (stored.device, "cpu", "auto")


def _listed(changes: dict[str, str]) -> str:
    lines = [f"  {key}: {change}" for key, change in changes.items()]
    return "\n".join(lines if len(lines) <= 7 else [*lines[:6], f"  and {len(lines) - 6} more"])
