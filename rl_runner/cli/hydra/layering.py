"""Where presets meet the user's own keys, so that neither hides the other unnoticed."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import yaml
from omegaconf import OmegaConf

from rl_runner.cli.hydra.config_groups import CONF_DIR, group_options
from rl_runner.config.keys import flatten, merge, nest
from rl_runner.config.train_config import AUTO
from rl_runner.errors import InputError

_PHASES = ("training", "evaluation")


@cache
def shipped_preset(name: str) -> dict[str, Any]:
    """Its keys, over those of the presets that it builds on."""
    own: Any = OmegaConf.to_container(OmegaConf.load(CONF_DIR / "preset" / f"{name}.yaml"))
    keys: dict[str, Any] = {}
    for other in own.pop("defaults", []):
        keys = keys if other == "_self_" else merge(keys, shipped_preset(other))
    return merge(keys, own)


def shipped_algorithm(name: str) -> dict[str, Any]:
    """The algo.* keys in the group file of this algorithm, or of its shipped base."""
    file = CONF_DIR / "algo" / f"{_shipped_name(name)}.yaml"
    keys: Any = yaml.safe_load(file.read_text()) if file.is_file() else {}
    return keys.get("algo", keys)


def _shipped_name(name: str) -> str:
    if ":" not in name:
        return name
    from rl_runner.registry import shipped_base_of

    return str(shipped_base_of(name))


def advice_on_presets(keys: Mapping[str, Any]) -> str:
    """For a run without one: those for its algorithm on an env file with the same id."""
    flat, presets = flatten(keys), group_options("preset")
    name = _shipped_name(str(flat.get("algo.name", AUTO)))
    for file in sorted((CONF_DIR / "env").glob("*.yaml"), reverse=True):
        preset = f"{'ppo' if name == AUTO else name}_{file.stem}"
        if preset in presets and yaml.safe_load(file.read_text()).get("id", "") == flat.get(
            "env.id"
        ):
            pair = "this env" if name == AUTO else "this pair"
            return f"No preset applies by itself here. preset={preset} has settings for {pair}."
    return ""


def with_both_lists_of_wrappers(keys: dict[str, Any], preset: Mapping[str, Any]) -> dict[str, Any]:
    """A preset's wrappers for one phase go round the user's, which are part of their env."""
    flat, presets = flatten(keys), flatten(preset)
    users = flat.get("env.wrappers.custom")
    for key in (f"env.{phase}.wrappers.custom" for phase in _PHASES):
        if isinstance(users, list) and key in presets and flat.get(key) == presets[key]:
            keys = merge(keys, nest(key, [*users, *presets[key]]))
    return keys


def require_some_effect(typed: Sequence[str], keys: Mapping[str, Any]) -> None:
    """A key for both envs does nothing where each of the two has a value of its own."""
    flat = flatten(keys)
    for key, value in flat.items():
        own = [key.replace("env.", f"env.{phase}.", 1) for phase in _PHASES]
        is_hidden = all(name in flat for name in own) and any(flat[name] != value for name in own)
        if is_hidden and key != "env.id" and key in typed and not {*own} & {*typed}:
            raise InputError(
                f"{key} would have no effect, since a file sets {own[0]} and {own[1]}. "
                "Set those instead."
            )
