"""Networks. The names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rl_runner.models.actors import Actor
from rl_runner.models.critics import CriticEnsemble
from rl_runner.models.mlp import MLP
from rl_runner.models.noisy import NoisyLinear
from rl_runner.models.policy import ActingNetwork
from rl_runner.models.q_networks import MLPNoisyQNetwork, MLPQNetwork
from rl_runner.models.renorm import RenormalizedMLP
from rl_runner.models.targets import frozen_copy, move_toward

if TYPE_CHECKING:
    from rl_runner.algorithms.td3 import TD3Actor, TD3Critic

__all__ = [
    "MLP",
    "ActingNetwork",
    "Actor",
    "CriticEnsemble",
    "MLPNoisyQNetwork",
    "MLPQNetwork",
    "NoisyLinear",
    "RenormalizedMLP",
    "TD3Actor",
    "TD3Critic",
    "frozen_copy",
    "move_toward",
]


def __getattr__(name: str) -> Any:
    # These two hold TD3's own ideas, so they stand beside its update, which builds on this package.
    if name in ("TD3Actor", "TD3Critic"):
        return getattr(import_module("rl_runner.algorithms.td3"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
