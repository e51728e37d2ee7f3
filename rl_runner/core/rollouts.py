"""A whole rollout as [steps, envs], and its advantages."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_runner.core.batches import RolloutBatch
from rl_runner.core.tensors import Observations, mapped, to_array, to_tensors
from rl_runner.errors import RunError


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
        batch = RolloutBatch(*fields, self.extras | extras)
        return mapped(lambda tensor: _beginning_with(self.valid.shape, tensor).flatten(0, 1), batch)

    def _by_step(self, name: str, tensor: Tensor) -> Tensor:
        if tensor.shape != self.valid.shape:
            raise RunError(
                f"the rollout's {name} have the shape {list(tensor.shape)}, and must be "
                f"[steps, envs], here {list(self.valid.shape)}"
            )
        return tensor.detach()


def checked_batch(batch: Any) -> RolloutBatch:
    """What a method has made of a rollout, without gradients."""
    if not isinstance(batch, RolloutBatch):
        raise RunError(
            "prepare_rollout must return a RolloutBatch, as `super().prepare_rollout(rollout)` "
            f"does, and not a {type(batch).__name__}"
        )
    return mapped(partial(_beginning_with, (len(batch.actions),)), batch)


def _beginning_with(axes: tuple[int, ...], tensor: Any) -> Tensor:
    if not isinstance(tensor, Tensor) or tensor.shape[: len(axes)] != axes:
        found = list(tensor.shape) if isinstance(tensor, Tensor) else type(tensor).__name__
        wanted = "a rollout's tensors are [steps, envs, ...]"
        if len(axes) == 1:
            wanted = "a batch's tensors have a row for each step, as after flatten(0, 1)"
        raise RunError(f"{wanted}. Here that is {[*axes]}, and prepare_rollout gave {found}")
    return tensor.detach()


def accumulate(sums: np.ndarray, factors: np.ndarray) -> None:
    """Each row of `sums` but the first gains its factors times the row before it."""
    rows = list(sums)
    for before, row, factor in zip(rows, rows[1:], factors[1:], strict=False):
        row += factor * before


Accumulate = Callable[[np.ndarray, np.ndarray], None]


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    gae_lambda: float,
    accumulate: Accumulate = accumulate,
) -> np.ndarray:
    """GAE (Schulman et al., 2016). `next_values` are those of the true next observations."""
    advantages = rewards + gamma * next_values * ~terminated - values
    carried = gamma * gae_lambda * ~(terminated | truncated)
    accumulate(advantages[::-1], carried[::-1])
    return advantages
