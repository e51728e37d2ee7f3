"""What an env and its wrappers hold: generators to set, and all the rest to compare."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rl_runner.envs.layers import holder_of, layers_of, pettingzoo_classes
from rl_runner.envs.making.copy_names import has_copy_name
from rl_runner.errors import RunError
from rl_runner.system.generators import generator_state, is_generator, set_generator_state
from rl_runner.system.object_graph import Held, attributes_of, fingerprint, opened, walk
from rl_runner.system.own_state import has_own_state, restored, stored

# What these keep is for people, or says only that a check has been made.
_BYSTANDERS = (
    "PassiveEnvChecker",
    "OrderEnforcing",
    "RecordEpisodeStatistics",
    "Monitor",
    "ScoreKeeper",
    "RewardKeeper",
    "MaskReader",
    "FlatActions",
)
_DESCRIPTIONS = ("spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs")
# A reset clears these, or they only draw. MuJoCo's model, which a reset keeps, is compared.
_HARMLESS = ("ale_py", "mujoco", "dm_control", "pygame")
_SMALLEST_TABLE = 40
_NUMBERS = (int, float, np.number, np.bool_)


class Start(NamedTuple):
    """An env's randomness just before a reset. ALE's clone of a game in progress is not exact."""

    generators: dict[str, Any]
    """By their path from the env or a wrapper."""
    emulator: bytes = b""
    numbers: Any = None
    """Those that the games so far have changed, by their path."""
    own: Any = None
    """What `own_states` gave."""


def held_by(
    env: gym.Env, wrappers: bool = True, base: bool = True, without: Collection[str] = ()
) -> list[Held]:
    layers = dict(layers_of(env))
    attributes = {
        f"{name}.{attribute}": value
        for name, layer in layers.items()
        if (base if name == "env" else wrappers) and type(layer).__name__ not in _BYSTANDERS
        for attribute, value in sorted(vars(layer).items())
        if attribute not in _DESCRIPTIONS and f"{name}.{attribute}" not in without
    }
    return list(walk(attributes, layers.values(), enters=lambda value: not has_copy_name(value)))


def tables_in(held: list[Held]) -> set[str]:
    """Large attributes of plain data, such as a table of transitions: one search is enough."""
    sizes = Counter(item.attribute for item in held)
    needed = {item.attribute for item in held if item.is_opaque or is_generator(item.value)}
    return {name for name, size in sizes.items() if size > _SMALLEST_TABLE} - needed


def generator_states(held: list[Held]) -> dict[str, Any]:
    return {item.path: generator_state(item.value) for item in held if is_generator(item.value)}


def numbers_in(held: list[Held]) -> dict[str, Any]:
    """Attributes that are single numbers."""
    found = (item for item in held if "[" not in item.path and isinstance(item.value, _NUMBERS))
    return {item.path: item.value for item in found}


def own_states(env: gym.Env) -> dict[str, Any]:
    """By name, of the env and each wrapper that can save itself."""
    return {
        name: stored(layer.state_dict(), f"{type(layer).__name__}.state_dict()")
        for name, layer in layers_of(env)
        if has_own_state(layer)
    }


def plain_state_of_wrappers(env: gym.Env) -> dict[str, Any]:
    """By path, what the other wrappers hold that can be saved, such as a time limit's count."""
    found = {}
    layers = [(n, w) for n, w in layers_of(env) if n != "env" and not has_own_state(w)]
    pending = [
        (f"{name}.{key}", value) for name, layer in layers for key, value in vars(layer).items()
    ]
    for path, value in pending:
        is_no_data = isinstance(
            value, (gym.Env, gym.vector.VectorEnv, gym.Space, *pettingzoo_classes())
        )
        if is_no_data or callable(value) or path.rpartition(".")[2] in _DESCRIPTIONS:
            continue
        try:
            found[path] = stored(value, path)
        except RunError:
            parts = attributes_of(value) if path.count(".") == 1 else None
            pending += [(f"{path}.{key}", part) for key, part in (parts or {}).items()]
    return found


def set_by_path(env: gym.Env, values: dict[str, Any]) -> None:
    layers = dict(layers_of(env))
    for path, value in values.items():
        layer, *steps, name = path.split(".")
        with suppress(KeyError, TypeError):  # it lies in a closure, or in a part that is not there
            vars(reduce(lambda part, step: vars(part)[step], steps, layers[layer]))[name] = value


def set_in_layers(env: Any, name: str, value: Any) -> None:
    """On the outermost layer that has such an attribute."""
    if (holder := holder_of(env, name)) is None:
        raise RunError(f"set_env_attr: neither the env nor a wrapper has the attribute {name}")
    setattr(holder, name, value)


def emulator_state(env: Any) -> bytes:
    is_atari = hasattr(env, "ale") and hasattr(env, "clone_state")
    return env.clone_state(include_rng=True).serialize() if is_atari else b""


def restore(env: Any, start: Start) -> None:
    for item in held_by(env):
        if item.path in start.generators and is_generator(item.value):
            set_generator_state(item.value, start.generators[item.path])
    if start.emulator:
        from ale_py import ALEState

        env.unwrapped.restore_state(ALEState(start.emulator))
    for name, layer in reversed(list(layers_of(env))):
        if name in (start.own or ()):
            layer.load_state_dict(restored(start.own[name]))


def describe(env: gym.Env, before_reset: list[Held]) -> tuple[dict[str, int], list[str]]:
    """Checksums of all that can be seen, and the attributes that hide state from one episode on.

    A layer that saves itself is taken at its word.
    """
    trusted = tuple(f"{name}." for name, layer in layers_of(env) if has_own_state(layer))
    seen = [item for item in held_by(env) if not item.attribute.startswith(trusted)]
    held = [opened(item) for item in seen if not (_is_harmless(item) or has_copy_name(item.value))]
    lasting = {id(item.value) for item in before_reset}
    hidden = [item.attribute for item in held if item.is_opaque and id(item.value) in lasting]
    return fingerprint(held), list(dict.fromkeys(hidden))


def _is_harmless(item: Held) -> bool:
    kind = type(item.value)
    package = getattr(kind, "__module__", "").partition(".")[0]
    return item.is_opaque and package in _HARMLESS and kind.__name__ != "MjModel"
