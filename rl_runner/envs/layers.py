"""An env as its layers: the wrappers, outermost first, and then the env itself."""

import sys
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

OF_PLAIN_ENVS = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)


def layers_of(env: Any) -> Iterator[tuple[str, Any]]:
    names: list[str] = []
    while (inner := _inside(env)) is not None:
        names.append(name := type(env).__name__)
        yield name + "'" * (names.count(name) - 1), env
        env = inner
    yield "env", env


def pettingzoo_classes() -> tuple[type, ...]:
    """ParallelEnv and AECEnv. Until something has imported them, no env can be one."""
    package = sys.modules.get("pettingzoo")
    return () if package is None else (package.ParallelEnv, package.AECEnv)


def _inside(env: Any) -> Any:
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        return env.env
    if isinstance(env, classes := pettingzoo_classes()):
        held = (vars(env).get(name) for name in ("env", "aec_env"))
        return next((each for each in held if isinstance(each, classes)), None)
    return None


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
    *wrappers, base = layers_in(env)
    # PettingZoo's wrappers show the attributes of what they wrap, but would keep a new value.
    own = [w for w in wrappers if not isinstance(w, pettingzoo_classes()) or name in dir(w)]
    own = [w for w in own if not _adapts_agents(w)]
    return next((layer for layer in [*own, base] if hasattr(layer, name)), None)


def _adapts_agents(layer: Any) -> bool:
    """Then it is ours, and its names are not the user's."""
    return isinstance(layer, gym.Wrapper) and isinstance(layer.env, pettingzoo_classes())


def all_have(base: Any, name: str) -> bool:
    """Whether it is a vector of plain envs, each of which has this attribute."""
    return isinstance(base, OF_PLAIN_ENVS) and all(base.call("has_wrapper_attr", name))
