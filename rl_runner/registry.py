"""Algorithms by name: all that the dispatcher knows about them."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from gymnasium import Space

from rl_runner.algorithms import (
    A2C,
    BC,
    CQL,
    DDPG,
    DQN,
    IQL,
    PPO,
    PPORND,
    PQN,
    SAC,
    TD3,
    TD3BC,
    TQC,
    XQC,
    CrossQ,
    DroQ,
    NoisyDQN,
    PPOLagrangian,
    Rainbow,
)
from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.settings import AlgorithmSettings
from rl_runner.algorithms.subclasses import require_usable
from rl_runner.errors import InputError, did_you_mean
from rl_runner.evaluation.controlled import Controlled, ControllerSettings, settings_for
from rl_runner.evaluation.controllers import Controller
from rl_runner.spaces import ActionKind
from rl_runner.system.imports import import_class

__all__ = ["AlgorithmSpec", "get_algorithm_spec", "list_algorithm_specs", "register_algorithm"]


@dataclass(frozen=True)
class AlgorithmSpec:
    """A name for an algorithm class. Its settings and spaces follow from the class."""

    name: str
    algorithm: type[Algorithm]

    @property
    def settings(self) -> type[AlgorithmSettings]:
        return self.algorithm.settings_class

    @property
    def action_kinds(self) -> tuple[ActionKind, ...]:
        return self.algorithm.action_kinds

    @property
    def keys(self) -> set[str] | None:
        """The algo.* names that it takes, or None if it takes any."""
        return {item.name for item in fields(self.settings)}

    @property
    def source(self) -> type:
        """The class that its author wrote."""
        return self.algorithm

    def build(
        self,
        spaces: tuple[Space, Space],
        settings: Any,
        seed: int,
        device: str,
        only_acts: bool = False,
    ) -> Algorithm:
        values = settings.to_mapping() | ({"only_acts": True} if only_acts else {})
        return self.algorithm(*spaces, seed=seed, device=device, **values)


@dataclass(frozen=True)
class ControllerSpec(AlgorithmSpec):
    algorithm: type[Algorithm] = Controlled
    own_settings: type[ControllerSettings] = ControllerSettings

    @property
    def settings(self) -> type[ControllerSettings]:
        return self.own_settings

    @property
    def keys(self) -> set[str] | None:
        return self.settings.keys()

    @property
    def source(self) -> type:
        return self.settings.controller or Controlled

    def build(
        self,
        spaces: tuple[Space, Space],
        settings: Any,
        seed: int,
        device: str,
        only_acts: bool = False,
    ) -> Algorithm:
        return Controlled(*spaces, settings)


RANDOM = ControllerSpec("random")

_SPECS = {
    spec.name: spec
    for spec in (
        AlgorithmSpec("ppo", PPO),
        AlgorithmSpec("a2c", A2C),
        AlgorithmSpec("dqn", DQN),
        AlgorithmSpec("noisy_dqn", NoisyDQN),
        AlgorithmSpec("rainbow", Rainbow),
        AlgorithmSpec("sac", SAC),
        AlgorithmSpec("td3", TD3),
        AlgorithmSpec("ddpg", DDPG),
        AlgorithmSpec("tqc", TQC),
        AlgorithmSpec("crossq", CrossQ),
        AlgorithmSpec("droq", DroQ),
        AlgorithmSpec("xqc", XQC),
        AlgorithmSpec("pqn", PQN),
        AlgorithmSpec("ppo_rnd", PPORND),
        AlgorithmSpec("ppo_lagrangian", PPOLagrangian),
        AlgorithmSpec("bc", BC),
        AlgorithmSpec("iql", IQL),
        AlgorithmSpec("td3_bc", TD3BC),
        AlgorithmSpec("cql", CQL),
    )
}
_SHIPPED: dict[type, str] = {spec.algorithm: name for name, spec in _SPECS.items()}


def register_algorithm(spec: AlgorithmSpec) -> None:
    if spec.name in _SPECS:
        raise InputError(f"An algorithm named {spec.name} is registered already.")
    require_usable(spec.algorithm, spec.name)
    _SPECS[spec.name] = spec


def get_algorithm_spec(name: str) -> AlgorithmSpec:
    """`name` is a registered one, or module:Class."""
    if name in _SPECS:
        return _SPECS[name]
    if name == RANDOM.name:
        return RANDOM
    if ":" not in name:
        raise InputError(
            f"There is no algorithm {name}. {did_you_mean(name, [*_SPECS, RANDOM.name])} "
            "One of your own is written module:Class."
        )
    algorithm: Any = import_class(name, object, "algo")
    return _spec_of_class(name, algorithm)


@cache
def _spec_of_class(name: str, algorithm: Any) -> AlgorithmSpec:
    if issubclass(algorithm, Controller):
        return ControllerSpec(name, own_settings=settings_for(algorithm, name))
    require_usable(algorithm, name)
    return AlgorithmSpec(name, algorithm)


def shipped_base_of(name: str) -> str | None:
    """The nearest of our algorithms that it descends from."""
    bases = get_algorithm_spec(name).algorithm.__mro__
    return next((_SHIPPED[base] for base in bases if base in _SHIPPED), None)


def own_defaults_of(name: str) -> set[str]:
    """The settings that a user's class declares itself, anew or again."""
    declared = fields(get_algorithm_spec(name).settings)
    inherited = fields(get_algorithm_spec(shipped_base_of(name) or name).settings)
    return {item.name for item in declared if item not in inherited}  # fields compare by identity


def list_algorithm_specs() -> list[AlgorithmSpec]:
    return list(_SPECS.values())
