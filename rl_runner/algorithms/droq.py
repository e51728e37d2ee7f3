"""DroQ: Hiraoka et al. (2022), "Dropout Q-Functions for Doubly Efficient RL"."""

from dataclasses import dataclass
from typing import Any, Literal

from rl_runner.algorithms.defaults import Task, Values
from rl_runner.algorithms.sac import SAC, SACSettings
from rl_runner.config.search_space import Range, SearchSpace


@dataclass(frozen=True, kw_only=True)
class DroQSettings(SACSettings):
    alpha: float | Literal["auto"] = "auto"
    critic_dropout: float = 0.01
    layer_norm: bool = True
    gradient_steps: int = 20
    policy_delay: int = 20

    @classmethod
    def defaults_for(cls, task: Task, chosen: Values) -> dict[str, Any]:
        """It is chosen for its many updates, and the targets move at each."""
        kept = {"train_frequency": cls.train_frequency, "tau": cls.tau}
        return super().defaults_for(task, chosen) | kept

    def search_space(self) -> SearchSpace:
        return super().search_space() | {"critic_dropout": Range(0.001, 0.1, is_log=True)}


class DroQ(SAC[DroQSettings]):
    """SAC with many critic updates for each env step, which dropout and layer norm keep stable."""

    settings_class = DroQSettings
