"""Networks. The names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rl_runner.models.actors import Actor
from rl_runner.models.critics import CriticEnsemble
from rl_runner.models.noisy import NoisyLinear
from rl_runner.models.q_networks import MLPNoisyQNetwork, MLPQNetwork

if TYPE_CHECKING:
    from rl_runner.algorithms.td3 import TD3Actor, TD3Critic

__all__ = [
    "Actor",
    "CriticEnsemble",
    "MLPNoisyQNetwork",
    "MLPQNetwork",
    "NoisyLinear",
    "TD3Actor",
    "TD3Critic",
]


def __getattr__(name: str) -> Any:
    # These two hold TD3's own ideas, so they stand beside its update, which builds on this package.
    if name in ("TD3Actor", "TD3Critic"):
        return getattr(import_module("rl_runner.algorithms.td3"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
