"""PPO: Schulman et al. (2017), "Proximal Policy Optimization Algorithms"."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.algorithms.base import UpdateResult, kernel
from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.loss_terms import Metrics, PackedMetrics, loss_in, require_shape
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm, OnPolicySettings, actor_critic_loss
from rl_runner.algorithms.settings import Schedule
from rl_runner.config.search_space import SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import RolloutBatch
from rl_runner.core.tensors import to_tensors
from rl_runner.errors import InputError
from rl_runner.models.actor_critic import ActorCritic


@dataclass(frozen=True, kw_only=True)
class PPOSettings(OnPolicySettings):
    update_epochs: int = setting(10, "passes over each rollout", at_least=1)
    minibatch_size: int = setting(64, "transitions in a gradient step", at_least=1)
    clip_coef: float = setting(0.2, "how far the probability ratio may move from 1", above=0)
    clip_coef_schedule: Schedule = setting("constant", "constant, or linear to 0 over the run")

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
        return super().search_space() | {
            "num_steps": [16, 32, 64, 128] if self.recurrent else [128, 512, 2048],
            "minibatch_size": [64, 128, 256],
            "update_epochs": [4, 10],
            "clip_coef": [0.1, 0.2, 0.3],
        }

    def require_fit(self, num_envs: int) -> None:
        steps, size = self.num_steps, self.rows_in_a_gradient_step(num_envs)
        if self.recurrent and steps % size and size % steps:
            raise InputError(
                f"With algo.recurrent a minibatch holds whole sequences, so one of algo.num_steps="
                f"{steps} and algo.minibatch_size={size} must be a multiple of the other."
            )

    @property
    def sequence_length(self) -> int:
        return min(super().sequence_length, self.minibatch_size)

    def rows_in_a_gradient_step(self, num_envs: int) -> int:
        return min(self.minibatch_size, self.num_steps * num_envs)

    def count_gradient_steps(self, total_timesteps: int, num_envs: int) -> float:
        rollouts = super().count_gradient_steps(total_timesteps, num_envs)
        return rollouts * self.update_epochs * -(-self.num_steps * num_envs // self.minibatch_size)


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


class PPO(OnPolicyAlgorithm[PPOSettings]):
    settings_class = PPOSettings
    left_to_the_update = ()

    def build(self) -> ActorCritic:
        self.clip_coef = self.scalar(self.settings.clip_coef)
        return super().build()

    def advance(self, env_steps: int, progress: float) -> None:
        super().advance(env_steps, progress)
        if self.settings.clip_coef_schedule == "linear":
            self.clip_coef.fill_(self.settings.clip_coef * (1 - progress))

    def scheduled_values(self) -> dict[str, float]:
        return {**super().scheduled_values(), "clip_coef": float(self.clip_coef)}

    def update(self, batch: RolloutBatch) -> UpdateResult:
        """Epochs of shuffled minibatches. The metrics are their means."""
        self.require_observed()
        steps = [
            self.update_minibatch(batch, to_tensors(indices, self.device))
            for indices in self.minibatches(len(batch.actions))
        ]
        self.gradient_steps += len(steps)
        means = torch.stack([step.values for step in steps]).mean(dim=0)
        return UpdateResult(dict(zip(steps[-1].names, means.unbind(), strict=True)), len(steps))

    def minibatches(self, size: int) -> Iterator[np.ndarray]:
        """The rows of each: whole sequences, step by step. Without memory a sequence is one row."""
        length, shuffled = self.settings.sequence_length, self.update_noise.generator.permutation
        if length > 1:  # the rollout holds each step of all envs in turn
            envs = size // self.settings.num_steps
            sequences = np.arange(size).reshape(-1, length, envs).swapaxes(0, 1).reshape(length, -1)
        count = self.settings.minibatch_size // length
        # All at once: between gradient steps, which empty the caches, a shuffle is slower.
        for order in [shuffled(size // length) for _ in range(self.settings.update_epochs)]:
            for start in range(0, len(order), count):
                chosen = order[start : start + count]
                yield sequences[:, chosen].ravel() if length > 1 else chosen

    @kernel
    def update_minibatch(self, rollout: RolloutBatch, indices: Tensor) -> PackedMetrics:
        metrics = self.compute_loss(rollout.select(indices).with_standard_advantages())
        self.optimizer.minimize(loss_in(metrics, "loss"))
        return PackedMetrics.of(metrics)

    def compute_loss(self, batch: RolloutBatch) -> Metrics:
        """For a minibatch, whose advantages are standardised."""
        return ppo_loss(
            batch,
            *self.evaluate(batch),
            clip_coef=self.clip_coef,
            ent_coef=self.settings.ent_coef,
            vf_coef=self.settings.vf_coef,
        )
