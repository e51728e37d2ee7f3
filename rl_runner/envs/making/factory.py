"""From a scenario to an env, or to an error that names the key at fault."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from inspect import isfunction
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv, VectorWrapper

from rl_runner.config.hidden_settings import require_secrets
from rl_runner.config.train_config import NO_ENV, TrainConfig
from rl_runner.envs.episodes import RewardKeeper, ScoreKeeper
from rl_runner.envs.layers import pettingzoo_classes, time_limit_of
from rl_runner.envs.making.adapters import adapted, space_of
from rl_runner.envs.making.agents import Agents
from rl_runner.envs.making.atari_vector import with_whole_scores
from rl_runner.envs.making.copy_names import copy_name, with_name
from rl_runner.envs.making.extras import extra_of, naming_clashes_of_versions, prepare_extra
from rl_runner.envs.making.given import NONE_GIVEN, GivenEnvs, is_an_env
from rl_runner.envs.making.keyword_arguments import as_declared, fault_in, parameters_of, slips_in
from rl_runner.envs.making.lookup import find_source, kind_of
from rl_runner.envs.making.scenario import Scenario, named_scenario, naming_the_scenario
from rl_runner.envs.making.turns import Turns
from rl_runner.envs.making.wrappers import Wrappers
from rl_runner.envs.making.zoo import Registered, adapter_for, registered_for
from rl_runner.envs.tensor_env import TensorEnv
from rl_runner.errors import InputError
from rl_runner.spaces import ActionLayout, ObservationLayout, layout_for
from rl_runner.system.imports import (
    FOLDERS_LEFT_BY_IMPORTS,
    current_folder_importable,
    staying_in_this_folder,
)

_OPEN_ENVS: set[int] = set()


@dataclass(frozen=True)
class Recipe:
    """A scenario with its names looked up, so that a worker process can make the env too."""

    scenario: Scenario
    source: Any
    """A spec, a function or an env."""
    wrappers: Wrappers
    folder: str
    """The working folder in which it is made."""
    kind: type = gym.Env
    borrowed: tuple[str, ...] | None = None
    """If each episode needs a seed: the global generators that the env seeds with it."""
    exposed: "Recipe | None" = None
    """Of training envs that would suffer too, should two copies of this one turn out to clash."""
    are_copies_apart: bool = False
    """A trial has shown that they leave each other alone."""
    is_for_a_check: bool = False

    @property
    def is_gymnasiums(self) -> bool:
        entry = getattr(self.source, "entry_point", None)
        return isinstance(entry, str) and entry.startswith(("gymnasium.", "ale_py."))

    @property
    def is_known_to_behave(self) -> bool:
        """It is Gymnasium's or ours, with none of the user's wrappers."""
        is_ours = self.scenario.id.startswith("rl_runner.")
        registered = getattr(self.source, "additional_wrappers", ())
        return (self.is_gymnasiums or is_ours) and not (self.wrappers.custom or registered)

    @property
    def is_batched(self) -> bool:
        return not issubclass(self.kind, gym.Env)

    @property
    def is_of_agents(self) -> bool:
        return issubclass(self.kind, Agents)

    @property
    def is_a_game(self) -> bool:
        return self.kind is Turns

    @property
    def is_one_object(self) -> bool:
        return is_an_env(self.source)

    @property
    def count(self) -> int:
        """How many envs play at once."""
        return getattr(self.source, "num_envs", 1) if self.is_one_object else self.scenario.count

    @contextmanager
    def opened(self, number: int = 0) -> Iterator[Any]:
        """One copy. While it is open, it may stay in a working folder of its own."""
        with ExitStack() as stack:
            stack.enter_context(staying_in_this_folder())
            os.chdir(self.folder)
            try:
                env = self._named(number).make()
            except Exception as error:
                if not number or self.scenario.phase != "training" or type(error) is InputError:
                    raise
                raise InputError(
                    f"Copy {number + 1} of {self.scenario.id} cannot be made while the others are "
                    f"open: {error!r}\nIf the simulator allows only one instance, set num_envs=1 "
                    "eval_interval=0. If one in each process, set env_workers to num_envs."
                ) from None
            if self.kind is TensorEnv:  # which has no episodes of its own, and nothing to close
                yield env
                return
            if id(env.unwrapped) in _OPEN_ENVS:
                raise InputError(
                    f"{self.scenario.id} is one and the same object each time, and this run needs "
                    "several envs at once. Pass a function that makes a new one at each call, or "
                    "set num_envs=1 and eval_interval=0."
                )
            _OPEN_ENVS.add(id(env.unwrapped))
            stack.callback(_OPEN_ENVS.discard, id(env.unwrapped))
            if not self.is_one_object:  # which is the user's to close
                stack.callback(env.close)
            yield env

    def layouts_of(self, env: Any) -> tuple[ObservationLayout, ActionLayout]:
        seen, done = (space_of(env, role, self.scenario.id) for role in ("observation", "action"))
        return layout_for(seen, actions := ActionLayout(done), self.scenario.is_masked), actions

    def for_a_check(self) -> "Recipe":
        """It draws nothing: checks compare the play of one and the same env."""
        return replace(self, scenario=replace(self.scenario, ranges={}), is_for_a_check=True)

    def make(self) -> Any:
        kwargs, limit = dict(self.scenario.kwargs), _time_limit(self.scenario)
        kwargs["max_episode_steps"] = limit
        if self.wrappers.atari is not None:
            kwargs = self.wrappers.atari.emulator_arguments(kwargs)
        with current_folder_importable(), naming_clashes_of_versions(self.scenario.id):
            try:
                if isinstance(self.source, EnvSpec):
                    prepare_extra(self.source)
                makers = {VectorEnv: self._make_vector, TensorEnv: self._make_of_tensors}
                plain = self._make_of_agents if self.is_of_agents else self._make_base
                env = makers.get(self.kind, plain)(kwargs)
            except gym.error.DependencyNotInstalled as error:
                raise InputError(f"{self.scenario.id} needs a package: {error}") from None
            except TypeError as error:
                is_registered = isinstance(self.source, EnvSpec) and not self.is_batched
                ours = ["max_episode_steps", *["disable_env_checker"] * is_registered]
                given = [*getattr(self.source, "kwargs", ())]
                given += ["num_envs"] * (self.kind is VectorEnv and not self.is_one_object)
                if fault := fault_in(self.creator(), self.scenario, ours, given, error):
                    raise InputError(fault) from None
                raise
            if self.is_batched:
                return self.wrappers.apply(RewardKeeper(env), None) if self.wrappers.custom else env
            if self.is_of_agents:
                return ScoreKeeper(env)
            return adapted(self.wrappers.apply(ScoreKeeper(env), limit), self.scenario.is_masked)

    def value_of(self, name: str) -> Any:
        """Of one of the env's arguments, or None if that is not known."""
        declared = parameters_of(self.creator()).values()
        known = {each.name: each.default for each in declared if each.default is not each.empty}
        known["max_episode_steps"] = getattr(self.source, "max_episode_steps", None)
        return (known | getattr(self.source, "kwargs", {}) | self.scenario.kwargs).get(name)

    def slips(self) -> list[str]:
        return list(slips_in(self.creator(), self.scenario.kwargs, self.scenario.key))

    def _named(self, number: int) -> "Recipe":
        name = copy_name("check" if self.is_for_a_check else self.scenario.phase, number)
        custom = [(wrapper, with_name(kwargs, name)) for wrapper, kwargs in self.wrappers.custom]
        scenario = replace(self.scenario, kwargs=with_name(self.scenario.kwargs, name))
        return replace(self, scenario=scenario, wrappers=replace(self.wrappers, custom=custom))

    def creator(self) -> Callable[..., Any]:
        creator = source = self.source
        if isinstance(source, EnvSpec):
            creator = source.vector_entry_point if self.is_batched else source.entry_point
        if isinstance(source, Registered):
            return source.creator()
        if self.is_one_object:
            return lambda: source
        if isinstance(source, TensorEnv):  # a copy, so that a curriculum leaves evaluation alone
            return lambda: copy(source)
        return load_env_creator(creator) if isinstance(creator, str) else creator

    def _make_base(self, kwargs: dict[str, Any]) -> gym.Env:
        if isinstance(self.source, EnvSpec):
            # Our own checks take the place of Gymnasium's, which warn at length, or only assert.
            kwargs = {"disable_env_checker": True} | as_declared(self.creator(), kwargs)
            return gym.make(self.source, **kwargs)
        limit, creator = kwargs.pop("max_episode_steps"), self.creator()
        env = creator(**as_declared(creator, kwargs))
        if not isinstance(env, gym.Env):
            raise InputError(
                f"{self.scenario.id} gave a {type(env).__name__}, not a gymnasium.Env."
                + " Make it with a `def` that is annotated `-> VectorEnv` or `-> TensorEnv`."
                * isinstance(env, VectorEnv | TensorEnv)
                + " Make it with a `def` that is annotated `-> ParallelEnv` or `-> AECEnv`."
                * isinstance(env, pettingzoo_classes())
            )
        if limit is not None and (inner := time_limit_of(env)) and not 0 < limit <= inner:
            raise InputError(
                f"{self.scenario.key('max_episode_steps')}={limit} cannot lift the limit of "
                f"{inner} steps that {self.scenario.id} has already."
            )
        return env if limit in (None, -1) else gym.wrappers.TimeLimit(env, limit)

    def _make_of_agents(self, kwargs: dict[str, Any]) -> gym.Env:
        limit, creator = kwargs.pop("max_episode_steps"), self.creator()
        if limit is not None and (limit == -1 or self.is_a_game):
            raise InputError(
                f"{self.scenario.key('max_episode_steps')}={limit} cannot be applied: "
                f"{self.scenario.id} keeps its own time limit."
            )
        env = creator(**as_declared(creator, kwargs))
        if adapter_for(type(env)) is not self.kind:
            wanted = "an AECEnv" if self.is_a_game else "a ParallelEnv"
            raise InputError(f"{self.scenario.id} gave a {type(env).__name__}, and not {wanted}.")
        env = self.kind(env, self.scenario)
        return env if limit is None else gym.wrappers.TimeLimit(env, limit)

    def _make_vector(self, kwargs: dict[str, Any]) -> Any:
        if (limit := kwargs["max_episode_steps"]) is None:
            del kwargs["max_episode_steps"]
        elif limit == -1 or "max_episode_steps" not in parameters_of(self.creator()):
            raise InputError(
                f"{self.scenario.key('max_episode_steps')}={limit} cannot be applied: a vector env "
                "keeps its own time limit, and only one that has this argument gets a number."
            )
        creator, kwargs = self.creator(), as_declared(self.creator(), kwargs)
        make: Callable[..., Any]
        if isinstance(self.source, EnvSpec):
            make = partial(gym.make_vec, self.source, self.count, "vector_entry_point")
        else:
            make = creator if self.is_one_object else partial(creator, num_envs=self.count)
        env = with_whole_scores(make, creator, self.source, kwargs, self.scenario)
        if not isinstance(env, VectorEnv) or getattr(env, "num_envs", None) != self.count:
            raise InputError(
                f"{self.scenario.id} must give a VectorEnv with num_envs={self.count}, and it gave "
                f"a {type(env).__name__} with num_envs={getattr(env, 'num_envs', None)}."
            )
        return env

    def _make_of_tensors(self, kwargs: dict[str, Any]) -> Any:
        limit, creator = kwargs.pop("max_episode_steps"), self.creator()
        if limit not in (None, -1) and "max_episode_steps" in parameters_of(creator):
            kwargs["max_episode_steps"] = limit
        env = creator(**as_declared(creator, kwargs))
        for name in ("start", "transition", "observe"):
            if getattr(type(env), name, None) in (None, getattr(TensorEnv, name)):
                raise InputError(f"{self.scenario.id} lacks the method {name} of a TensorEnv.")
        if limit is not None:
            env.max_episode_steps = None if limit == -1 else limit
        return env


def recipe_for(scenario: Scenario, given: GivenEnvs = NONE_GIVEN) -> Recipe:
    source: Any = given.evaluation if scenario.phase == "evaluation" else None
    if source is None and "id" not in scenario.own_keys:
        source = given.training
    if source is None and scenario.id == NO_ENV:
        raise InputError(
            "This run learned from data and had no env. To play its policy, name one: env.id=ID, "
            "or evaluate(env=...) in Python."
        )
    if source is None and scenario.id.startswith("<"):
        name = "eval_env" if "id" in scenario.own_keys else "env"
        raise InputError(
            f"The env {scenario.id} is one that has to be passed in Python, as in "
            f"rl_runner.load(RUN, {name}=...) or rl_runner.train(config, {name}=...). To evaluate "
            "from the command line, name a factory for it: env.id=module:function."
        )
    source = find_source(scenario) if source is None else source
    source = (isfunction(source) and registered_for(source)) or source
    is_known = isinstance(source, EnvSpec | Registered | TensorEnv)
    if not (callable(source) or is_known or is_an_env(source)):
        raise InputError(
            f"env must be a gymnasium.Env or a function that makes one, not {source!r}. "
            "An id goes into the config, as env_id."
        )
    kind = kind_of(source, scenario)
    if kind is TensorEnv and any(scenario.wrappers.values()):
        raise InputError(
            f"{scenario.key('wrappers')} cannot wrap {scenario.id}, which is a TensorEnv. "
            "Write a subclass of it."
        )
    _require_fit_for_agents(scenario, issubclass(kind, Agents))
    wrappers = Wrappers.from_section(
        scenario.wrappers, VectorWrapper if kind is VectorEnv else gym.Wrapper
    )
    if wrappers.atari is not None and kind is VectorEnv:
        raise InputError("env.wrappers.atari is for plain envs, and not for vectorized=true.")
    if wrappers.atari is not None and not (
        isinstance(source, EnvSpec) and extra_of(source) == "atari"
    ):
        raise InputError(
            f"env.wrappers.atari, which the Atari protocols set too, is for the ids of Atari "
            f"games, and {scenario.id} is not one."
        )
    folder = FOLDERS_LEFT_BY_IMPORTS.get(scenario.id.partition(":")[0], os.getcwd())
    return Recipe(scenario, source, wrappers, folder, kind)


def _require_fit_for_agents(scenario: Scenario, is_of_agents: bool) -> None:
    asked = {"agent_ids": scenario.has_agent_ids, "algo.central_critic": scenario.has_state}
    if not is_of_agents and (keys := [key for key in asked if asked[key]]):
        raise InputError(f"{keys[0]} is for PettingZoo's envs, and {scenario.id} is not one.")
    if is_of_agents and any(scenario.wrappers.values()):
        raise InputError(
            f"{scenario.key('wrappers')} takes Gymnasium's wrappers, and {scenario.id} is of "
            "PettingZoo. Wrap it in a function of your own, and name that as env.id."
        )
    if is_of_agents and scenario.has_goals:
        raise InputError(f"algo.her is for one agent, and {scenario.id} is of PettingZoo.")


def scenario_recipes(config: TrainConfig, evaluation: Recipe) -> dict[str, Recipe]:
    """By name. One without an id has evaluation's source, which may have been passed in Python."""
    require_secrets({"scenarios": config.scenarios})
    recipes = {}
    for name, keys in config.scenarios.items():
        with naming_the_scenario(name):
            scenario = named_scenario(config, name)
            if "id" in keys:
                recipes[name] = recipe_for(scenario)
                continue
            arguments = [key for key in keys if key not in ("wrappers", "max_episode_steps")]
            if arguments and isinstance(evaluation.source, gym.Env | VectorEnv | TensorEnv):
                raise InputError(
                    f"{scenario.key(arguments[0])} cannot change an env that is passed as an "
                    "object. Pass a function that makes it, and takes that argument."
                )
            recipe = recipe_for(scenario, GivenEnvs(evaluation=evaluation.source))
            recipes[name] = replace(recipe, exposed=evaluation.exposed)
    return recipes


def _time_limit(scenario: Scenario) -> int | None:
    limit = scenario.kwargs.get("max_episode_steps")
    if limit is None:
        return None
    if type(limit) not in (int, float) or limit % 1 or not (limit >= 1 or limit == -1):
        key = scenario.key("max_episode_steps")
        raise InputError(f"{key} must be a whole number above 0, or -1 for none, not {limit!r}.")
    return int(limit)
