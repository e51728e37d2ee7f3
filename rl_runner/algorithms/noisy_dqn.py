"""Noisy DQN: Fortunato et al. (2018), "Noisy Networks for Exploration"."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor

from rl_runner.algorithms.dqn import dqn_loss
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.loss_terms import Metrics
from rl_runner.algorithms.q_learning import QLearning, QLearningSettings
from rl_runner.algorithms.settings import NetworkSize
from rl_runner.config.search_space import Range, SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch
from rl_runner.core.tensors import Observations, batch_size_of
from rl_runner.models.q_networks import MLPNoisyQNetwork


@dataclass(frozen=True, kw_only=True)
class NoisyDQNSettings(QLearningSettings):
    advice: ClassVar = dict.fromkeys(
        ("epsilon_start", "epsilon_end", "exploration_fraction"),
        "A noisy network has no epsilon: it explores by weight noise, set with algo.sigma_init.",
    )

    sigma_init: float = setting(0.5, "first weight noise, times 1/sqrt(inputs)", at_least=0)

    def search_space(self) -> SearchSpace:
        return super().search_space() | {"sigma_init": Range(0.1, 1.0)}

    def network_size(self, inputs: int, outputs: int) -> NetworkSize:
        plain = super().network_size(inputs, outputs)
        return plain._replace(weights=2 * plain.weights)  # a mean and a scale for each


class WeightNoise(NamedTuple):
    """A draw for each pass of an update."""

    online: Tensor | None
    target: Tensor | None
    next_actions: Tensor | None = None


SettingsT = TypeVar("SettingsT", bound=NoisyDQNSettings)


class NoisyDQN(QLearning[SettingsT]):
    """DQN's update on a noisy network, which explores in place of epsilon."""

    settings_class: type = NoisyDQNSettings

    def build_network(self) -> MLPNoisyQNetwork:
        return MLPNoisyQNetwork(**self.network_arguments())

    def network_arguments(self) -> dict[str, Any]:
        return super().network_arguments() | {"sigma_init": self.settings.sigma_init}

    def draw_loss_noise(self, batch_size: int) -> WeightNoise:
        passes = range(3 if self.settings.double else 2)
        return WeightNoise(
            *(self.network.draw_noise(self.update_noise, batch_size) for _ in passes)
        )

    def compute_loss(self, batch: ReplayBatch, noise: WeightNoise) -> Metrics:
        next_actions = self.choose_next_actions(batch, noise)
        next_q_values = self.target(batch.next_observations, noise.target)
        if next_actions is None:
            next_actions = self.best_for_the_target(batch, next_q_values)
        q_values = self.network(batch.observations, noise.online)
        kind = self.settings.loss
        return dqn_loss(batch, q_values, next_q_values, loss=kind, next_actions=next_actions)

    @torch.no_grad()
    def choose_next_actions(self, batch: ReplayBatch, noise: WeightNoise) -> Tensor | None:
        """Double Q-learning. None leaves the choice to the target."""
        if not self.settings.double:
            return None
        return self.network.act(batch.next_observations, noise.next_actions)

    def explore(self, observations: Observations) -> Tensor:
        noise = self.network.draw_noise(self.acting_noise, batch_size_of(observations))
        return self.act_noisily(observations, noise)

    @kernel
    @torch.no_grad()
    def act_noisily(self, observations: Observations, noise: Tensor | None) -> Tensor:
        return self.network.act(observations, noise)
