"""From a scenario to an env, or to an error that names the key at fault."""

import inspect
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rl_runner.config.keys import merge
from rl_runner.config.train_config import GIVEN_IN_PYTHON, TrainConfig, top_level_keys
from rl_runner.envs.arguments import as_declared, slips_in
from rl_runner.envs.episodes import ScoreKeeper
from rl_runner.envs.extras import extra_of, prepare_extra
from rl_runner.envs.lookup import find_source
from rl_runner.envs.scenario import SECTION_KEYS, Scenario
from rl_runner.envs.wrappers import Wrappers
from rl_runner.errors import InputError, did_you_mean
from rl_runner.system.imports import (
    FOLDERS_LEFT_BY_IMPORTS,
    current_folder_importable,
    staying_in_this_folder,
)

_MAKE_ARGUMENTS = ("max_episode_steps", "disable_env_checker")
_OPEN_ENVS: set[int] = set()

GivenEnv = gym.Env | Callable[..., gym.Env] | None


class GivenEnvs(NamedTuple):
    """What was passed in Python, as `env` and `eval_env`."""

    training: GivenEnv = None
    evaluation: GivenEnv = None

    def named_in(self, config: TrainConfig) -> TrainConfig:
        """The config as it is recorded: its ids say that the envs cannot be made from it."""
        if isinstance(self.training, gym.Env) and self.evaluation in (None, self.training):
            config = replace(config, eval_interval=config.eval_interval or 0)  # they take turns
        if self.training is not None:
            name = _name_of(self.training) if config.env_id == GIVEN_IN_PYTHON else config.env_id
            config = replace(config, env_id=f"<{name.strip('<>')}>")
        if self.evaluation is None:
            return config
        own = {"id": f"<{_name_of(self.evaluation)}>"}
        return replace(config, env_kwargs=merge(config.env_kwargs, {"evaluation": own}))


NONE_GIVEN = GivenEnvs()


@dataclass(frozen=True)
class Recipe:
    """A scenario with its names looked up, so that a worker process can make the env too."""

    scenario: Scenario
    source: Any
    """A spec, a function or an env."""
    wrappers: Wrappers
    folder: str
    """The working folder in which it is made."""

    @property
    def is_gymnasiums(self) -> bool:
        entry = getattr(self.source, "entry_point", None)
        return isinstance(entry, str) and entry.startswith(("gymnasium.", "ale_py."))

    @property
    def most_at_once(self) -> int | None:
        return 1 if isinstance(self.source, gym.Env) else None

    @contextmanager
    def opened(self) -> Iterator[gym.Env]:
        """While it is open, it may stay in a working folder of its own."""
        with ExitStack() as stack:
            stack.enter_context(staying_in_this_folder())
            os.chdir(self.folder)
            env = self.make()
            if id(env.unwrapped) in _OPEN_ENVS:
                raise InputError(
                    f"{self.scenario.id} is one and the same object each time, and this run needs "
                    "several envs at once. Pass a function that makes a new one at each call, or "
                    "set num_envs=1 and eval_interval=0."
                )
            _OPEN_ENVS.add(id(env.unwrapped))
            stack.callback(_OPEN_ENVS.discard, id(env.unwrapped))
            if not isinstance(self.source, gym.Env):  # which is the user's to close
                stack.callback(env.close)
            yield env

    def make(self) -> gym.Env:
        kwargs, limit = dict(self.scenario.kwargs), _time_limit(self.scenario)
        kwargs["max_episode_steps"] = limit
        if self.wrappers.atari is not None:
            kwargs = self.wrappers.atari.emulator_arguments(kwargs)
        with current_folder_importable():
            try:
                env = self._make_base(kwargs)
            except gym.error.DependencyNotInstalled as error:
                raise InputError(f"{self.scenario.id} needs a package: {error}") from None
            except TypeError as error:
                if explanation := self._explain(error):
                    raise InputError(explanation) from None
                raise
            return self.wrappers.apply(ScoreKeeper(env), limit)

    def slips(self) -> list[str]:
        return list(slips_in(self._creator(), self.scenario.kwargs, self.scenario.key))

    def _creator(self) -> Callable[..., Any]:
        source = self.source
        creator: Any = source.entry_point if isinstance(source, EnvSpec) else source
        if isinstance(source, gym.Env):
            return lambda: source
        return load_env_creator(creator) if isinstance(creator, str) else creator

    def _make_base(self, kwargs: dict[str, Any]) -> gym.Env:
        if isinstance(self.source, EnvSpec):
            prepare_extra(self.source)
            # Our own checks take the place of Gymnasium's, which warn at length, or only assert.
            return gym.make(
                self.source, **{"disable_env_checker": True} | as_declared(self._creator(), kwargs)
            )
        limit, creator = kwargs.pop("max_episode_steps"), self._creator()
        env = creator(**as_declared(creator, kwargs))
        if not isinstance(env, gym.Env):
            raise InputError(
                f"{self.scenario.id} gave a {type(env).__name__}, not a gymnasium.Env."
            )
        if limit is not None and (inner := time_limit_of(env)) and not 0 < limit <= inner:
            raise InputError(
                f"{self.scenario.key('max_episode_steps')}={limit} cannot lift the limit of "
                f"{inner} steps that {self.scenario.id} has already."
            )
        return env if limit in (None, -1) else gym.wrappers.TimeLimit(env, limit)

    def _explain(self, error: TypeError) -> str | None:
        """What is wrong with the arguments, or None if the error is the env's own."""
        scenario = self.scenario
        parameters = inspect.signature(self._creator()).parameters.values()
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
        given = {**getattr(self.source, "kwargs", {}), **scenario.kwargs}
        missing = [
            f"env.{p.name}=..." for p in named if p.default is p.empty and p.name not in given
        ]
        return f"{scenario.id} needs {' '.join(missing)} for {scenario.phase}." if missing else None


def recipe_for(scenario: Scenario, given: GivenEnvs = NONE_GIVEN) -> Recipe:
    source: Any = given.evaluation if scenario.phase == "evaluation" else None
    if source is None and "id" not in scenario.own_keys:
        source = given.training
    if source is None and scenario.id.startswith("<"):
        name = "eval_env" if "id" in scenario.own_keys else "env"
        raise InputError(
            f"The env {scenario.id} is one that has to be passed in Python, as in "
            f"rl_runner.load(RUN, {name}=...) or rl_runner.train(config, {name}=...). To evaluate "
            "from the command line, name a factory for it: env.id=module:function."
        )
    if not (source is None or callable(source) or isinstance(source, gym.Env)):
        raise InputError(
            f"env must be a gymnasium.Env or a function that makes one, not {source!r}. "
            "An id goes into the config, as env_id."
        )
    source = find_source(scenario) if source is None else source
    wrappers = Wrappers.from_section(scenario.wrappers)
    if wrappers.atari is not None and not (
        isinstance(source, EnvSpec) and extra_of(source) == "atari"
    ):
        raise InputError(
            f"env.wrappers.atari, which the Atari protocols set too, is for the ids of Atari "
            f"games, and {scenario.id} is not one."
        )
    folder = FOLDERS_LEFT_BY_IMPORTS.get(scenario.id.partition(":")[0], os.getcwd())
    return Recipe(scenario, source, wrappers, folder)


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


def time_limit_of(env: Any) -> int | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps
        env = env.env
    return None


def _name_of(env: Any) -> str:
    if isinstance(env, gym.Env):
        return env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
    return getattr(env, "__name__", "env").replace("<lambda>", "env")
