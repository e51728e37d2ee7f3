"""The part that every checkpoint has: enough to rebuild the policy without its env."""

from typing import Any

from rl_runner.algorithms.base import Algorithm
from rl_runner.config import TrainConfig
from rl_runner.spaces import space_to_data


def policy_snapshot(algorithm: Algorithm, config: TrainConfig, global_step: int) -> dict[str, Any]:
    return {
        "config": config.to_keys(),
        "global_step": global_step,
        "observation_space": space_to_data(algorithm.observation_layout.space),
        "action_space": space_to_data(algorithm.action_layout.space),
        "policy": algorithm.policy.state_dict(),
    }
