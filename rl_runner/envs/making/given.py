"""The envs and the data that are passed in Python, and what a config calls them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.vector import VectorEnv

from rl_runner.config.data_settings import GIVEN_ARRAYS
from rl_runner.config.keys import merge
from rl_runner.config.train_config import GIVEN_IN_PYTHON, NO_ENV, TrainConfig
from rl_runner.envs.layers import pettingzoo_classes
from rl_runner.envs.tensor_env import TensorEnv

GivenEnv = gym.Env | VectorEnv | TensorEnv | Callable[..., Any] | None
GivenData = Mapping[str, Any] | str | os.PathLike | None


class GivenEnvs(NamedTuple):
    """What was passed in Python, as `env`, `eval_env` and `data`."""

    training: GivenEnv = None
    evaluation: GivenEnv = None
    data: GivenData = None

    @property
    def envs(self) -> dict[str, GivenEnv]:
        """Those that were passed, by their argument."""
        both = {"env": self.training, "eval_env": self.evaluation}
        return {name: env for name, env in both.items() if env is not None}

    def named_in(self, config: TrainConfig) -> TrainConfig:
        """The config as it is recorded: its ids say that the envs cannot be made from it."""
        if self.data is not None:
            path = self.data if isinstance(self.data, str | os.PathLike) else GIVEN_ARRAYS
            config = replace(config, data=config.data | {"path": os.fspath(path)})
        if config.data and config.env_id == GIVEN_IN_PYTHON and not self.envs:
            return replace(config, env_id=NO_ENV)
        is_shared = self.evaluation in (None, self.training)
        if is_shared and is_an_env(self.training) and not config.is_offline:
            config = replace(config, eval_interval=config.eval_interval or 0)  # they take turns
        if self.training is not None:
            name = _name_of(self.training) if config.env_id == GIVEN_IN_PYTHON else config.env_id
            config = replace(config, env_id=f"<{name.strip('<>')}>")
        if self.evaluation is None:
            return config
        own = {"id": f"<{_name_of(self.evaluation)}>"}
        return replace(config, env_kwargs=merge(config.env_kwargs, {"evaluation": own}))


NONE_GIVEN = GivenEnvs()


def is_an_env(source: Any) -> bool:
    return isinstance(source, (gym.Env, VectorEnv, *pettingzoo_classes()))


def _name_of(env: Any) -> str:
    if isinstance(env, TensorEnv):
        return type(env).__name__
    if isinstance(env, gym.Env | VectorEnv):
        return env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
    return getattr(env, "__name__", "env").replace("<lambda>", "env")
