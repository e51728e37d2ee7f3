"""An env as its layers: the wrappers, outermost first, and then the env itself."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym


def layers_of(env: Any) -> Iterator[tuple[str, Any]]:
    names: list[str] = []
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        names.append(name := type(env).__name__)
        yield name + "'" * (names.count(name) - 1), env
        env = env.env
    yield "env", env


def time_limit_of(env: Any) -> int | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps
        env = env.env
    return None
