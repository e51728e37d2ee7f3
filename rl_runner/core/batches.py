"""What an algorithm learns from, and how it is drawn. Observations arrive normalised."""

from typing import NamedTuple

from torch import Tensor

from rl_runner.core.tensors import Observations, map_leaves


class ReplayBatch(NamedTuple):
    """Transitions for an off-policy update."""

    observations: Observations
    actions: Tensor
    """[batch] indices, or [batch, action_size] in [-1, 1]."""
    rewards: Tensor
    """The discounted sum over the n steps to `next_observations`."""
    next_observations: Observations
    discounts: Tensor
    """gamma^n, or 0 where the episode terminated. A time limit keeps gamma^n."""
    weights: Tensor | None = None
    """[batch] importance weights, if the batch was drawn by priority."""


class Prioritization(NamedTuple):
    """How an algorithm wants its replay drawn by priority."""

    priority_exponent: float
    importance_exponent: float
    """At the start. It rises to 1 over the run."""


class RolloutBatch(NamedTuple):
    """One rollout of all envs, for an on-policy update."""

    observations: Observations
    actions: Tensor
    """As the policy sampled them, before any clipping to the env's bounds."""
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor

    def select(self, indices: Tensor) -> "RolloutBatch":
        return RolloutBatch(*(map_leaves(lambda x: x.index_select(0, indices), f) for f in self))
