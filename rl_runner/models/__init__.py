"""Networks. The names in `__all__` are public."""

from rl_runner.models.actors import Actor, TD3Actor
from rl_runner.models.critics import CriticEnsemble, TD3Critic
from rl_runner.models.noisy import NoisyLinear
from rl_runner.models.q_networks import MLPNoisyQNetwork, MLPQNetwork

__all__ = [
    "Actor",
    "CriticEnsemble",
    "MLPNoisyQNetwork",
    "MLPQNetwork",
    "NoisyLinear",
    "TD3Actor",
    "TD3Critic",
]
