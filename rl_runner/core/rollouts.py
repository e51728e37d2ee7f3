"""A whole rollout as [steps, envs], and its advantages."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_runner.core.batches import RolloutBatch
from rl_runner.core.tensors import Observations, mapped, to_array, to_tensors


class Rollout(NamedTuple):
    """What `prepare_rollout` gets. Every tensor is [steps, envs, ...]."""

    observations: Observations
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor
    values: Tensor
    next_observations: Observations
    """The true ones: an episode's last, never the next episode's first."""
    next_values: Tensor
    """Of those, and 0 where the episode terminated."""
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    """False where an env spent the step on a reset."""
    extras: dict[str, Any]

    def advantages(self, gamma: float, gae_lambda: float) -> Tensor:
        fields = ("rewards", "values", "next_values", "terminated", "truncated")
        rewards, values, next_values, terminated, truncated = (
            to_array(self._by_step(name, getattr(self, name))) for name in fields
        )
        found = generalized_advantages(
            rewards, values, next_values, terminated, truncated, gamma, gae_lambda
        )
        return to_tensors(found, self.values.device)

    def as_batch(
        self, advantages: Tensor, returns: Tensor | None = None, **extras: Any
    ) -> RolloutBatch:
        """`returns` are the critic's targets: unless given, the advantages plus the values."""
        advantages = torch.where(self.valid, self._by_step("advantages", advantages), 0)
        returns = advantages + self.values if returns is None else self._by_step("returns", returns)
        valid = None if self.valid.all() else self.valid
        fields = self.observations, self.actions, self.log_probs, advantages, returns, valid
        return self.flattened(RolloutBatch(*fields, self.extras | extras))

    def flattened(self, tensors: Any) -> Any:
        """With a row for each step, and without gradients. Some may have their rows already."""
        shape = self.valid.shape

        def rows_of(tensor: Any) -> Tensor:
            if not isinstance(tensor, Tensor):
                raise ValueError(f"A batch holds only tensors, not a {type(tensor).__name__}.")
            if tensor.shape[:2] == shape:
                return tensor.detach().flatten(0, 1)
            if tensor.shape[:1] != (shape.numel(),):
                raise ValueError(
                    f"A tensor of the shape {list(tensor.shape)} has no row for each step of a "
                    f"rollout of {list(shape)}, so no minibatch can take its part of it."
                )
            return tensor.detach()

        return mapped(rows_of, tensors)

    def _by_step(self, name: str, tensor: Tensor) -> Tensor:
        if tensor.shape != self.valid.shape:
            raise ValueError(
                f"The rollout's {name} have the shape {list(tensor.shape)}, and must be "
                f"[steps, envs], here {list(self.valid.shape)}."
            )
        return tensor.detach()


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
