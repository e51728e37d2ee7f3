"""TD3: Fujimoto et al. (2018), "Addressing Function Approximation Error"."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from rl_runner.algorithms.action_noise import ColoredNoise, GaussianNoise, OrnsteinUhlenbeckNoise
from rl_runner.algorithms.continuous import ContinuousAlgorithm, ContinuousSettings
from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.loss_terms import Metrics, detached, loss_in, merged, without_priorities
from rl_runner.algorithms.off_policy import LossKind, critic_metrics, td_loss
from rl_runner.algorithms.settings import Reasons
from rl_runner.config.search_space import Range, SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch
from rl_runner.core.tensors import Observations, batch_size_of
from rl_runner.errors import InputError
from rl_runner.models.actors import TD3Actor
from rl_runner.models.critics import TD3Critic
from rl_runner.models.custom import custom_subclass
from rl_runner.spaces import ActionLayout, ObservationLayout


@dataclass(frozen=True, kw_only=True)
class TD3Settings(ContinuousSettings):
    advice: ClassVar = {
        "policy_noise": "TD3 has two noises: algo.exploration_noise is added when acting, and "
        "algo.target_policy_noise smooths the critics' target.",
        "ou_sigma": "The scale of either kind of noise is algo.exploration_noise.",
    }

    exploration_noise: float = setting(
        0.0, "scale of the noise when acting, on actions in [-1, 1]", at_least=0
    )
    noise_type: Literal["gaussian", "ou"] = setting(
        "gaussian", "the noise when acting: gaussian, or ou for Ornstein-Uhlenbeck"
    )
    ou_theta: float = setting(0.15, "how hard ou noise is pulled back to 0", at_least=0, at_most=1)
    ou_dt: float = setting(0.01, "the time that ou noise moves on by in a step", above=0, at_most=1)
    target_policy_noise: float = setting(
        0.2, "deviation of the noise on target actions, in [-1, 1]", at_least=0
    )
    target_policy_noise_clip: float = setting(0.5, "limit on the target's noise", at_least=0)
    policy_delay: int = setting(2, "gradient steps between actor and target updates", at_least=1)
    actor_has_target: bool = setting(True, "false: next actions come from the current actor")
    actor_type: str | None = setting(None, "your own subclass of TD3Actor, as module:Class")
    critic_type: str | None = setting(None, "your own subclass of TD3Critic, as module:Class")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noise_type == "ou" and self.exploration_noise == 0:
            raise InputError("algo.noise_type=ou adds no noise while algo.exploration_noise is 0.")
        if self.noise_type == "ou" and self.noise_color:
            raise InputError(
                "algo.noise_color is for algo.noise_type=gaussian. Choose one of them."
            )

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        return super().defaults_for(task, chosen) | {"exploration_noise": 0.1}

    def idle_settings(self, observations: ObservationLayout, actions: ActionLayout) -> Reasons:
        idle = super().idle_settings(observations, actions)
        if not self.exploration_noise:
            idle["noise_color"] = "algo.exploration_noise is 0"
        if self.noise_type != "ou":
            idle |= dict.fromkeys(("ou_theta", "ou_dt"), "algo.noise_type is not ou")
        if self.actor_type is None and not self.target_policy_noise:
            idle["target_policy_noise_clip"] = "algo.target_policy_noise is 0"
        elif self.actor_type is None and not self.target_policy_noise_clip:
            idle["target_policy_noise"] = "algo.target_policy_noise_clip is 0"
        return idle

    def search_space(self) -> SearchSpace:
        return super().search_space() | {"exploration_noise": Range(0.02, 0.4)}


class TD3(ContinuousAlgorithm[TD3Settings]):
    settings_class = TD3Settings

    def is_actor_due(self) -> bool:
        """Delayed policy updates: the actor and the targets move every `policy_delay` steps."""
        return (self.gradient_steps + 1) % self.settings.policy_delay == 0

    def gradient_step(self, batch: ReplayBatch, moves_actor: bool) -> tuple[Metrics, Tensor | None]:
        metrics = self.update_critic(batch, self.update_noise.normal(*batch.actions.shape))
        if moves_actor:
            metrics = merged(metrics, self.update_actor_and_targets(batch))
        return without_priorities(metrics)

    @kernel
    def update_critic(self, batch: ReplayBatch, noise: Tensor) -> Metrics:
        metrics = self.compute_critic_loss(batch, noise)
        self.critic_optimizer.minimize(loss_in(metrics, "critic_loss"))
        return detached(metrics)

    @kernel
    def update_actor_and_targets(self, batch: ReplayBatch) -> Metrics:
        metrics = self.compute_actor_loss(batch)
        self.actor_optimizer.minimize(self.with_imitation(loss_in(metrics, "actor_loss"), batch))
        self.actor.update_target(self.settings.tau)
        self.critic.update_target(self.settings.tau)
        return detached(metrics)

    def compute_critic_loss(self, batch: ReplayBatch, noise: Tensor) -> Metrics:
        return td3_critic_loss(self.actor, self.critic, batch, noise, self.settings.loss)

    def compute_actor_loss(self, batch: ReplayBatch) -> Metrics:
        return {"actor_loss": self.actor.loss(batch.observations, self.critic)}

    def build(self) -> TD3Actor:
        settings = self.settings
        actor_type = custom_subclass("algo.actor_type", settings.actor_type, TD3Actor)
        critic_type = custom_subclass("algo.critic_type", settings.critic_type, TD3Critic)
        self.actor = actor_type(
            self.build_actor_network(self.action_layout.size),
            settings.actor_has_target,
            settings.target_policy_noise,
            settings.target_policy_noise_clip,
        ).to(self.device)
        self.critic = critic_type(self.build_critic_network()).to(self.device)
        self.actor_optimizer = self.build_optimizer(self.actor)
        self.critic_optimizer = self.build_optimizer(self.critic)
        self.action_noise = self._build_noise()
        return self.actor

    def _build_noise(self) -> GaussianNoise:
        settings, stream, size = self.settings, self.acting_noise, self.action_layout.size
        if settings.noise_type == "ou":
            return OrnsteinUhlenbeckNoise(stream, size, settings.ou_theta, settings.ou_dt)
        if settings.noise_color:
            return ColoredNoise(stream, size, settings.noise_color)
        return GaussianNoise(stream, size)

    def meet_envs(self, count: int) -> None:
        self.action_noise.meet_envs(count)

    def explore(self, observations: Observations) -> Tensor:
        return self.act_noisily(observations, self.action_noise.draw(batch_size_of(observations)))

    def end_episodes(self, envs: np.ndarray) -> None:
        self.action_noise.reset(envs)

    @kernel
    @torch.no_grad()
    def act_noisily(self, observations: Observations, noise: Tensor) -> Tensor:
        actions = self.actor.act(observations)
        return actions.add(noise, alpha=self.settings.exploration_noise).clamp(-1.0, 1.0)


def td3_critic_loss(
    actor: TD3Actor, critic: TD3Critic, batch: ReplayBatch, noise: Tensor, loss: LossKind
) -> Metrics:
    """Every critic's distance from the clipped double-Q target."""
    with torch.no_grad():
        next_actions = actor.act_target(batch.next_observations, noise)
        target = critic.get_bellman_target(batch, next_actions)  # [batch]
    values = critic(batch.observations, batch.actions)  # [critics, batch]
    return critic_metrics(batch, td_loss(values, target, loss, batch.weights), values, target)


def td3_loss(
    actor: TD3Actor, critic: TD3Critic, batch: ReplayBatch, noise: Tensor, *, loss: LossKind = "mse"
) -> Metrics:
    """Both losses at the same weights. `noise` is standard normal, in the actions' shape."""
    metrics = td3_critic_loss(actor, critic, batch, noise, loss)
    return {**metrics, "actor_loss": actor.loss(batch.observations, critic)}
