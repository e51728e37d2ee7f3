"""What the algorithms that learn from replay share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
from torch import Tensor
from torch.nn import functional

from rl_runner.algorithms.base import Algorithm, UpdateResult
from rl_runner.algorithms.loss_terms import Metrics, require_shape
from rl_runner.algorithms.settings import AlgorithmSettings, Reasons
from rl_runner.config.search_space import SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import Prioritization, ReplayBatch
from rl_runner.core.tensors import Observations, batch_size_of
from rl_runner.errors import InputError
from rl_runner.spaces import ActionLayout, ObservationLayout

LossKind = Literal["mse", "huber"]


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(AlgorithmSettings):
    for_env_steps: ClassVar[tuple[str, ...]] = (
        *("buffer_capacity", "learning_starts", "train_frequency", "gradient_steps"),
        *("her", "her_goals", "epsilon_start", "epsilon_end", "exploration_fraction"),
        *("exploration_noise", "noise_type", "noise_color", "ou_theta", "ou_dt"),
    )

    hidden_sizes: tuple[int, ...] = (256, 256)
    batch_size: int = setting(256, "transitions in a gradient step", at_least=1)
    buffer_capacity: int = setting(1_000_000, "transitions kept for replay", at_least=1)
    learning_starts: int = setting(
        1000, "env steps of random actions before the first update", at_least=0
    )
    train_frequency: int = setting(1, "env steps between rounds of updates", at_least=1)
    gradient_steps: int = setting(1, "gradient steps in a round", at_least=1)
    tau: float = setting(0.005, "share of the way that a target network moves", above=0, at_most=1)
    loss: LossKind = setting("mse", "loss on the TD error: mse or huber")
    n_step: int = setting(1, "env steps of rewards before bootstrapping", at_least=1, at_most=1000)
    her: Literal["future", "final", "episode"] | None = setting(
        None, "hindsight replay, with goals from: future, final or episode"
    )
    her_goals: int = setting(4, "relabelled transitions for each real one in a batch", at_least=1)
    prioritized: bool = setting(False, "replay transitions with large errors more often")
    priority_exponent: float = setting(
        0.6, "alpha of prioritised replay; 0 is uniform", at_least=0, at_most=1
    )
    importance_exponent: float = setting(
        0.4, "first beta of prioritised replay, which rises to 1", at_least=0, at_most=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.her and self.gamma == 0:
            raise InputError("algo.her needs algo.gamma above 0.")
        if self.her and self.n_step > 1:
            raise InputError(
                f"algo.her relabels single steps, and algo.n_step is {self.n_step}. Set it to 1."
            )

    def search_space(self) -> SearchSpace:
        return super().search_space() | {
            "hidden_sizes": [[64, 64], [128, 128], [256, 256]],
            "batch_size": [64, 128, 256],
        }

    def idle_settings(self, observations: ObservationLayout, actions: ActionLayout) -> Reasons:
        idle = super().idle_settings(observations, actions)
        if not self.prioritized:
            exponents = ("priority_exponent", "importance_exponent")
            idle |= dict.fromkeys(exponents, "algo.prioritized is false")
        return idle if self.her else idle | {"her_goals": "algo.her is not set"}

    def prioritization(self) -> Prioritization | None:
        """None: replay is drawn uniformly."""
        exponents = Prioritization(self.priority_exponent, self.importance_exponent)
        return exponents if self.prioritized else None

    def rows_in_a_gradient_step(self, num_envs: int) -> int:
        return self.batch_size

    def count_gradient_steps(self, total_timesteps: int, num_envs: int) -> float:
        steps = max(total_timesteps - self.learning_starts, 0)
        return steps / self.train_frequency * self.gradient_steps

    def require_fit(self, num_envs: int) -> None:
        if self.n_step > 1 and self.buffer_capacity < self.n_step * num_envs:
            raise InputError(
                f"algo.buffer_capacity={self.buffer_capacity} cannot hold algo.n_step="
                f"{self.n_step} steps of each env. Raise it to {self.n_step * num_envs} or more."
            )


SettingsT = TypeVar("SettingsT", bound=OffPolicySettings)


class OffPolicyAlgorithm(Algorithm[SettingsT]):
    """Learns from replay. A subclass has `action_kinds`, `build`, `explore` and `update`."""

    settings_class: type = OffPolicySettings
    left_to_the_update: ClassVar[tuple[str, ...]] = ("tau", "loss")
    can_imitate: ClassVar[bool] = False
    """Its update reads `imitation`."""
    imitation: Tensor | None = None
    """With `data.path`: the weight of a loss that holds the policy to the batch's actions."""

    @property
    def updates_by_one_step(self) -> bool:
        """Whether `update` is just a `gradient_step`, which compiles with all round it."""
        return getattr(self.update, "__func__", None) is OneStepAlgorithm.update

    @property
    def draws_batches(self) -> bool:
        """If not, the trainer draws the same batches sooner."""
        return getattr(self.draw_batch, "__func__", None) is not OffPolicyAlgorithm.draw_batch

    def draw_batch(self, replay: Any) -> ReplayBatch:
        """What the next `update` gets. `replay` is a `Replay`."""
        return replay.transitions()

    def explore(self, observations: Observations) -> Tensor:
        """The actions to take while training."""
        raise NotImplementedError

    def act_randomly(self, observations: Observations) -> Tensor:
        """The actions to take before learning starts."""
        count = batch_size_of(observations)
        return self.acting_noise.draw(partial(self.action_layout.random, count=count))

    def end_episodes(self, envs: np.ndarray) -> None:
        """The masked rows of the next `explore` begin new episodes."""


class OneStepAlgorithm(OffPolicyAlgorithm[SettingsT]):
    """Its update is a function of tensors, which the trainer can compile with all around it."""

    left_to_the_update: ClassVar[tuple[str, ...]] = ()

    def update(self, batch: ReplayBatch) -> UpdateResult:
        self.require_observed()
        metrics, priorities = self.gradient_step(batch, self.is_actor_due())
        self.gradient_steps += 1
        return UpdateResult(metrics, 1, priorities)

    def gradient_step(self, batch: ReplayBatch, moves_actor: bool) -> tuple[Metrics, Tensor | None]:
        """Gives what is logged, and the batch's new priorities if it has any."""
        raise NotImplementedError

    def is_actor_due(self) -> bool:
        return False


def td_loss(values: Tensor, target: Tensor, kind: LossKind, weights: Tensor | None) -> Tensor:
    """The mean loss of `values`, [batch], or the sum of such means for [critics, batch]."""
    if target.ndim != 1 or values.shape[-1] != len(target):
        raise ValueError(
            f"Values of the shape {list(values.shape)} need a target of the shape [batch], "
            f"not {list(target.shape)}. Are the rewards and discounts [batch]?"
        )
    loss = functional.mse_loss if kind == "mse" else functional.huber_loss
    if weights is not None:
        losses = loss(values, target.expand_as(values), reduction="none")
        return weighted_mean(losses.view(-1, len(target)).sum(dim=0), weights)
    if values.ndim == 1:
        return loss(values, target)
    return loss(values, target.expand_as(values), reduction="sum") / len(target)


def critic_metrics(batch: ReplayBatch, loss: Tensor, values: Tensor, target: Tensor) -> Metrics:
    """Of critics whose `values` are [critics, batch]. A priority is their mean absolute error."""
    priorities = priorities_for(batch, lambda: (values.detach() - target).abs().mean(dim=0))
    return {"critic_loss": loss, "target_q_mean": target.mean(), **priorities}


def priorities_for(batch: ReplayBatch, errors: Callable[[], Tensor]) -> Metrics:
    """Only a batch that was drawn by priority gets new ones."""
    return {} if batch.weights is None else {"priorities": errors().detach()}


def weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """The mean of [batch] losses, each times its importance weight."""
    if weights is None:
        return losses.mean()
    require_shape(losses.shape, weights=weights)
    return (weights * losses).mean()
