"""Ensembles of action-value networks for continuous actions."""

from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.core.batches import ReplayBatch
from rl_runner.core.tensors import Observations
from rl_runner.errors import InputError
from rl_runner.models.targets import frozen_copy, move_toward


class StackedCritics(nn.Module):
    """A stack of MLPs as critics of (observation, action). One output gives [critics, batch]."""

    def __init__(self, mlp: nn.Module) -> None:
        super().__init__()
        self.mlp = mlp

    def forward(self, observations: Tensor, actions: Tensor, member: int | None = None) -> Tensor:
        if actions.ndim > 2:
            values = self(observations.flatten(0, 1), actions.flatten(0, 1), member)
            return values.unflatten(int(member is None), actions.shape[:2])
        return self.mlp(torch.cat([observations, actions], dim=1), member).squeeze(-1)


class CriticEnsemble(nn.Module):
    """Critics and their target copies.

    `network(observations, actions)` gives [critics, batch], and with an index as a third
    argument, that critic's [batch].
    """

    is_critic = True

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.target: Any = frozen_copy(network)

    def forward(self, observations: Observations, actions: Tensor) -> Tensor:
        return self.network(observations, actions)

    def first(self, observations: Observations, actions: Tensor) -> Tensor:
        return self.network(observations, actions, 0)

    def lowest_target(self, observations: Observations, actions: Tensor) -> Tensor:
        """The lowest of the target critics' values, [batch]."""
        if self.target is None:
            raise InputError("Without target critics, a class needs its own compute_critic_loss.")
        return self.target(observations, actions).amin(dim=0)

    def update_target(self, tau: float) -> None:
        if self.target is not None:
            move_toward(self.target, self.network, tau)


class TD3Critic(CriticEnsemble):
    def get_bellman_target(self, batch: ReplayBatch, next_actions: Tensor) -> Tensor:
        """Clipped double Q-learning: the target, [batch], takes the lowest critic's value."""
        next_values = self.lowest_target(batch.next_observations, next_actions)
        return batch.rewards + batch.discounts * next_values
