"""DQN: Mnih et al. (2015), "Human-level control through deep reinforcement learning"."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from rl_runner.algorithms.epsilon import EpsilonSettings
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.loss_terms import Metrics
from rl_runner.algorithms.off_policy import LossKind, td_loss
from rl_runner.algorithms.q_learning import QLearning, QLearningSettings, q_learning_metrics
from rl_runner.config.search_space import SearchSpace
from rl_runner.core.batches import ReplayBatch
from rl_runner.core.tensors import Observations, batch_size_of
from rl_runner.models.distributions import epsilon_greedy
from rl_runner.models.q_networks import MLPQNetwork


@dataclass(frozen=True, kw_only=True)
class DQNSettings(QLearningSettings, EpsilonSettings):
    def search_space(self) -> SearchSpace:
        return super().search_space() | {"loss": ["huber", "mse"]}


def dqn_loss(
    batch: ReplayBatch,
    q_values: Tensor,
    next_q_values: Tensor,
    *,
    loss: LossKind = "huber",
    next_actions: Tensor | None = None,
) -> Metrics:
    """The online network's `q_values` against the target's `next_q_values`, [batch, actions].

    The target takes the value of `next_actions`, or without them that of its own best action.
    """
    with torch.no_grad():
        if next_actions is None:
            next_values = next_q_values.amax(dim=1)
        else:
            next_values = _values_of(next_actions, next_q_values)
        target = batch.rewards + batch.discounts * next_values  # [batch]
    values = _values_of(batch.actions, q_values)
    return q_learning_metrics(batch, td_loss(values, target, loss, batch.weights), values, target)


def _values_of(actions: Tensor, q_values: Tensor) -> Tensor:
    return q_values.gather(1, actions.unsqueeze(1)).squeeze(1)


SettingsT = TypeVar("SettingsT", bound=DQNSettings)


class DQN(QLearning[SettingsT]):
    settings_class: type = DQNSettings

    def build(self) -> MLPQNetwork:
        self.epsilon = self.scalar(self.settings.epsilon_at(0.0))
        return super().build()

    def build_network(self) -> MLPQNetwork:
        return MLPQNetwork(**self.network_arguments())

    def compute_loss(self, batch: ReplayBatch, noise: None) -> Metrics:
        settings, following = self.settings, batch.next_observations
        with torch.no_grad():  # double Q-learning (van Hasselt et al., 2016)
            next_actions = self.network.act(following) if settings.double else None
        next_q_values = self.target(following)
        if next_actions is None:
            next_actions = self.best_for_the_target(batch, next_q_values)
        q_values = self.network(batch.observations)
        return dqn_loss(
            batch, q_values, next_q_values, loss=settings.loss, next_actions=next_actions
        )

    def explore(self, observations: Observations) -> Tensor:
        draws = self.acting_noise.uniform(batch_size_of(observations), 2)
        return self.act_epsilon_greedily(observations, draws)

    @kernel
    @torch.no_grad()
    def act_epsilon_greedily(self, observations: Observations, draws: Tensor) -> Tensor:
        best, count = self.network.act(observations), self.action_layout.counts[0]
        return epsilon_greedy(best, draws, self.epsilon, count, self.mask_in(observations))

    def advance(self, env_steps: int, progress: float) -> None:
        super().advance(env_steps, progress)
        self.epsilon.fill_(self.settings.epsilon_at(self.furthest_progress))

    def scheduled_values(self) -> dict[str, float]:
        return {**super().scheduled_values(), "epsilon": float(self.epsilon)}
