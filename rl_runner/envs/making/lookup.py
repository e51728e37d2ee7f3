"""From `env.id` to what makes the env: a registered spec, a class or a factory."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_origin

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rl_runner.envs.layers import pettingzoo_classes
from rl_runner.envs.making import zoo
from rl_runner.envs.making.extras import register_atari_if_needed
from rl_runner.envs.making.keyword_arguments import meaning_of, parameters_of
from rl_runner.envs.making.scenario import Scenario
from rl_runner.envs.tensor_env import TensorEnv
from rl_runner.errors import InputError, did_you_mean
from rl_runner.system.imports import import_class, import_user_module
from rl_runner.system.signatures import signature_of

_KINDS = (gym.Env, VectorEnv, TensorEnv)
# The ids that other packages register when they are imported.
_PACKAGES = {
    "MiniGrid-|BabyAI-": "minigrid",
    "(highway|merge|roundabout|parking|intersection|racetrack)-": "highway_env",
    "popgym-": "popgym",
    "mo-|(deep-sea-treasure|fruit-tree|minecart|four-room)-": "mo_gymnasium",
    "dm_control/": "shimmy",
    "PointMaze|AntMaze|Fetch|Adroit|HandManipulate|HandReach": "gymnasium_robotics",
    "(stocks|forex)-": "gym_anytrading",
}


def find_source(scenario: Scenario) -> EnvSpec | zoo.Registered | Callable[..., Any]:
    key = scenario.key("id")
    module_name, _, name = scenario.id.rpartition(":")
    own = []
    if module_name:
        module = import_user_module(module_name, key)
        if hasattr(module, name) and name not in gym.registry:
            function = getattr(module, name)
            if inspect.isfunction(function) or hasattr(function, "__wrapped__"):
                place = f"{key}: {scenario.id}"
                return zoo.registered_for(function) or _checked_factory(function, place)
            if isinstance(function, type) and issubclass(function, _kinds()[1:]):
                return function
            env_class: Any = import_class(scenario.id, gym.Env, key)
            return EnvSpec("own-env", entry_point=env_class)
        own = [n for n, item in vars(module).items() if n[0].isupper() or inspect.isfunction(item)]
    if name not in gym.registry:
        register_atari_if_needed(name)
    if name not in gym.registry and (of_pettingzoo := zoo.registered(name)):
        return of_pettingzoo
    if name not in gym.registry:
        raise InputError(f"{key}: there is no env {scenario.id}. {_advice(name, key, own)}")
    return gym.registry[name]


def kind_of(source: Any, scenario: Scenario) -> type:
    """Which kind of env it makes: gym.Env, VectorEnv or TensorEnv, or a Team or Turns."""
    kind: type
    if isinstance(source, zoo.Registered):
        kind = source.kind
    elif isinstance(source, EnvSpec):
        wants_vector = scenario.is_vectorized or source.entry_point is None
        kind = VectorEnv if wants_vector and source.vector_entry_point is not None else gym.Env
    else:
        made = source if isinstance(source, type) else _annotated_result(source) or type(source)
        count = parameters_of(source).get("num_envs") if callable(source) else None
        unannotated = VectorEnv if count and count.default is count.empty else gym.Env
        kind = next((each for each in _KINDS if issubclass(made, each)), unannotated)
        kind = zoo.adapter_for(made) or kind
    if scenario.is_vectorized and issubclass(kind, gym.Env):
        raise InputError(f"vectorized=true, but {scenario.id} has no vector entry point.")
    return kind


def _kinds() -> tuple[type, ...]:
    return *_KINDS, *pettingzoo_classes()


def _annotated_result(function: Any) -> type | None:
    inner, made = inspect.unwrap(getattr(function, "func", function)), None
    if isinstance(inner, type):  # with some of its arguments given
        return inner
    with suppress(TypeError, ValueError):  # it has no signature
        made = meaning_of(signature_of(inner).return_annotation, inner)
    made = get_origin(made) or made
    return made if isinstance(made, type) and made is not inspect.Signature.empty else None


def _checked_factory(function: Any, place: str) -> Callable[..., Any]:
    """By its annotation, before it is called: a config must not be able to call just anything."""
    if not issubclass(_annotated_result(function) or object, _kinds()):
        raise InputError(
            f"{place} is a function, and is called only if it is annotated to return an env, as in "
            f"`def {function.__name__}(...) -> gymnasium.Env:`, or ParallelEnv or AECEnv."
        )
    return function


def _advice(name: str, key: str, own: list[str]) -> str:
    if game := re.match(r"MinAtar/(\w+)", name):
        plain = re.sub("(?<=.)([A-Z])", r"_\1", game[1]).lower()
        return (
            f"MinAtar registers no ids by itself. Write: {key}=minatar.gym:BaseEnv "
            f"env.game={plain} env.use_minimal_action_set=true"
        )
    versions = [i for i in gym.registry if i.partition("-v")[0] == name.partition("-v")[0]]
    package = next((p for start, p in _PACKAGES.items() if re.match(start, name)), None)
    if package and not (own or versions):
        wrapper = " 'env.wrappers.custom=[{class: minigrid.wrappers:ImgObsWrapper}]'"
        return f"Its package has to be imported first. Write: {key}={package}:{name}" + wrapper * (
            package == "minigrid"
        )
    near = did_you_mean(
        name, versions or [*gym.registry, *zoo.registered_ids(), *own], only_if_near=not versions
    )
    return (
        f"{near}\nAn env of your own is written module:Class or module:function, and an id that a "
        "package registers is written package:Id."
    )
