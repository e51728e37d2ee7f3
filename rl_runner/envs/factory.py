"""From a scenario to an env, or to an error that names the key at fault."""

import inspect
import re
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rl_runner.config.train_config import top_level_keys
from rl_runner.envs.extras import extra_of, prepare_extra, register_atari_if_needed
from rl_runner.envs.scenario import SECTION_KEYS, Scenario
from rl_runner.envs.tracking import ScoreKeeper
from rl_runner.envs.wrappers import Wrappers
from rl_runner.errors import InputError, did_you_mean
from rl_runner.system.imports import current_folder_importable, import_class, import_user_module

_MAKE_ARGUMENTS = ("max_episode_steps", "disable_env_checker")


@dataclass(frozen=True)
class Recipe:
    """A scenario with its names looked up, so that a worker process can make the env too."""

    scenario: Scenario
    spec: EnvSpec
    wrappers: Wrappers

    def make(self) -> gym.Env:
        kwargs, limit = deepcopy(self.scenario.kwargs), _time_limit(self.scenario)
        kwargs["max_episode_steps"] = limit
        if self.wrappers.atari is not None:
            kwargs = self.wrappers.atari.emulator_arguments(kwargs)
        with current_folder_importable():
            prepare_extra(self.spec)
            try:
                env = gym.make(self.spec, **kwargs)
            except gym.error.DependencyNotInstalled as error:
                raise InputError(f"{self.scenario.id} needs a package: {error}") from None
            except TypeError as error:
                if explanation := self._explain(error):
                    raise InputError(explanation) from None
                raise
            return self.wrappers.apply(ScoreKeeper(env), limit)

    def _explain(self, error: TypeError) -> str | None:
        """What is wrong with the arguments, or None if the error is the env's own."""
        scenario = self.scenario
        creator: Any = self.spec.entry_point
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
        parameters = inspect.signature(creator).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        unknown = re.search(r"unexpected keyword argument '(.+?)'", str(error))
        if unknown is not None and unknown[1] in scenario.kwargs:
            name, key = unknown[1], scenario.key(unknown[1])
            known = [*(p.name for p in named), *_MAKE_ARGUMENTS, *SECTION_KEYS]
            advice = did_you_mean(name, known, key.removesuffix(name))
            for outer in (name, f"eval_{name}", f"eval_{name.removeprefix('num_')}"):
                if outer in top_level_keys():
                    advice = f"Did you mean {outer}, which stands outside env?"
            return f"{key} is not an argument of {scenario.id}. {advice}"
        given = {**self.spec.kwargs, **scenario.kwargs}
        missing = [
            f"env.{p.name}=..." for p in named if p.default is p.empty and p.name not in given
        ]
        return f"{scenario.id} needs {' '.join(missing)} for {scenario.phase}." if missing else None


def recipe_for(scenario: Scenario) -> Recipe:
    spec, wrappers = _find_spec(scenario), Wrappers.from_section(scenario.wrappers)
    if wrappers.atari is not None and extra_of(spec) != "atari":
        raise InputError(
            f"env.wrappers.atari, which the Atari protocols set too, is for Atari games, "
            f"and {scenario.id} is not one."
        )
    return Recipe(scenario, spec, wrappers)


def make_env(scenario: Scenario) -> gym.Env:
    return recipe_for(scenario).make()


def _time_limit(scenario: Scenario) -> int | None:
    limit = scenario.kwargs.get("max_episode_steps")
    if limit is None:
        return None
    if type(limit) not in (int, float) or limit % 1 or not (limit >= 1 or limit == -1):
        key = scenario.key("max_episode_steps")
        raise InputError(f"{key} must be a whole number above 0, or -1 for none, not {limit!r}.")
    return int(limit)


def _find_spec(scenario: Scenario) -> EnvSpec:
    key = scenario.key("id")
    module_name, _, name = scenario.id.rpartition(":")
    classes = []
    if module_name:
        module = import_user_module(module_name, key)
        if hasattr(module, name) and name not in gym.registry:
            env_class: Any = import_class(scenario.id, gym.Env, key)
            return EnvSpec("own-env", entry_point=env_class)
        classes = [item for item in vars(module) if item[0].isupper()]
    if name not in gym.registry:
        register_atari_if_needed(name)
    if name not in gym.registry:
        versions = [i for i in gym.registry if i.partition("-v")[0] == name.partition("-v")[0]]
        advice = did_you_mean(
            name, versions or [*gym.registry, *classes], only_if_near=not versions
        )
        raise InputError(
            f"{key}: there is no env {scenario.id}. {advice}\n"
            "An env of your own is written module:Id, or module:Class."
        )
    return gym.registry[name]
