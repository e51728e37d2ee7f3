"""IQL: Kostrikov et al. (2021), "Offline Reinforcement Learning with Implicit Q-Learning"."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from rl_runner.algorithms.continuous import ContinuousAlgorithm, ContinuousSettings
from rl_runner.algorithms.defaults import Task
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.off_policy import td_loss
from rl_runner.config.search_space import Range
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch
from rl_runner.models import Actor, CriticEnsemble

_MOST_WEIGHT = 100.0


@dataclass(frozen=True, kw_only=True)
class IQLSettings(ContinuousSettings):
    refused: ClassVar = dict.fromkeys(("prioritized", "noise_color"), "IQL")

    learning_rate_schedule: Literal["constant", "linear", "cosine"] = "cosine"
    normalize_observations: bool = True
    expectile: float = setting(0.7, "of Q, that V learns; 0.5 is its mean", above=0, at_most=0.999)
    advantage_weight: float = setting(3.0, "how much better actions count; 0 clones", at_least=0)
    standardize_advantages: bool = setting(False, "divide advantages by their root mean square")

    @classmethod
    def defaults_for(cls, task: Task, chosen: Any) -> dict[str, Any]:
        return super().defaults_for(task, chosen) | {"standardize_advantages": True}

    def search_space(self) -> dict[str, Any]:
        own = {"expectile": [0.6, 0.7, 0.8, 0.9], "advantage_weight": Range(0.5, 10.0, is_log=True)}
        return super().search_space() | own


class GaussianActor(Actor):
    """Only its mean is squashed, so an action on a bound has a finite likelihood."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__(network)
        self.log_std = nn.Parameter(torch.zeros(size))

    def act(self, observations: Any, noise: Tensor | None = None) -> Tensor:
        mean = super().act(observations)
        return mean if noise is None else (mean + self._deviation() * noise).clamp(-1, 1)

    def draw_noise(self, stream: Any, batch_size: int) -> Tensor:
        return stream.normal(batch_size, len(self.log_std))

    def log_probs(self, observations: Any, actions: Tensor) -> Tensor:
        normal = torch.distributions.Normal(self.act(observations), self._deviation(), False)
        return normal.log_prob(actions).sum(dim=-1)

    def _deviation(self) -> Tensor:
        return self.log_std.clamp(-5, 2).exp()


class IQL(ContinuousAlgorithm[IQLSettings]):
    """It values only the actions that the data has, and clones the better ones."""

    settings_class = IQLSettings
    needs_data, can_imitate = True, False

    def build(self) -> GaussianActor:
        size = self.action_layout.size
        self.actor = GaussianActor(self.build_actor_network(size), size).to(self.device)
        self.critic = CriticEnsemble(self.build_critic_network())
        self.value = self.build_mlp(1, for_critic=True)
        self.actor_optimizer = self.build_optimizer(self.actor)
        self.critic_optimizer = self.build_optimizer(self.critic)
        self.value_optimizer = self.build_optimizer(self.value)
        return self.actor

    @kernel
    @torch.no_grad()
    def explore(self, observations: Any) -> Tensor:
        count = len(observations[0] if isinstance(observations, tuple) else observations)
        return self.actor.act(observations, self.actor.draw_noise(self.acting_noise, count))

    def compute_loss(self, batch: ReplayBatch) -> dict[str, Tensor]:
        """The three losses, at the same weights."""
        settings = self.settings
        with torch.no_grad():
            q_target = self.critic.lowest_target(batch.observations, batch.actions)
            target = batch.rewards + batch.discounts * self.value(batch.next_observations)[:, 0]
        advantages = q_target - self.value(batch.observations)[:, 0]
        shares = torch.where(advantages < 0, 1 - settings.expectile, settings.expectile)
        q_values = self.critic(batch.observations, batch.actions)  # [critics, batch]
        with torch.no_grad():
            unit = advantages.square().mean().sqrt() if settings.standardize_advantages else 1.0
            exponents = settings.advantage_weight * (advantages / unit).nan_to_num(0)
            weights = exponents.exp().clamp(max=_MOST_WEIGHT)
        log_probs = self.actor.log_probs(batch.observations, batch.actions)
        return {
            "value_loss": (shares * advantages.square()).mean(),
            "critic_loss": td_loss(q_values, target, settings.loss, None),
            "actor_loss": -(weights * log_probs).mean(),
            "target_q_mean": target.mean(),
        }

    def gradient_step(self, batch: ReplayBatch, moves_actor: bool) -> tuple[Any, None]:
        return self.update_networks(batch), None

    @kernel
    def update_networks(self, batch: ReplayBatch) -> dict[str, Tensor]:
        metrics = self.compute_loss(batch)
        self.value_optimizer.minimize(metrics["value_loss"])
        self.critic_optimizer.minimize(metrics["critic_loss"])
        self.actor_optimizer.minimize(metrics["actor_loss"])
        self.critic.update_target(self.settings.tau)
        return {name: value.detach() for name, value in metrics.items()}
