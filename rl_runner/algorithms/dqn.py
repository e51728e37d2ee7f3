"""DQN: Mnih et al. (2015), "Human-level control through deep reinforcement learning"."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from rl_runner.algorithms.base import Metrics, UpdateResult, crossings, detached, kernel
from rl_runner.algorithms.off_policy import LossKind, OffPolicyAlgorithm, OffPolicySettings, td_loss
from rl_runner.algorithms.optimizers import Adam
from rl_runner.batches import ReplayBatch
from rl_runner.models.encoders import make_encoder
from rl_runner.models.q_networks import MLPQNetwork, QNetwork
from rl_runner.models.targets import Polyak, frozen_copy
from rl_runner.settings import setting
from rl_runner.tensors import Observations, batch_size_of


@dataclass(frozen=True, kw_only=True)
class QLearningSettings(OffPolicySettings):
    learning_rate: float = 5e-4
    hidden_sizes: tuple[int, ...] = (64, 64)
    max_grad_norm: float | None = 10.0
    batch_size: int = 64
    buffer_capacity: int = 100_000
    train_frequency: int = 4
    tau: float = 1.0
    loss: LossKind = "huber"
    target_update_interval: int = setting(500, "env steps between target updates", at_least=1)


@dataclass(frozen=True, kw_only=True)
class DQNSettings(QLearningSettings):
    epsilon_start: float = setting(1.0, "first share of random actions", at_least=0, at_most=1)
    epsilon_end: float = setting(0.05, "last share of random actions", at_least=0, at_most=1)
    exploration_fraction: float = setting(
        0.1, "share of the run over which epsilon falls", at_least=0, at_most=1
    )


def dqn_loss(
    batch: ReplayBatch, q_values: Tensor, next_q_values: Tensor, *, loss: LossKind = "huber"
) -> Metrics:
    """The online network's `q_values` against the target's `next_q_values`, [batch, actions]."""
    values = q_values.gather(1, batch.actions.unsqueeze(1)).squeeze(1)
    target = batch.rewards + batch.discounts * next_q_values.detach().amax(dim=1)
    metrics = {"loss": td_loss(values, target, loss)}
    with torch.no_grad():
        metrics["q_value_mean"] = values.mean()
        metrics["target_mean"] = target.mean()
        metrics["td_error_mean"] = (target - values).abs().mean()
    return metrics


SettingsT = TypeVar("SettingsT", bound=QLearningSettings)


class DQN(OffPolicyAlgorithm[SettingsT]):
    settings_class: type = DQNSettings
    action_kinds = ("discrete",)

    def build(self) -> QNetwork:
        self.network = self.build_network().to(self.device)
        self.target = frozen_copy(self.network)
        self._polyak = Polyak(self.network, self.target)
        limit = self.settings.max_grad_norm
        self.optimizer = Adam(self.network.parameters(), self.learning_rate, limit)
        self.epsilon = self.scalar(self.epsilon_at(0.0))
        return self.network

    def build_network(self) -> QNetwork:
        encoder, size = make_encoder(self.observation_layout)
        settings, actions = self.settings, self.action_layout.counts[0]
        return MLPQNetwork(size, actions, settings.hidden_sizes, settings.activation, encoder)

    def epsilon_at(self, progress: float) -> float:
        settings = self.settings
        if not isinstance(settings, DQNSettings):
            return 0.0
        if progress >= settings.exploration_fraction:
            return settings.epsilon_end
        fall = settings.epsilon_start - settings.epsilon_end
        return settings.epsilon_start - fall * progress / settings.exploration_fraction

    def advance(self, env_steps: int, progress: float) -> None:
        due = crossings(self.settings.target_update_interval, self.env_steps, env_steps)
        for _ in range(min(due, 1) if self.settings.tau == 1 else due):
            self.update_target()
        # An extended run's share done steps back, and its exploration must not start again.
        self.furthest_progress = max(self.furthest_progress, progress)
        self.epsilon.fill_(self.epsilon_at(self.furthest_progress))
        super().advance(env_steps, progress)

    def scheduled_values(self) -> dict[str, float]:
        values = super().scheduled_values()
        if isinstance(self.settings, DQNSettings):
            values["epsilon"] = float(self.epsilon)
        return values

    def explore(self, observations: Observations) -> Tensor:
        draws = self.exploration_noise.uniform(batch_size_of(observations), 2)
        return self.act_epsilon_greedily(observations, draws)

    @kernel
    @torch.no_grad()
    def act_epsilon_greedily(self, observations: Observations, draws: Tensor) -> Tensor:
        chance, choice = draws.unbind(1)
        random_actions = (choice * self.action_layout.counts[0]).long()
        return torch.where(chance < self.epsilon, random_actions, self.network.act(observations))

    def update(self, batch: ReplayBatch) -> UpdateResult:
        """One gradient step. The target network follows env steps, in `advance`."""
        noise = self.network.draw_noise(self.update_noise, len(batch.actions))
        target_noise = self.target.draw_noise(self.update_noise, len(batch.actions))
        self.gradient_steps += 1
        return UpdateResult(self.update_network(batch, noise, target_noise), 1)

    @kernel
    def update_network(
        self, batch: ReplayBatch, noise: Tensor | None, target_noise: Tensor | None
    ) -> Metrics:
        next_q_values = self.target(batch.next_observations, target_noise)
        q_values = self.network(batch.observations, noise)
        metrics = dqn_loss(batch, q_values, next_q_values, loss=self.settings.loss)
        self.optimizer.minimize(metrics["loss"])
        return detached(metrics)

    @kernel
    def update_target(self) -> None:
        self._polyak.step(self.settings.tau)
