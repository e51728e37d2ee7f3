"""PPO under a constraint: Stooke et al. (2020), "Responsive Safety in Reinforcement Learning by
PID Lagrangian Methods"."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.algorithms.ppo import PPO, PPOSettings
from rl_runner.config.settings import setting
from rl_runner.core.batches import RolloutBatch
from rl_runner.core.rollouts import Rollout
from rl_runner.models import ReturnScale


@dataclass(frozen=True, kw_only=True)
class LagrangianSettings(PPOSettings):
    cost_limit: float = setting(0.0, 'limit on an episode\'s mean sum of info["cost"]', at_least=0)
    cost_margin: float = setting(0.05, "it aims this share below the limit", at_least=0, at_most=1)
    proportional_gain: float = setting(1.0, "the multiplier for a unit of excess", at_least=0)
    integral_gain: float = setting(0.2, "what it gains in a rollout, for that", at_least=0)
    derivative_gain: float = setting(0.5, "the multiplier for a unit of its rise", at_least=0)

    def limits(self) -> dict[str, float]:
        return {"cost": self.cost_limit}


class PPOLagrangian(PPO[LagrangianSettings]):
    settings_class = LagrangianSettings
    reads_info = ("cost",)

    def build(self) -> Any:
        model = super().build()
        self.cost_critic = self.build_mlp(1, for_critic=True)
        self.cost_scale = ReturnScale(self.settings.gamma)
        self.optimizer = self.build_optimizer(nn.ModuleList([model, self.cost_critic]))
        self.multiplier, self.open_costs = self.scalar(0), self.scalar(0)
        self.smooth_cost: float | None = None
        self.integral = 0.0
        return model

    @torch.no_grad()
    def prepare_rollout(self, rollout: Rollout) -> RolloutBatch:
        if (cost := self.episode_cost(rollout)) is not None:
            self.steer(cost)
        costs = rollout._replace(
            rewards=rollout.extras["cost"],
            values=self.cost_critic(rollout.observations)[..., 0],
            next_values=self.cost_critic(rollout.next_observations)[..., 0],
        )
        horizon = self.settings.gamma, self.settings.gae_lambda
        of_rewards, of_costs = (
            rollout.advantages(*horizon),
            self.cost_scale(costs).advantages(*horizon),
        )
        return rollout.as_batch(
            (of_rewards - self.multiplier * of_costs) / (1 + self.multiplier),
            of_rewards + rollout.values,
            cost_returns=of_costs + costs.values,
        )

    def episode_cost(self, rollout: Rollout) -> float | None:
        """The mean over the episodes that end in it, if any do."""
        costs, ends = (
            rollout.extras["cost"],
            (rollout.terminated | rollout.truncated) & rollout.valid,
        )
        is_open = ends.flip(0).cumsum(0).flip(0) == 0  # no end follows
        ended = (self.open_costs * ~is_open[0]).sum() + (costs * ~is_open).sum()
        self.open_costs = self.open_costs * is_open[0] + (costs * is_open).sum(0)
        return float(ended / ends.sum()) if ends.any() else None

    def steer(self, cost: float) -> None:
        """Every excess is a share of the cost or of the aim, so the gains have no unit."""
        settings = self.settings
        aim = settings.cost_limit * (1 - settings.cost_margin)
        before = cost if self.smooth_cost is None else self.smooth_cost
        self.smooth_cost = smooth = (before + cost) / 2
        unit = max(abs(smooth), aim) or 1
        self.integral = max(self.integral + settings.integral_gain * (cost - aim) / unit, 0)
        proportional = settings.proportional_gain * (smooth - aim) / unit
        derivative = settings.derivative_gain * max(smooth - before, 0) / unit
        self.multiplier.fill_(max(proportional + self.integral + derivative, 0))

    def compute_loss(self, batch: RolloutBatch) -> dict[str, Tensor]:
        metrics, values = super().compute_loss(batch), self.cost_critic(batch.observations)[:, 0]
        value_loss = batch.mean((values - batch.extras["cost_returns"]).square())
        loss = metrics["loss"] + self.settings.vf_coef * value_loss
        return metrics | {
            "loss": loss,
            "cost_value_loss": value_loss,
            "multiplier": self.multiplier,
        }
