"""Discrete CQL: Kumar et al. (2020), "Conservative Q-Learning for Offline Reinforcement
Learning"."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rl_runner.algorithms.defaults import Task
from rl_runner.algorithms.dqn import DQN, DQNSettings
from rl_runner.config.search_space import Range
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch


@dataclass(frozen=True, kw_only=True)
class CQLSettings(DQNSettings):
    learning_rate: float = 3e-4
    hidden_sizes: tuple[int, ...] = (256, 256)
    batch_size: int = 256
    normalize_observations: bool = True
    double: bool = True
    conservatism: float = setting(1.0, "weight of the penalty on other actions", at_least=0)

    @classmethod
    def defaults_for(cls, task: Task, chosen: Any) -> dict[str, Any]:
        defaults = super().defaults_for(task, chosen)
        if chosen.get("normalize_rewards", True):  # values are then near 1, and their gaps small
            defaults["conservatism"] = 0.03
        if task.has_images:
            return defaults
        width = 64 if task.is_small else 256
        own = {"hidden_sizes": (width, width), "learning_rate": 1e-3, "layer_norm": False}
        return defaults | own | {"n_step": 1}  # more would sum the rewards of the data's play

    def search_space(self) -> dict[str, Any]:
        return super().search_space() | {"conservatism": Range(1e-3, 3.0, is_log=True)}


class CQL(DQN[CQLSettings]):
    settings_class = CQLSettings
    needs_data, can_imitate = True, False

    def compute_loss(self, batch: ReplayBatch, noise: None) -> dict[str, Tensor]:
        """Double DQN's, plus logsumexp Q(s, .) - Q(s, a)."""
        metrics, gaps = super().compute_loss(batch, noise), self.gap_to_the_data(batch)
        gap = (gaps if batch.weights is None else batch.weights * gaps).mean()
        loss = metrics["loss"] + self.settings.conservatism * gap
        return metrics | {"loss": loss, "td_loss": metrics["loss"], "conservative_loss": gap}
