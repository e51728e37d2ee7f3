"""What an algorithm learns from. Observations are as the networks take them: normalised."""

from typing import NamedTuple

from torch import Tensor

from rl_runner.tensors import Observations, map_leaves


class ReplayBatch(NamedTuple):
    """Transitions for an off-policy update."""

    observations: Observations
    actions: Tensor
    """[batch] indices, or [batch, action_size] in [-1, 1]."""
    rewards: Tensor
    next_observations: Observations
    discounts: Tensor
    """gamma, or 0 where the episode terminated. A time limit keeps gamma."""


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
