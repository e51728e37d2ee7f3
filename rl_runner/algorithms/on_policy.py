"""What PPO and A2C share: their settings, their model, how they act, and the loss's other terms."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rl_runner.algorithms.action_noise import ColoredNoise
from rl_runner.algorithms.kernels import kernel
from rl_runner.algorithms.loss_terms import Metrics, require_shape
from rl_runner.algorithms.settings import MASK_MEANING, ActorCriticSettings, NetworkSize, Reasons
from rl_runner.algorithms.stochastic import StochasticPolicy
from rl_runner.config.search_space import Range, SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import RolloutBatch
from rl_runner.core.rollouts import Rollout
from rl_runner.core.tensors import Observations, batch_size_of
from rl_runner.errors import InputError
from rl_runner.models.distributions import Gaussian
from rl_runner.models.encoders import SHIPPED_ENCODERS
from rl_runner.models.layers.mlp import Activation
from rl_runner.models.layers.recurrent import GATES, STATES, Cell
from rl_runner.models.modules import evaluating, is_shipped
from rl_runner.spaces import ActionLayout, ObservationLayout

_ROWS_IN_A_PASS = 256


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(ActorCriticSettings):
    activation: Activation = "tanh"
    max_grad_norm: float | None = 0.5
    num_steps: int = setting(2048, "env steps of each env in a rollout", at_least=1)
    gae_lambda: float = setting(0.95, "lambda of the advantage estimate", at_least=0, at_most=1)
    ent_coef: float = setting(0.0, "weight of the entropy bonus", at_least=0)
    vf_coef: float = setting(0.5, "weight of the value loss", at_least=0)
    log_std_init: float = setting(
        0.0, "first log deviation of Box actions, whose range is 2", at_least=-20, at_most=20
    )
    orthogonal_init: bool = setting(True, "orthogonal first weights; false: torch's default")
    action_mask: bool = setting(False, MASK_MEANING)
    recurrent: Cell | None = setting(None, "memory for the actor and the critic: lstm or gru")
    recurrent_size: int = setting(64, "units in each recurrent layer", at_least=1)

    @property
    def carry_size(self) -> int:
        return 2 * STATES[self.recurrent] * self.recurrent_size if self.recurrent else 0

    @property
    def sequence_length(self) -> int:
        """The steps that a gradient flows back through."""
        return self.num_steps if self.recurrent else 1

    def search_space(self) -> SearchSpace:
        return super().search_space() | {
            "num_steps": [8, 16, 32, 64],
            "gae_lambda": [0.8, 0.9, 0.95, 1.0],
            "ent_coef": Range(1e-5, 0.05, is_log=True),
            **({} if self.robust_scaling else {"normalize_rewards": [False, True]}),
        }

    def idle_settings(self, observations: ObservationLayout, actions: ActionLayout) -> Reasons:
        idle = super().idle_settings(observations, actions)
        if all(part.counts for part in actions.parts or [actions]):
            idle["log_std_init"] = f"no action in {actions.space} is continuous"
        if not self.recurrent:
            idle["recurrent_size"] = "algo.recurrent is not set"
        return idle

    def network_size(self, inputs: int, outputs: int) -> NetworkSize:
        size = self.recurrent_size
        if self.recurrent is None:
            return super().network_size(inputs, outputs).times(2)
        cell, rest = (
            NetworkSize.of(inputs + size, GATES[self.recurrent] * size),
            super().network_size(size, outputs),
        )
        return NetworkSize(cell.weights + rest.weights, cell.units + rest.units).times(2)

    def rows_in_a_gradient_step(self, num_envs: int) -> int:
        return self.num_steps * num_envs

    def count_gradient_steps(self, total_timesteps: int, num_envs: int) -> float:
        return math.ceil(total_timesteps / (self.num_steps * num_envs))


class Decision(NamedTuple):
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    carry: Tensor | None = None


SettingsT = TypeVar("SettingsT", bound=OnPolicySettings)


class OnPolicyAlgorithm(StochasticPolicy[SettingsT]):
    """Learns from rollouts, with an actor and a critic. A subclass needs only `update`."""

    settings_class: type = OnPolicySettings
    left_to_the_update: ClassVar[tuple[str, ...]] = ("ent_coef", "vf_coef")
    colored_noise: ColoredNoise | None = None

    def build(self) -> Any:
        settings, distribution = self.settings, self.build_distribution()
        self.model = self.build_model(
            distribution,
            self.build_critic_layers,
            cell=settings.recurrent,
            cell_size=settings.recurrent_size,
        )
        if settings.orthogonal_init:
            self.model.initialize_orthogonally()
        self.optimizer = self.build_optimizer(self.model.to(self.device))
        if settings.noise_color:
            if not isinstance(distribution, Gaussian):
                raise InputError("algo.noise_color needs a Gaussian policy, for a Box of actions.")
            size = distribution.size
            self.colored_noise = ColoredNoise(self.acting_noise, size, settings.noise_color)
        return self.model

    def build_critic_layers(self, inputs: int, outputs: int) -> nn.Module:
        """What only the critic sees has met no hidden layer yet."""
        sizes = self.settings.hidden_sizes if self.settings.keys_for_critics else self._own_sizes
        return self._layers(inputs, *sizes, outputs)

    def build_optimizer(self, network: nn.Module) -> Any:
        return self.build_adam(network, eps=1e-5)

    def meet_envs(self, count: int) -> None:
        if self.colored_noise is not None:
            self.colored_noise.meet_envs(count)

    @property
    def prepares_rollouts(self) -> bool:
        """If not, the trainer makes the same batch sooner, and keeps no next observations."""
        method = getattr(self.prepare_rollout, "__func__", None)
        return method is not OnPolicyAlgorithm.prepare_rollout

    def prepare_rollout(self, rollout: Rollout) -> RolloutBatch:
        """Once for each rollout, before `update`."""
        return rollout.as_batch(rollout.advantages(self.settings.gamma, self.settings.gae_lambda))

    def explore(self, observations: Observations) -> Decision:
        count = batch_size_of(observations)
        if self.colored_noise is not None:
            return self.decide(observations, self.colored_noise.draw(count))
        return self.decide(observations, self.model.draw_noise(self.acting_noise, count))

    @kernel
    @torch.no_grad()
    def decide(self, observations: Observations, noise: Tensor) -> Decision:
        outputs, values, carry = self._unroll(observations)
        actions = self.model.distribution.choose(outputs, noise)
        log_probs, _ = self.model.distribution.score(outputs, actions)
        return Decision(actions, log_probs, values, carry)

    @kernel
    @torch.no_grad()
    def value(self, observations: Observations) -> Tensor:
        with self._as_when_acting():
            return self.model.value(observations)

    def evaluate(self, batch: RolloutBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The current log-probabilities of the batch's actions, the values and the entropies."""
        steps = math.gcd(self.settings.sequence_length, len(batch.actions))
        outputs, values, _ = self._unroll(batch.observations, steps)
        log_probs, entropy = self.model.distribution.score(outputs, batch.actions)
        return log_probs, values, entropy

    def _unroll(
        self, observations: Observations, steps: int = 1
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        with self._as_when_acting():
            if self.settings.recurrent:
                return self.model.unroll(observations, steps)
            outputs, values = self.model(observations)  # a subclass may have replaced or hooked it
        return outputs, values, None

    def _as_when_acting(self) -> AbstractContextManager[None]:
        """A policy gradient is right only if it scores actions by the function that chose them."""
        return evaluating(self.model) if self._may_have_modes() else nullcontext()

    def _may_have_modes(self) -> bool:
        return self.settings.encoder not in SHIPPED_ENCODERS or not is_shipped(type(self))

    def move_statistics(self, rollout: RolloutBatch) -> None:
        """Those of batch norm and the like, which stand still from acting to the update's end."""
        if not (self._may_have_modes() and hasattr(self, "model")):
            return
        size, parts = len(rollout.actions), self.model.modules()
        if size > 1 and any(part.training and list(part.buffers(False)) for part in parts):
            count = math.ceil(size / _ROWS_IN_A_PASS)
            for first in range(count):
                rows = torch.arange(first, size, count, device=self.device)
                self.model(rollout.select(rows).observations)


def actor_critic_loss(
    batch: RolloutBatch,
    policy_loss: Tensor,
    values: Tensor,
    entropy: Tensor,
    ent_coef: float,
    vf_coef: float,
) -> Metrics:
    require_shape(batch.returns.shape, values=values, entropy=entropy)
    if batch.valid is None:  # in one operation, which rounds as Stable-Baselines3 does
        value_loss = functional.mse_loss(values, batch.returns)
    else:
        value_loss = batch.mean((values - batch.returns).square())
    entropy_loss = -batch.mean(entropy)
    return {
        "loss": policy_loss.add(value_loss, alpha=vf_coef).add(entropy_loss, alpha=ent_coef),
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy_loss": entropy_loss,
    }
