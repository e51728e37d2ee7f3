"""TQC: Kuznetsov et al. (2020), "Controlling Overestimation Bias with Truncated Mixture of
Continuous Distributional Quantile Critics"."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from rl_runner.algorithms.loss_terms import Metrics
from rl_runner.algorithms.off_policy import priorities_for, weighted_mean
from rl_runner.algorithms.sac import SAC, SACSettings
from rl_runner.algorithms.settings import NetworkSize
from rl_runner.config.search_space import SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch
from rl_runner.errors import InputError


@dataclass(frozen=True, kw_only=True)
class TQCSettings(SACSettings):
    alpha: float | Literal["auto"] = "auto"
    loss: Literal["huber"] = setting("huber", "the quantile Huber loss, and no other")
    n_quantiles: int = setting(25, "quantiles of the return that each critic gives", at_least=2)
    dropped_quantiles: int = setting(
        2, "highest quantiles left out of the target, for each critic", at_least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped_quantiles >= self.n_quantiles:
            raise InputError("algo.dropped_quantiles must be below algo.n_quantiles.")
        if self.critic_arch is not None:
            raise InputError("algo.critic_arch gives one value, and TQC's critics give quantiles.")

    def search_space(self) -> SearchSpace:
        dropped = [count for count in (0, 1, 2, 3, 5) if count < self.n_quantiles]
        return super().search_space() | {"dropped_quantiles": dropped}

    def network_size(self, inputs: int, outputs: int) -> NetworkSize:
        weights, units = super().network_size(inputs, outputs)
        return NetworkSize(weights, units + (self.n_critics * self.n_quantiles) ** 2)  # the pairs


def quantile_huber_loss(quantiles: Tensor, targets: Tensor) -> Tensor:
    """Of [critics, batch, quantiles] against every one of [batch, samples], for each transition."""
    count = quantiles.shape[-1]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    errors = targets[:, :, None] - quantiles[:, :, None, :]  # [critics, batch, samples, quantiles]
    # Huber's loss is slope * (error - slope / 2), and its gradient is the slope.
    slopes = errors.detach().clamp(-1, 1)
    weights = torch.where(slopes < 0, 1 - levels, levels)
    return (weights * slopes * (errors - slopes / 2)).mean(dim=(0, 2, 3))


class TQC(SAC[TQCSettings]):
    settings_class = TQCSettings

    def build_critic_layers(self, inputs: int, outputs: int) -> nn.Module:
        return super().build_critic_layers(inputs, self.settings.n_quantiles)

    def compute_critic_loss(self, batch: ReplayBatch, noise: Tensor, alpha: Tensor) -> Metrics:
        settings = self.settings
        kept = settings.n_critics * (settings.n_quantiles - settings.dropped_quantiles)
        with torch.no_grad():
            next_actions, log_probs = self.actor.sample(batch.next_observations, noise)
            next_quantiles = self.critic.target(batch.next_observations, next_actions)
            pooled = next_quantiles.transpose(0, 1).flatten(1)  # [batch, critics * quantiles]
            soft_values = pooled.sort().values[:, :kept] - alpha * log_probs[:, None]
            targets = batch.rewards[:, None] + batch.discounts[:, None] * soft_values
        losses = quantile_huber_loss(self.critic(batch.observations, batch.actions), targets)
        return {
            "critic_loss": weighted_mean(losses, batch.weights),
            "target_q_mean": targets.mean(),
            **priorities_for(batch, lambda: losses),
        }

    def compute_actor_loss(self, batch: ReplayBatch, noise: Tensor, alpha: Tensor) -> Metrics:
        actions, log_probs = self.actor.sample(batch.observations, noise)
        entropy, value = -log_probs.mean(), self.critic(batch.observations, actions).mean()
        bonus = alpha * entropy
        return {"actor_loss": -(value + bonus), "entropy_term": bonus, "entropy": entropy}
