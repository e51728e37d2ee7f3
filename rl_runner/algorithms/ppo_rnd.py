"""PPO with RND: Burda et al. (2019), "Exploration by Random Network Distillation"."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.algorithms.defaults import Task
from rl_runner.algorithms.ppo import PPO, PPOSettings
from rl_runner.config.search_space import Range
from rl_runner.config.settings import setting
from rl_runner.core.batches import RolloutBatch
from rl_runner.core.rollouts import Rollout
from rl_runner.models import ReturnScale


@dataclass(frozen=True, kw_only=True)
class RNDSettings(PPOSettings):
    bonus_coef: float = setting(0.5, "weight of the bonus's advantage; the reward's is 1", above=0)
    bonus_gamma: float = setting(0.99, "discount of the bonus", at_least=0, at_most=0.9999)
    rnd_features: int = setting(64, "outputs of the random network", at_least=1)
    rnd_frequency: float = setting(0.0, "predict sin(this * outputs); 0: the outputs", at_least=0)
    relative_bonus: bool = setting(False, "first divide the bonus by its mean in the rollout")

    @classmethod
    def defaults_for(cls, task: Task, chosen: Any) -> dict[str, Any]:
        """A smooth function of a few inputs is predicted so soon that nothing would stay new."""
        own = {"rnd_frequency": 30.0, "relative_bonus": True, "ent_coef": 0.01}
        return super().defaults_for(task, chosen) | own

    def search_space(self) -> dict[str, Any]:
        return super().search_space() | {"bonus_coef": Range(0.05, 2.0, is_log=True)}


class PPORND(PPO[RNDSettings]):
    """What a predictor of a fixed random network still gets wrong is new, and earns a bonus."""

    settings_class = RNDSettings

    def build(self) -> Any:
        model, features = super().build(), self.settings.rnd_features
        self.random_network = self.build_mlp(features).requires_grad_(False)
        self.predictor = self.build_mlp(features)
        self.bonus_critic = self.build_mlp(1, for_critic=True)
        self.bonus_scale = ReturnScale(self.settings.bonus_gamma)
        self.optimizer = self.build_optimizer(
            nn.ModuleList([model, self.predictor, self.bonus_critic])
        )
        return model

    def surprise(self, observations: Any) -> Tensor:
        target, frequency = self.random_network(observations), self.settings.rnd_frequency
        target = (frequency * target).sin() if frequency else target
        return (self.predictor(observations) - target).square().mean(-1)

    @torch.no_grad()
    def prepare_rollout(self, rollout: Rollout) -> RolloutBatch:
        settings, never = self.settings, torch.zeros_like(rollout.terminated)
        surprise = self.surprise(rollout.next_observations) * rollout.valid
        if settings.relative_bonus:
            surprise = (surprise / surprise.mean()).nan_to_num(0)
        values = self.bonus_critic(rollout.observations)[..., 0]
        # The bonus's return goes on into the next episode, so that dying costs it nothing.
        last_values = self.bonus_critic(rollout.next_observations)[-1:, :, 0]
        bonus = rollout._replace(
            rewards=surprise,
            values=values,
            next_values=torch.cat([values[1:], last_values]),
            terminated=never,
            truncated=never,
        )
        of_bonus = self.bonus_scale(bonus).advantages(settings.bonus_gamma, settings.gae_lambda)
        of_rewards = rollout.advantages(settings.gamma, settings.gae_lambda)
        return rollout.as_batch(
            of_rewards + settings.bonus_coef * of_bonus,
            of_rewards + rollout.values,
            bonus_returns=of_bonus + values,
            next_observations=rollout.next_observations,
        )

    def compute_loss(self, batch: RolloutBatch) -> dict[str, Tensor]:
        metrics, values = super().compute_loss(batch), self.bonus_critic(batch.observations)[:, 0]
        value_loss = batch.mean((values - batch.extras["bonus_returns"]).square())
        surprise = batch.mean(self.surprise(batch.extras["next_observations"]))
        loss = metrics["loss"] + self.settings.vf_coef * value_loss + surprise
        return metrics | {"loss": loss, "bonus_value_loss": value_loss, "surprise": surprise}
