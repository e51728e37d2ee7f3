"""From a scenario to an env, or to an error that names the key at fault."""

import inspect
import re
from copy import deepcopy
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rl_runner.config import top_level_keys
from rl_runner.envs.scenario import SECTION_KEYS, Scenario
from rl_runner.envs.tracking import ScoreKeeper
from rl_runner.errors import InputError, did_you_mean
from rl_runner.imports import current_folder_importable, import_class, import_user_module

_MAKE_ARGUMENTS = ("max_episode_steps", "disable_env_checker")


def make_env(scenario: Scenario) -> gym.Env:
    limit = scenario.kwargs.get("max_episode_steps")
    kwargs = deepcopy(scenario.kwargs)
    if limit is not None:
        if type(limit) not in (int, float) or limit % 1 or not (limit >= 1 or limit == -1):
            key = scenario.key("max_episode_steps")
            raise InputError(
                f"{key} must be a whole number above 0, or -1 for none, not {limit!r}."
            )
        kwargs["max_episode_steps"] = int(limit)
    with current_folder_importable():
        spec = _find_spec(scenario)
        try:
            env = gym.make(spec, **kwargs)
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"{scenario.id} needs a package: {error}") from None
        except TypeError as error:
            unknown = re.search(r"unexpected keyword argument '(.+?)'", str(error))
            if unknown is None or unknown[1] not in kwargs:
                raise
            raise InputError(_explain_unknown_argument(scenario, spec, unknown[1])) from None
    return ScoreKeeper(env)


def _find_spec(scenario: Scenario) -> EnvSpec:
    key = scenario.key("id")
    module_name, _, name = scenario.id.rpartition(":")
    if module_name:
        module = import_user_module(module_name, key)
        if hasattr(module, name) and name not in gym.registry:
            env_class: Any = import_class(scenario.id, gym.Env, key)
            return EnvSpec(name, entry_point=env_class)
    if name not in gym.registry:
        versions = [spec.id for spec in gym.registry.values() if spec.name == name.split("-v")[0]]
        classes = [item for item in vars(module) if item[0].isupper()] if module_name else []
        advice = did_you_mean(
            name, versions or [*gym.registry, *classes], only_if_near=not versions
        )
        raise InputError(
            f"{key}: there is no env {scenario.id}. {advice}\n"
            "An env of your own is written module:Id, or module:Class."
        )
    return gym.registry[name]


def _explain_unknown_argument(scenario: Scenario, spec: EnvSpec, name: str) -> str:
    refusal = f"{scenario.key(name)} is not an argument of {scenario.id}."
    for key in (name, f"eval_{name}", f"eval_{name.removeprefix('num_')}"):
        if key in top_level_keys():
            return f"{refusal} Did you mean {key}, which stands outside env?"
    creator: Any = spec.entry_point
    parameters = inspect.signature(load_env_creator(creator) if type(creator) is str else creator)
    named = [p.name for p in parameters.parameters.values() if p.kind is not p.VAR_KEYWORD]
    prefix = scenario.key(name).removesuffix(name)
    return f"{refusal} {did_you_mean(name, [*named, *_MAKE_ARGUMENTS, *SECTION_KEYS], prefix)}"
