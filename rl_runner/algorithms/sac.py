"""SAC: Haarnoja et al. (2018), "Soft Actor-Critic Algorithms and Applications"."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from rl_runner.algorithms.action_noise import ColoredNoise
from rl_runner.algorithms.continuous import ContinuousAlgorithm, ContinuousSettings
from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.loss_terms import Metrics, detached, loss_in, merged, without_priorities
from rl_runner.algorithms.off_policy import LossKind, critic_metrics, td_loss
from rl_runner.algorithms.settings import Reasons
from rl_runner.config.search_space import SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch
from rl_runner.core.tensors import Observations, batch_size_of
from rl_runner.errors import InputError
from rl_runner.models.actors import SquashedGaussianActor, Temperature
from rl_runner.models.critics import CriticEnsemble
from rl_runner.spaces import ActionLayout, ObservationLayout


@dataclass(frozen=True, kw_only=True)
class SACSettings(ContinuousSettings):
    alpha: float | Literal["auto"] = setting(
        0.2, "weight of the entropy; auto learns it", at_least=0
    )
    alpha_init: float = setting(1.0, "where alpha=auto starts", above=0)
    entropy_per_action: float = setting(
        -1.0, "the entropy that alpha=auto aims at, for each number of an action", at_most=0.69
    )
    policy_delay: int = setting(1, "gradient steps between updates of the actor", at_least=1)

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        defaults = super().defaults_for(task, chosen) | {"alpha": "auto"}
        # An alpha that is given is in the unit of the env's rewards.
        if chosen.get("normalize_rewards", chosen.get("alpha", "auto") == "auto"):
            return defaults | {"alpha_init": 0.01}
        return defaults | {"normalize_rewards": False}

    def idle_settings(self, observations: ObservationLayout, actions: ActionLayout) -> Reasons:
        idle = super().idle_settings(observations, actions)
        if self.alpha != "auto":
            idle |= dict.fromkeys(("alpha_init", "entropy_per_action"), "algo.alpha is not auto")
        return idle

    def search_space(self) -> SearchSpace:
        fixed = [0.001, 0.003, 0.01] if self.normalize_rewards else [0.01, 0.05, 0.2]
        return super().search_space() | {"alpha": ["auto", *fixed]}


SettingsT = TypeVar("SettingsT", bound=SACSettings)


def sac_critic_loss(
    actor: SquashedGaussianActor,
    critic: CriticEnsemble,
    batch: ReplayBatch,
    next_noise: Tensor,
    alpha: Tensor | float,
    loss: LossKind,
) -> Metrics:
    """Every critic's distance from the soft target. Next actions are the current actor's."""
    with torch.no_grad():
        next_actions, log_probs = actor.sample(batch.next_observations, next_noise)
        next_values = critic.lowest_target(batch.next_observations, next_actions)
        target = batch.rewards + batch.discounts * (next_values - alpha * log_probs)  # [batch]
    values = critic(batch.observations, batch.actions)  # [critics, batch]
    return critic_metrics(batch, 0.5 * td_loss(values, target, loss, batch.weights), values, target)


def sac_actor_loss(
    actor: SquashedGaussianActor,
    critic: CriticEnsemble,
    observations: Observations,
    noise: Tensor,
    alpha: Tensor | float,
) -> Metrics:
    """Minus the soft value of the actor's actions. `entropy_term` is alpha times the entropy."""
    actions, log_probs = actor.sample(observations, noise)
    entropy = -log_probs.mean()
    entropy_term = alpha * entropy
    value = critic(observations, actions).min(dim=0).values.mean()
    return {"actor_loss": -(value + entropy_term), "entropy_term": entropy_term, "entropy": entropy}


def sac_loss(
    actor: SquashedGaussianActor,
    critic: CriticEnsemble,
    batch: ReplayBatch,
    noise: Tensor,
    next_noise: Tensor,
    *,
    alpha: Tensor | float = 0.2,
    loss: LossKind = "mse",
) -> Metrics:
    """Both losses at the same weights. The noises are standard normal, in the actions' shape."""
    return {
        **sac_critic_loss(actor, critic, batch, next_noise, alpha, loss),
        **sac_actor_loss(actor, critic, batch.observations, noise, alpha),
    }


class SAC(ContinuousAlgorithm[SettingsT]):
    settings_class: type = SACSettings
    has_target_critics = True
    colored_noise: ColoredNoise | None = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not cls.has_target_critics:  # so that tau gets no working default
            cls.left_to_the_update = ("tau",)

    def build(self) -> SquashedGaussianActor:
        size = self.action_layout.size
        self.actor = SquashedGaussianActor(self.build_actor_network(2 * size), size)
        self.critic = CriticEnsemble(self.build_critic_network())
        if not self.has_target_critics:
            if self.settings.tau != SACSettings.tau:
                raise InputError("algo.tau moves target critics, and this algorithm has none.")
            self.critic.target = None
        self.actor_optimizer = self.build_optimizer(self.actor)
        self.critic_optimizer = self.build_optimizer(self.critic)
        if self.settings.alpha == "auto":
            self.log_alpha = nn.Parameter(self.scalar(math.log(self.settings.alpha_init)))
            self.alpha_optimizer = self.build_optimizer(Temperature(self.log_alpha))
        else:
            self._fixed_alpha = self.scalar(self.settings.alpha)
        if self.settings.noise_color:
            self.colored_noise = ColoredNoise(self.acting_noise, size, self.settings.noise_color)
        return self.actor

    def meet_envs(self, count: int) -> None:
        if self.colored_noise is not None:
            self.colored_noise.meet_envs(count)

    def explore(self, observations: Observations) -> Tensor:
        count = batch_size_of(observations)
        if self.colored_noise is not None:
            return self.act_noisily(observations, self.colored_noise.draw(count))
        return self.act_noisily(observations, self.actor.draw_noise(self.acting_noise, count))

    @kernel
    @torch.no_grad()
    def act_noisily(self, observations: Observations, noise: Tensor) -> Tensor:
        return self.actor.act(observations, noise)

    def is_actor_due(self) -> bool:
        return (self.gradient_steps + 1) % self.settings.policy_delay == 0

    def gradient_step(self, batch: ReplayBatch, moves_actor: bool) -> tuple[Metrics, Tensor | None]:
        noise = self._noise_for(batch.actions) if moves_actor else None
        next_noise = self._noise_for(batch.actions)
        return without_priorities(self.update_networks(batch, noise, next_noise))

    def _noise_for(self, actions: Tensor) -> Tensor:
        if actions.ndim <= 2:
            return self.actor.draw_noise(self.update_noise, len(actions))
        steps = actions.shape[:2]  # of sequences
        return self.actor.draw_noise(self.update_noise, steps.numel()).unflatten(0, steps)

    @kernel
    def update_networks(
        self, batch: ReplayBatch, noise: Tensor | None, next_noise: Tensor
    ) -> Metrics:
        learns_alpha = self.settings.alpha == "auto"
        alpha = self.log_alpha.detach().exp() if learns_alpha else self._fixed_alpha

        with self.learning(self.critic):
            metrics = self.compute_critic_loss(batch, next_noise, alpha)
        self.critic_optimizer.minimize(loss_in(metrics, "critic_loss"))

        if noise is not None:
            with self.learning(self.actor):
                of_actor = self.compute_actor_loss(batch, noise, alpha)
            self.actor_optimizer.minimize(
                self.with_imitation(loss_in(of_actor, "actor_loss"), batch)
            )
            metrics = merged(metrics, of_actor)

            if learns_alpha:
                target_entropy = self.settings.entropy_per_action * self.action_layout.size
                surplus = loss_in(of_actor, "entropy").detach() - target_entropy
                self.alpha_optimizer.minimize(self.log_alpha * surplus)

        self.critic.update_target(self.settings.tau)
        return detached(merged(metrics, {"alpha": alpha}))

    def learning(self, network: nn.Module) -> AbstractContextManager[None]:
        """Surrounds the loss of the actor or of the critics."""
        return nullcontext()

    def compute_critic_loss(self, batch: ReplayBatch, noise: Tensor, alpha: Tensor) -> Metrics:
        return sac_critic_loss(self.actor, self.critic, batch, noise, alpha, self.settings.loss)

    def compute_actor_loss(self, batch: ReplayBatch, noise: Tensor, alpha: Tensor) -> Metrics:
        return sac_actor_loss(self.actor, self.critic, batch.observations, noise, alpha)
