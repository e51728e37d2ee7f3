"""PQN: Gallici et al. (2025), "Simplifying Deep Temporal Difference Learning"."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from rl_runner.algorithms.defaults import Task
from rl_runner.algorithms.epsilon import EpsilonSettings
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.minibatches import MinibatchAlgorithm, MinibatchSettings
from rl_runner.algorithms.on_policy import Decision
from rl_runner.core.batches import RolloutBatch
from rl_runner.models import MLPQNetwork, epsilon_greedy

_OF_AN_ACTOR = ("ent_coef", "log_std_init", "orthogonal_init", "noise_color")
_OF_A_CRITIC = ("vf_coef", "critic_learning_rate", "critic_only", "central_critic")


@dataclass(frozen=True, kw_only=True)
class PQNSettings(MinibatchSettings, EpsilonSettings):
    refused: ClassVar = dict.fromkeys(
        (*_OF_AN_ACTOR, *_OF_A_CRITIC, "recurrent", "recurrent_size"),
        "PQN, which has one Q-network and no memory",
    )

    learning_rate: float = 5e-4
    learning_rate_schedule: Literal["constant", "linear", "cosine"] = "linear"
    hidden_sizes: tuple[int, ...] = (128, 128)
    activation: Literal["relu", "tanh", "elu", "silu"] = "relu"
    layer_norm: bool = True
    orthogonal_init: bool = False
    max_grad_norm: float | None = 10.0
    num_steps: int = 32
    gae_lambda: float = 0.65
    update_epochs: int = 2
    minibatch_size: int = 128

    @classmethod
    def defaults_for(cls, task: Task, chosen: Any) -> dict[str, Any]:
        defaults = super().defaults_for(task, chosen)
        if task.has_images:
            return defaults
        return defaults | {
            "hidden_sizes": (64, 64),
            "num_steps": task.steps_of_each_env(256, least=16),
            "minibatch_size": 64,
            "update_epochs": 8,
            "learning_rate": 1e-3,
            "gae_lambda": 0.8,
            "epsilon_end": 0.15,
            "exploration_fraction": 0.2,
        }

    def search_space(self) -> dict[str, Any]:
        space = {name: own for name, own in super().search_space().items() if name != "ent_coef"}
        return space | {"num_steps": [32, 128, 512], "gae_lambda": [0.5, 0.65, 0.8, 0.95]}


class PQN(MinibatchAlgorithm[PQNSettings]):
    """With max Q as the value, a rollout's `returns` are those of Peng's Q(lambda)."""

    settings_class = PQNSettings
    action_kinds = ("discrete",)

    def build(self) -> MLPQNetwork:
        self.network = self.build_q_network()
        self.optimizer = self.build_optimizer(self.network)
        self.epsilon = self.scalar(self.settings.epsilon_at(0))
        return self.network

    def build_optimizer(self, network: nn.Module) -> Any:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        weights = network.parameters()
        return torch.optim.RAdam(weights, rate, weight_decay=decay, decoupled_weight_decay=True)

    @kernel
    @torch.no_grad()
    def explore(self, observations: Any) -> Decision:
        values, best = self.network.best(observations)
        draws, mask = self.acting_noise.uniform(len(best), 2), self.mask_in(observations)
        actions = epsilon_greedy(best, draws, self.epsilon, self.network.num_actions, mask)
        return Decision(actions, torch.zeros_like(values), values)

    @kernel
    @torch.no_grad()
    def value(self, observations: Any) -> Tensor:
        values, _ = self.network.best(observations)
        return values

    def compute_loss(self, batch: RolloutBatch) -> dict[str, Tensor]:
        values = self.network(batch.observations).gather(1, batch.actions[:, None]).squeeze(1)
        loss = 0.5 * batch.mean((values - batch.returns).square())
        means = {"q_value_mean": batch.mean(values), "target_mean": batch.mean(batch.returns)}
        return {"loss": loss, **means}

    def advance(self, env_steps: int, progress: float) -> None:
        super().advance(env_steps, progress)
        self.epsilon.fill_(self.settings.epsilon_at(self.furthest_progress))

    def scheduled_values(self) -> dict[str, float]:
        return super().scheduled_values() | {"epsilon": float(self.epsilon)}
