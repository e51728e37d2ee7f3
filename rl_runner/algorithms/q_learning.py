"""What the DQN family shares: a Q-network, its target, and one gradient step on their loss."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rl_runner.algorithms.base import crossings
from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.loss_terms import Metrics, detached, loss_in, without_priorities
from rl_runner.algorithms.off_policy import (
    LossKind,
    OffPolicySettings,
    OneStepAlgorithm,
    priorities_for,
)
from rl_runner.algorithms.settings import MASK_MEANING, NetworkSize
from rl_runner.config.search_space import SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch
from rl_runner.core.tensors import Observations
from rl_runner.errors import InputError
from rl_runner.models.distributions import any_allowed, best_allowed
from rl_runner.models.modules import evaluating
from rl_runner.models.q_networks import MLPQNetwork
from rl_runner.models.targets import frozen_copy, move_toward

_SHARE_OF_IMITATION = 0.1  # more bends the values so far that they do not recover


@dataclass(frozen=True, kw_only=True)
class QLearningSettings(OffPolicySettings):
    learning_rate: float = 5e-4
    hidden_sizes: tuple[int, ...] = (64, 64)
    max_grad_norm: float | None = 10.0
    batch_size: int = 64
    buffer_capacity: int = 100_000
    train_frequency: int = 4
    tau: float = 1.0
    loss: LossKind = "huber"
    target_update_interval: int = setting(500, "env steps between target updates", at_least=1)
    action_mask: bool = setting(False, MASK_MEANING)
    double: bool = setting(False, "the online network picks the action that the target values")
    dueling: bool = setting(False, "separate streams for the state's value and the advantages")

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        defaults = super().defaults_for(task, chosen)
        if task.has_images:
            return defaults
        if task.has_data:
            defaults["layer_norm"] = True  # which bounds the values of actions that the data lacks
        is_long = task.total_timesteps >= 10_000
        if is_long and not {"train_frequency", "gradient_steps"} & chosen.keys():
            defaults |= {"train_frequency": 32, "gradient_steps": 4}  # each round costs time
        return defaults | {
            "learning_rate": 2e-3,
            "learning_rate_schedule": "linear",
            "activation": "silu",
            "n_step": task.n_step(4, chosen),
            "target_update_interval": 200,
            "double": True,
            "learning_starts": task.learning_starts(cls.learning_starts),
        }

    def search_space(self) -> SearchSpace:
        return super().search_space() | {
            "train_frequency": [steps * self.gradient_steps for steps in (1, 2, 4, 8)],
            "target_update_interval": [100, 250, 500, 1000, 2500],
            "double": [False, True],
            **({} if self.her else {"n_step": [1, 3, 5, 10]}),
        }

    def network_size(self, inputs: int, outputs: int) -> NetworkSize:
        return super().network_size(inputs, outputs).times(2 if self.dueling else 1)


def q_learning_metrics(
    batch: ReplayBatch,
    loss: Tensor,
    values: Tensor,
    target: Tensor,
    priorities: Tensor | None = None,
) -> Metrics:
    """A batch drawn by priority also gets new `priorities`: by default its absolute TD errors."""
    values = values.detach()
    errors = (target - values).abs()
    return {
        "loss": loss,
        "q_value_mean": values.mean(),
        "target_mean": target.mean(),
        "td_error_mean": errors.mean(),
        **priorities_for(batch, lambda: errors if priorities is None else priorities),
    }


SettingsT = TypeVar("SettingsT", bound=QLearningSettings)


class QLearning(OneStepAlgorithm[SettingsT]):
    """A member adds its network, its way to explore, and its loss."""

    action_kinds = ("discrete",)
    can_imitate = True
    adam_eps = 1e-8

    def build(self) -> MLPQNetwork:
        self.network = self.build_network().to(self.device)
        if self.settings.action_mask:
            if not isinstance(self.network, MLPQNetwork):
                raise InputError("algo.action_mask needs a network that is an MLPQNetwork.")
            self.network.is_masked = True
        self.target = frozen_copy(self.network)
        self.optimizer = self.build_optimizer(self.network)
        return self.network

    def build_optimizer(self, network: nn.Module) -> Any:
        return self.build_adam(network, self.adam_eps)

    def build_network(self) -> MLPQNetwork:
        raise NotImplementedError

    def network_arguments(self) -> dict[str, Any]:
        encoder, size = self.build_encoder()
        return {
            "observation_size": size,
            "num_actions": self.action_layout.counts[0],
            "hidden_sizes": self.settings.hidden_sizes,
            "activation": self.settings.activation,
            "encoder": encoder,
            "dueling": self.settings.dueling,
            "layer_norm": self.settings.layer_norm,
        }

    def act_randomly(self, observations: Observations) -> Tensor:
        if (mask := self.mask_in(observations)) is None:
            return super().act_randomly(observations)
        return any_allowed(self.acting_noise.uniform(len(mask)), mask)

    def best_for_the_target(self, batch: ReplayBatch, next_values: Tensor) -> Tensor | None:
        """None without a mask, which leaves the choice to the loss."""
        mask = self.mask_in(batch.next_observations)
        return None if mask is None else best_allowed(next_values, mask)

    def gap_to_the_data(self, batch: ReplayBatch) -> Tensor:
        """[batch]: how far the soft maximum of the allowed actions' values is above the batch's."""
        with evaluating(self.network):  # or noisy layers would draw noise of their own
            values, mask = self.network(batch.observations), self.mask_in(batch.observations)
        allowed = values if mask is None else values.masked_fill(~mask, -torch.inf)
        return allowed.logsumexp(dim=1) - values.gather(1, batch.actions[:, None]).squeeze(1)

    def advance(self, env_steps: int, progress: float) -> None:
        due = crossings(self.settings.target_update_interval, self.env_steps, env_steps)
        for _ in range(min(due, 1) if self.settings.tau == 1 else due):
            self.update_target()
        super().advance(env_steps, progress)

    def gradient_step(self, batch: ReplayBatch, moves_actor: bool) -> tuple[Metrics, Tensor | None]:
        """The target network follows env steps, in `advance`."""
        return self.update_network(batch, self.draw_loss_noise(len(batch.actions)))

    def draw_loss_noise(self, batch_size: int) -> Any:
        """Whatever `compute_loss` needs that is random."""
        return None

    def compute_loss(self, batch: ReplayBatch, noise: Any) -> Metrics:
        raise NotImplementedError

    @kernel
    def update_network(self, batch: ReplayBatch, noise: Any) -> tuple[Metrics, Tensor | None]:
        results = self.compute_loss(batch, noise)
        loss = loss_in(results, "loss")
        if self.imitation is not None:
            loss = loss + _SHARE_OF_IMITATION * self.imitation * self.gap_to_the_data(batch).mean()
        self.optimizer.minimize(loss)
        return without_priorities(detached(results))

    @kernel
    def update_target(self) -> None:
        move_toward(self.target, self.network, self.settings.tau)
