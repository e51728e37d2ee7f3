"""Rainbow: Hessel et al. (2018), "Combining Improvements in Deep Reinforcement Learning"."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.loss_terms import Metrics, require_shape
from rl_runner.algorithms.noisy_dqn import NoisyDQN, NoisyDQNSettings, WeightNoise
from rl_runner.algorithms.off_policy import weighted_mean
from rl_runner.algorithms.q_learning import q_learning_metrics
from rl_runner.algorithms.settings import NetworkSize
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch
from rl_runner.errors import InputError
from rl_runner.models.categorical import expected_values, project
from rl_runner.models.moments import LARGEST_RETURN
from rl_runner.models.q_networks import CategoricalQNetwork


@dataclass(frozen=True, kw_only=True)
class RainbowSettings(NoisyDQNSettings):
    meaning_of_weights = (*NoisyDQNSettings.meaning_of_weights, "v_min", "v_max")

    n_step: int = 3
    double: bool = True
    dueling: bool = True
    prioritized: bool = True
    priority_exponent: float = 0.5
    loss: Literal["cross_entropy"] = setting(  # type: ignore[assignment]
        "cross_entropy", "the only loss between two distributions here"
    )
    n_atoms: int = setting(
        51, "points that a return's distribution lies on", at_least=2, at_most=10_000
    )
    v_min: float = setting(
        -10.0, "the lowest discounted return that can be represented", at_least=-1e12
    )
    v_max: float = setting(
        10.0, "the highest discounted return that can be represented", at_most=1e12
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.v_min >= self.v_max:
            raise InputError(f"algo.v_min={self.v_min} must be below algo.v_max={self.v_max}.")

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        defaults = super().defaults_for(task, chosen)
        # Bounds that are given are in the env's units.
        if chosen.get("normalize_rewards", not {"v_min", "v_max"} & chosen.keys()):
            return defaults | {"v_min": -LARGEST_RETURN, "v_max": LARGEST_RETURN}
        return defaults | {"normalize_rewards": False}

    def network_size(self, inputs: int, outputs: int) -> NetworkSize:
        return super().network_size(inputs, outputs * self.n_atoms)


def rainbow_loss(
    batch: ReplayBatch,
    logits: Tensor,
    next_logits: Tensor,
    atoms: Tensor,
    *,
    next_actions: Tensor | None = None,
) -> Metrics:
    """The categorical loss of Bellemare et al. (2017). Logits are [batch, actions, atoms]."""
    require_shape(logits.shape[:1], rewards=batch.rewards, discounts=batch.discounts)
    with torch.no_grad():
        if next_actions is None:
            next_actions = expected_values(next_logits, atoms).argmax(dim=1)
        returns = batch.rewards[:, None] + batch.discounts[:, None] * atoms  # [batch, atoms]
        target = project(returns, _log_probs_of(next_actions, next_logits).exp(), atoms)
    log_probs = _log_probs_of(batch.actions, logits)
    losses = -(target * log_probs).sum(dim=1)  # [batch]
    with torch.no_grad():
        values, target_values = (log_probs.exp() * atoms).sum(dim=1), (target * atoms).sum(dim=1)
    loss = weighted_mean(losses, batch.weights)
    return q_learning_metrics(batch, loss, values, target_values, priorities=losses)


def _log_probs_of(actions: Tensor, logits: Tensor) -> Tensor:
    index = actions[:, None, None].expand(-1, 1, logits.shape[2])
    return logits.gather(1, index).squeeze(1).log_softmax(dim=1)


class Rainbow(NoisyDQN[RainbowSettings]):
    """Noisy DQN that learns each return's distribution, with every other extension turned on."""

    settings_class = RainbowSettings
    adam_eps = 1.5e-4
    network: CategoricalQNetwork
    target: CategoricalQNetwork

    def build_network(self) -> CategoricalQNetwork:
        settings = self.settings
        atoms = torch.linspace(settings.v_min, settings.v_max, settings.n_atoms)
        return CategoricalQNetwork(atoms, **self.network_arguments())

    def compute_loss(self, batch: ReplayBatch, noise: WeightNoise) -> Metrics:
        next_actions = self.choose_next_actions(batch, noise)
        next_logits = self.target.logits(batch.next_observations, noise.target)
        logits = self.network.logits(batch.observations, noise.online)
        atoms = self.network.atoms
        if next_actions is None and self.settings.action_mask:
            next_actions = self.best_for_the_target(batch, expected_values(next_logits, atoms))
        return rainbow_loss(batch, logits, next_logits, atoms, next_actions=next_actions)
