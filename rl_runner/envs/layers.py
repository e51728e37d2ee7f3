"""An env as its layers: the wrappers, outermost first, and then the env itself."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

OF_PLAIN_ENVS = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)


def layers_of(env: Any) -> Iterator[tuple[str, Any]]:
    names: list[str] = []
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        names.append(name := type(env).__name__)
        yield name + "'" * (names.count(name) - 1), env
        env = env.env
    yield "env", env


def time_limit_of(env: Any) -> int | None:
    limits = (layer for layer in layers_in(env) if isinstance(layer, gym.wrappers.TimeLimit))
    return next((limit._max_episode_steps for limit in limits), None)


def layers_in(env: Any, inside_too: bool = False) -> list[Any]:
    """With `inside_too`, those of the envs in a SyncVectorEnv follow."""
    layers = [layer for _, layer in layers_of(env)]
    is_entered = inside_too and isinstance(layers[-1], gym.vector.SyncVectorEnv)
    return sum(map(layers_in, layers[-1].envs), layers) if is_entered else layers


def holder_of(env: Any, name: str) -> Any:
    """The outermost layer that has such an attribute, or None."""
    return next((layer for layer in layers_in(env) if hasattr(layer, name)), None)


def all_have(base: Any, name: str) -> bool:
    """Whether it is a vector of plain envs, each of which has this attribute."""
    return isinstance(base, OF_PLAIN_ENVS) and all(base.call("has_wrapper_attr", name))
