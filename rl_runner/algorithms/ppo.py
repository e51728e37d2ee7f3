"""PPO: Schulman et al. (2017), "Proximal Policy Optimization Algorithms"."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.loss_terms import Metrics, require_shape
from rl_runner.algorithms.minibatches import MinibatchAlgorithm, MinibatchSettings
from rl_runner.algorithms.on_policy import actor_critic_loss
from rl_runner.algorithms.settings import SCHEDULE_MEANING, Schedule, fallen
from rl_runner.config.search_space import SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import RolloutBatch
from rl_runner.models.actor_critic import ActorCritic


@dataclass(frozen=True, kw_only=True)
class PPOSettings(MinibatchSettings):
    clip_coef: float = setting(0.2, "how far the probability ratio may move from 1", above=0)
    clip_coef_schedule: Schedule = setting("constant", SCHEDULE_MEANING)

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        defaults = super().defaults_for(task, chosen)
        if task.has_images:
            return defaults
        rollout = min(max(task.total_timesteps // 64, 128), 2048)
        least = max(-(-chosen.get("minibatch_size", 1) // task.num_envs), 16)
        if not (chosen.get("recurrent") and "num_steps" in chosen):  # with which it may not fit
            defaults["minibatch_size"] = 128
        return defaults | {
            "gamma": task.gamma(longest_horizon=200),
            "num_steps": task.steps_of_each_env(rollout, least),
            "learning_rate": 1e-3,
            "learning_rate_schedule": "linear",
        }

    def search_space(self) -> SearchSpace:
        return super().search_space() | {"clip_coef": [0.1, 0.2, 0.3]}


def ppo_loss(
    batch: RolloutBatch,
    log_probs: Tensor,
    values: Tensor,
    entropy: Tensor,
    *,
    clip_coef: Tensor | float = PPOSettings.clip_coef,
    ent_coef: float = PPOSettings.ent_coef,
    vf_coef: float = PPOSettings.vf_coef,
) -> Metrics:
    """The clipped objective. The three tensors are the model's, each [batch]."""
    require_shape(log_probs.shape, old_log_probs=batch.log_probs, advantages=batch.advantages)
    log_ratio = log_probs - batch.log_probs
    ratio = log_ratio.exp()
    clip = torch.as_tensor(clip_coef, device=ratio.device)
    clipped = ratio.clamp(1 - clip, 1 + clip)
    policy_loss = -batch.mean(torch.minimum(ratio * batch.advantages, clipped * batch.advantages))
    metrics = actor_critic_loss(batch, policy_loss, values, entropy, ent_coef, vf_coef)
    with torch.no_grad():
        metrics["approx_kl"] = batch.mean(ratio - 1 - log_ratio)
        metrics["clip_fraction"] = batch.mean((clipped != ratio).float())
    return metrics


SettingsT = TypeVar("SettingsT", bound=PPOSettings)


class PPO(MinibatchAlgorithm[SettingsT]):
    settings_class: type = PPOSettings
    left_to_the_update = ()

    def build(self) -> ActorCritic:
        self.clip_coef = self.scalar(self.settings.clip_coef)
        return super().build()

    def advance(self, env_steps: int, progress: float) -> None:
        super().advance(env_steps, progress)
        if (schedule := self.settings.clip_coef_schedule) != "constant":
            self.clip_coef.fill_(self.settings.clip_coef * (1 - fallen(schedule, progress)))

    def scheduled_values(self) -> dict[str, float]:
        return {**super().scheduled_values(), "clip_coef": float(self.clip_coef)}

    def minibatch_of(self, rollout: RolloutBatch, indices: Tensor) -> RolloutBatch:
        return rollout.select(indices).with_standard_advantages()

    def compute_loss(self, batch: RolloutBatch) -> Metrics:
        """For a minibatch, whose advantages are standardised."""
        return ppo_loss(
            batch,
            *self.evaluate(batch),
            clip_coef=self.clip_coef,
            ent_coef=self.settings.ent_coef,
            vf_coef=self.settings.vf_coef,
        )
