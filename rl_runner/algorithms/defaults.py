"""What a run's working defaults follow from. A settings class's own defaults are the paper's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rl_runner.spaces import ActionLayout, ObservationLayout

Values = Mapping[str, Any]
"""By a setting's name."""

_SHORTEST_HORIZON = 33


class Task(NamedTuple):
    """Nothing in it has a unit of the env's."""

    observations: ObservationLayout
    actions: ActionLayout
    episode_length: int | None
    """The time limit, if one is known."""
    total_timesteps: int
    num_envs: int

    def gamma(self, longest_horizon: int = 100) -> float:
        """The discount that looks half an episode ahead. A shorter sight learns sooner."""
        horizon = 100 if self.episode_length is None else self.episode_length / 2
        return round(1 - 1 / min(max(horizon, _SHORTEST_HORIZON), longest_horizon), 3)
