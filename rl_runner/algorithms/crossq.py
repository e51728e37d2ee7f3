"""CrossQ: Bhatt et al. (2024), "CrossQ: Batch Normalization in Deep Reinforcement Learning for
Greater Sample Efficiency and Simplicity"."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.loss_terms import Metrics
from rl_runner.algorithms.off_policy import critic_metrics, td_loss
from rl_runner.algorithms.optimizers import Adam
from rl_runner.algorithms.sac import SAC, SACSettings
from rl_runner.config.search_space import SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch
from rl_runner.core.tensors import joined_rows
from rl_runner.models.layers.renorm import RenormalizedMLP
from rl_runner.models.modules import training


@dataclass(frozen=True, kw_only=True)
class CrossQSettings(SACSettings):
    refused: ClassVar = dict.fromkeys(
        ("tau", "layer_norm", "critic_dropout", "critic_arch"),
        "CrossQ, whose critics have batch renormalisation and no targets",
    )

    learning_rate: float = 1e-3
    alpha: float | Literal["auto"] = "auto"
    batch_size: int = setting(256, "transitions in a gradient step", at_least=2)
    critic_hidden_sizes: tuple[int, ...] | None = (1024, 1024)
    policy_delay: int = 3
    renorm_warm_up: int = setting(
        100_000, "passes of a layer as plain batch norm, before it renormalises", at_least=0
    )

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        defaults = super().defaults_for(task, chosen)
        defaults.pop("tau", None)  # which it refuses
        if task.has_images:
            return defaults
        return defaults | {"critic_hidden_sizes": (128, 128) if task.is_small else (256, 256)}

    def search_space(self) -> SearchSpace:
        inherited = {key: own for key, own in super().search_space().items() if key != "tau"}
        return inherited | {"critic_hidden_sizes": [[128, 128], [256, 256], [512, 512]]}


class CrossQ(SAC[CrossQSettings]):
    settings_class = CrossQSettings
    has_target_critics = False

    def build(self) -> Any:
        actor = super().build()
        self.critic.eval()
        return actor.eval()

    def learning(self, network: nn.Module) -> AbstractContextManager[None]:
        """A network uses the batch's statistics, and moves its running ones, only in its loss."""
        return training(network)

    def build_actor_layers(self, inputs: int, outputs: int) -> nn.Module:
        settings = self.settings
        sizes = [inputs, *settings.hidden_sizes, outputs]
        return RenormalizedMLP(sizes, settings.activation, None, settings.renorm_warm_up)

    def build_critic_layers(self, inputs: int, outputs: int) -> nn.Module:
        settings = self.settings
        sizes, count = [inputs, *settings.critic_layers, outputs], settings.n_critics
        return RenormalizedMLP(sizes, settings.activation, count, settings.renorm_warm_up)

    def build_adam(self, network: nn.Module, eps: float = 1e-8, beta1: float = 0.5) -> Adam:
        return super().build_adam(network, eps, beta1)

    def compute_critic_loss(self, batch: ReplayBatch, noise: Tensor, alpha: Tensor) -> Metrics:
        with torch.no_grad():
            next_actions, log_probs = self.actor.sample(batch.next_observations, noise)
        # One pass for both halves, so that both are normalised by the same statistics.
        observations = joined_rows(batch.observations, batch.next_observations)
        both = self.critic(observations, torch.cat([batch.actions, next_actions]))
        values, next_values = both.chunk(2, dim=1)
        soft_values = next_values.detach().amin(dim=0) - alpha * log_probs
        target = batch.rewards + batch.discounts * soft_values
        critic_loss = 0.5 * td_loss(values, target, self.settings.loss, batch.weights)
        return critic_metrics(batch, critic_loss, values, target)
