"""Networks. The names in `__all__` are public."""

from rl_runner.models.actors import Actor, TD3Actor
from rl_runner.models.categorical import expected_values, project
from rl_runner.models.critics import CriticEnsemble, TD3Critic
from rl_runner.models.distributions import Distribution, epsilon_greedy
from rl_runner.models.layers.mlp import MLP
from rl_runner.models.layers.noisy import NoisyLinear
from rl_runner.models.layers.normalized import NormalizedMLP, rescale_weights
from rl_runner.models.layers.renorm import RenormalizedMLP
from rl_runner.models.policy import ActingNetwork
from rl_runner.models.q_networks import MLPNoisyQNetwork, MLPQNetwork
from rl_runner.models.reward_scale import ReturnScale
from rl_runner.models.targets import frozen_copy, move_toward

__all__ = [
    "MLP",
    "ActingNetwork",
    "Actor",
    "CriticEnsemble",
    "Distribution",
    "MLPNoisyQNetwork",
    "MLPQNetwork",
    "NoisyLinear",
    "NormalizedMLP",
    "RenormalizedMLP",
    "ReturnScale",
    "TD3Actor",
    "TD3Critic",
    "epsilon_greedy",
    "expected_values",
    "frozen_copy",
    "move_toward",
    "project",
    "rescale_weights",
]
