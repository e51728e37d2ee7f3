"""DQN: Mnih et al. (2015), "Human-level control through deep reinforcement learning"."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from rl_runner.algorithms.base import Metrics, UpdateResult, crossings, detached, kernel
from rl_runner.algorithms.off_policy import LossKind, OffPolicyAlgorithm, OffPolicySettings, td_loss
from rl_runner.algorithms.optimizers import Adam
from rl_runner.config.settings import setting
from rl_runner.core.batches import Prioritization, ReplayBatch
from rl_runner.core.tensors import Observations, batch_size_of
from rl_runner.models.encoders import make_encoder
from rl_runner.models.q_networks import MLPQNetwork
from rl_runner.models.targets import Polyak, frozen_copy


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
    double: bool = setting(False, "the online network picks the action that the target values")
    dueling: bool = setting(False, "separate streams for the state's value and the advantages")
    prioritized: bool = setting(False, "replay transitions with large errors more often")
    priority_exponent: float = setting(
        0.6, "alpha of prioritised replay; 0 is uniform", at_least=0, at_most=1
    )
    importance_exponent: float = setting(
        0.4, "first beta of prioritised replay, which rises to 1", at_least=0, at_most=1
    )

    def prioritization(self) -> Prioritization | None:
        exponents = Prioritization(self.priority_exponent, self.importance_exponent)
        return exponents if self.prioritized else None


@dataclass(frozen=True, kw_only=True)
class DQNSettings(QLearningSettings):
    epsilon_start: float = setting(1.0, "first share of random actions", at_least=0, at_most=1)
    epsilon_end: float = setting(0.05, "last share of random actions", at_least=0, at_most=1)
    exploration_fraction: float = setting(
        0.1, "share of the run over which epsilon falls", at_least=0, at_most=1
    )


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


def q_learning_metrics(
    batch: ReplayBatch,
    loss: Tensor,
    values: Tensor,
    target: Tensor,
    priorities: Tensor | None = None,
) -> Metrics:
    """A batch drawn by priority also gets new `priorities`: by default its absolute TD errors."""
    values = values.detach()
    errors = (target - values).abs()
    metrics = {
        "loss": loss,
        "q_value_mean": values.mean(),
        "target_mean": target.mean(),
        "td_error_mean": errors.mean(),
    }
    if batch.weights is not None:
        metrics["priorities"] = errors if priorities is None else priorities.detach()
    return metrics


class WeightNoise(NamedTuple):
    """A draw for each pass of an update. None for a network without noise."""

    online: Tensor | None
    target: Tensor | None
    next_actions: Tensor | None = None


SettingsT = TypeVar("SettingsT", bound=QLearningSettings)


class DQN(OffPolicyAlgorithm[SettingsT]):
    settings_class: type = DQNSettings
    action_kinds = ("discrete",)
    adam_eps = 1e-8

    def build(self) -> MLPQNetwork:
        self.network = self.build_network().to(self.device)
        self.target = frozen_copy(self.network)
        self._polyak = Polyak(self.network, self.target)
        limit = self.settings.max_grad_norm
        self.optimizer = Adam(self.network.parameters(), self.learning_rate, limit, self.adam_eps)
        self.epsilon = self.scalar(self.epsilon_at(0.0))
        return self.network

    def build_network(self) -> MLPQNetwork:
        return MLPQNetwork(**self.network_arguments())

    def network_arguments(self) -> dict[str, Any]:
        encoder, size = make_encoder(self.observation_layout)
        return {
            "observation_size": size,
            "num_actions": self.action_layout.counts[0],
            "hidden_sizes": self.settings.hidden_sizes,
            "activation": self.settings.activation,
            "encoder": encoder,
            "dueling": self.settings.dueling,
        }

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
        super().advance(env_steps, progress)
        self.epsilon.fill_(self.epsilon_at(self.furthest_progress))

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
        size, passes = len(batch.actions), 3 if self.settings.double else 2
        draws = [self.network.draw_noise(self.update_noise, size) for _ in range(passes)]
        metrics = self.update_network(batch, WeightNoise(*draws))
        self.gradient_steps += 1
        priorities = metrics.pop("priorities", None)
        return UpdateResult(metrics, 1, priorities)

    @kernel
    def update_network(self, batch: ReplayBatch, noise: WeightNoise) -> Metrics:
        metrics = self.compute_loss(batch, noise)
        self.optimizer.minimize(metrics["loss"])
        return detached(metrics)

    def compute_loss(self, batch: ReplayBatch, noise: WeightNoise) -> Metrics:
        next_actions = self.choose_next_actions(batch, noise)
        next_q_values = self.target(batch.next_observations, noise.target)
        q_values = self.network(batch.observations, noise.online)
        kind = self.settings.loss
        return dqn_loss(batch, q_values, next_q_values, loss=kind, next_actions=next_actions)

    @torch.no_grad()
    def choose_next_actions(self, batch: ReplayBatch, noise: WeightNoise) -> Tensor | None:
        """Double Q-learning (van Hasselt et al., 2016). None leaves the choice to the target."""
        if not self.settings.double:
            return None
        return self.network.act(batch.next_observations, noise.next_actions)

    @kernel
    def update_target(self) -> None:
        self._polyak.step(self.settings.tau)
