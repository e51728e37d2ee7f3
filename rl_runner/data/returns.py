"""Returns and advantages. Arrays are [steps, envs]."""

import numpy as np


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
