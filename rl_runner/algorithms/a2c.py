"""A2C: the synchronous form of Mnih et al. (2016), "Asynchronous Methods for Deep RL"."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from rl_runner.algorithms.base import UpdateResult
from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.loss_terms import Metrics, detached, loss_in, require_shape
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm, OnPolicySettings, actor_critic_loss
from rl_runner.algorithms.optimizers import RMSprop
from rl_runner.config.settings import setting
from rl_runner.core.batches import RolloutBatch


@dataclass(frozen=True, kw_only=True)
class A2CSettings(OnPolicySettings):
    learning_rate: float = 7e-4
    num_steps: int = 5
    gae_lambda: float = 1.0
    rmsprop: Literal["torch", "tensorflow"] = setting(
        "torch", "whose RMSprop: torch, or tensorflow with its gentler first steps"
    )

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        defaults = super().defaults_for(task, chosen)
        if task.has_images:
            return defaults
        return defaults | {
            "num_steps": task.steps_of_each_env(32, least=8),
            "gae_lambda": 0.9,
            "learning_rate": 2e-3,
            "learning_rate_schedule": "linear",
        }


def a2c_loss(
    batch: RolloutBatch,
    log_probs: Tensor,
    values: Tensor,
    entropy: Tensor,
    *,
    ent_coef: float = A2CSettings.ent_coef,
    vf_coef: float = A2CSettings.vf_coef,
) -> Metrics:
    """The policy gradient with raw advantages. The three tensors are the model's, each [batch]."""
    require_shape(batch.advantages.shape, log_probs=log_probs)
    policy_loss = -batch.mean(batch.advantages * log_probs)
    return actor_critic_loss(batch, policy_loss, values, entropy, ent_coef, vf_coef)


class A2C(OnPolicyAlgorithm[A2CSettings]):
    settings_class = A2CSettings
    left_to_the_update = ()

    def build_optimizer(self, network: nn.Module) -> Any:
        rmsprop = RMSprop(
            network,
            self.learning_rate,
            self.settings.max_grad_norm,
            like_tensorflow=self.settings.rmsprop == "tensorflow",
            weight_decay=self.settings.weight_decay,
        )
        self.apply_critic_rate(rmsprop)
        return rmsprop

    def update(self, batch: RolloutBatch) -> UpdateResult:
        """One gradient step on the whole rollout."""
        self.require_observed()
        self.gradient_steps += 1
        return UpdateResult(self.update_model(batch), 1)

    @kernel
    def update_model(self, batch: RolloutBatch) -> Metrics:
        metrics = self.compute_loss(batch)
        self.optimizer.minimize(loss_in(metrics, "loss"))
        return detached(metrics)

    def compute_loss(self, batch: RolloutBatch) -> Metrics:
        settings = self.settings
        return a2c_loss(
            batch, *self.evaluate(batch), ent_coef=settings.ent_coef, vf_coef=settings.vf_coef
        )
