"""Returns and advantages. Arrays are [steps, envs]."""

from typing import Any

import numpy as np
import torch

from rl_runner.models.preprocessing import RunningMoments


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE (Schulman et al., 2016). `next_values` are those of the true next observations."""
    advantages = rewards + gamma * next_values * ~terminated - values
    carried = gamma * gae_lambda * ~(terminated | truncated)
    rows = list(advantages[::-1])
    for later, row, share in zip(rows, rows[1:], carried[-2::-1], strict=False):
        row += share * later
    return advantages


class RewardScaler:
    """Divides rewards by the running deviation of the discounted return."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.gamma = gamma
        self.returns = np.zeros(num_envs)
        self.moments = RunningMoments(1)

    def scale(self, rewards: np.ndarray, ended: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        returns = np.empty(rewards.shape)
        for step in range(len(rewards)):
            returns[step] = self.returns * self.gamma + rewards[step]
            self.returns = returns[step] * ~ended[step]
        if len(counted := returns.ravel() if valid is None else returns.ravel()[valid.ravel()]):
            self.moments.update(torch.from_numpy(counted[:, None]))
        return self.moments.scale(torch.from_numpy(rewards)).numpy()

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns.tolist(), "moments": self.moments.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns = np.array(state["returns"])
        self.moments.load_state_dict(state["moments"])
