"""Noisy DQN: Fortunato et al. (2018), "Noisy Networks for Exploration"."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from rl_runner.algorithms.base import kernel
from rl_runner.algorithms.dqn import DQN, QLearningSettings
from rl_runner.config.settings import setting
from rl_runner.core.tensors import Observations, batch_size_of
from rl_runner.models.q_networks import MLPNoisyQNetwork


@dataclass(frozen=True, kw_only=True)
class NoisyDQNSettings(QLearningSettings):
    advice: ClassVar = dict.fromkeys(
        ("epsilon_start", "epsilon_end", "exploration_fraction"),
        "A noisy network has no epsilon: it explores by weight noise, set with algo.sigma_init.",
    )

    sigma_init: float = setting(0.5, "first weight noise, times 1/sqrt(inputs)", at_least=0)


SettingsT = TypeVar("SettingsT", bound=NoisyDQNSettings)


class NoisyDQN(DQN[SettingsT]):
    """DQN's update on a noisy network, which explores in place of epsilon."""

    settings_class: type = NoisyDQNSettings

    def build_network(self) -> MLPNoisyQNetwork:
        return MLPNoisyQNetwork(**self.network_arguments())

    def network_arguments(self) -> dict[str, Any]:
        return super().network_arguments() | {"sigma_init": self.settings.sigma_init}

    def explore(self, observations: Observations) -> Tensor:
        noise = self.network.draw_noise(self.exploration_noise, batch_size_of(observations))
        return self.act_noisily(observations, noise)

    @kernel
    @torch.no_grad()
    def act_noisily(self, observations: Observations, noise: Tensor | None) -> Tensor:
        return self.network.act(observations, noise)
