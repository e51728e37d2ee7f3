"""TD3+BC: Fujimoto and Gu (2021), "A Minimalist Approach to Offline Reinforcement Learning"."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rl_runner.algorithms.td3 import TD3, TD3Settings
from rl_runner.config.search_space import Range
from rl_runner.config.settings import setting
from rl_runner.core.batches import ReplayBatch


@dataclass(frozen=True, kw_only=True)
class TD3BCSettings(TD3Settings):
    normalize_observations: bool = True
    value_weight: float = setting(2.5, "weight of the value against cloning; 0 clones", at_least=0)

    def search_space(self) -> dict[str, Any]:
        return super().search_space() | {"value_weight": Range(0.5, 100.0, is_log=True)}


class TD3BC(TD3):
    settings_class = TD3BCSettings
    settings: TD3BCSettings
    needs_data, can_imitate = True, False

    def compute_actor_loss(self, batch: ReplayBatch) -> dict[str, Tensor]:
        actions = self.actor.act(batch.observations)
        values = self.critic.first(batch.observations, actions)
        weight = self.settings.value_weight / values.detach().abs().mean().clamp(min=1e-30)
        cloning_loss = (actions - batch.actions).square().mean()
        return {"actor_loss": cloning_loss - weight * values.mean(), "cloning_loss": cloning_loss}
