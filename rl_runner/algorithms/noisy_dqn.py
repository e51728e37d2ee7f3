"""Noisy DQN: Fortunato et al. (2018), "Noisy Networks for Exploration"."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rl_runner.algorithms.base import kernel
from rl_runner.algorithms.dqn import DQN, QLearningSettings
from rl_runner.models.encoders import make_encoder
from rl_runner.models.q_networks import MLPNoisyQNetwork
from rl_runner.settings import setting
from rl_runner.tensors import Observations, batch_size_of


@dataclass(frozen=True, kw_only=True)
class NoisyDQNSettings(QLearningSettings):
    advice: ClassVar = dict.fromkeys(
        ("epsilon_start", "epsilon_end", "exploration_fraction"),
        "Noisy DQN has no epsilon: it explores by weight noise, set with algo.sigma_init.",
    )

    sigma_init: float = setting(0.5, "first weight noise, times 1/sqrt(inputs)", at_least=0)


class NoisyDQN(DQN[NoisyDQNSettings]):
    """DQN's update on a noisy network, which explores in place of epsilon."""

    settings_class = NoisyDQNSettings

    def build_network(self) -> MLPNoisyQNetwork:
        encoder, size = make_encoder(self.observation_layout)
        settings, actions = self.settings, self.action_layout.counts[0]
        return MLPNoisyQNetwork(
            size, actions, settings.hidden_sizes, settings.activation, encoder, settings.sigma_init
        )

    def explore(self, observations: Observations) -> Tensor:
        noise = self.network.draw_noise(self.exploration_noise, batch_size_of(observations))
        return self.act_noisily(observations, noise)

    @kernel
    @torch.no_grad()
    def act_noisily(self, observations: Observations, noise: Tensor | None) -> Tensor:
        return self.network.act(observations, noise)
