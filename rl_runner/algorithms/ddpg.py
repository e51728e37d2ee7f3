"""DDPG: Lillicrap et al. (2016), "Continuous control with deep reinforcement learning"."""

from dataclasses import dataclass

from rl_runner.algorithms.td3 import TD3, TD3Settings


@dataclass(frozen=True, kw_only=True)
class DDPGSettings(TD3Settings):
    n_critics: int = 1
    policy_delay: int = 1
    target_policy_noise: float = 0.0
    exploration_noise: float = 0.1


class DDPG(TD3):
    """TD3 without its three additions: the second critic, the delay and the smoothing."""

    settings_class = DDPGSettings
