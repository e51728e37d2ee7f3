"""What a run's working defaults follow from. A settings class's own defaults are the paper's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rl_runner.spaces import ActionLayout, ObservationLayout

Values = Mapping[str, Any]
"""By a setting's name."""

_SHORTEST_HORIZON = 33
_MOST_OF_A_SMALL_TASK = 10  # numbers in an observation and an action


class Task(NamedTuple):
    """Nothing in it has a unit of the env's."""

    observations: ObservationLayout
    actions: ActionLayout
    episode_length: int | None
    """The time limit, if one is known."""
    total_timesteps: int
    num_envs: int
    needs_single_steps: bool = False
    """The method's own code may take a transition for one step."""
    has_data: bool = False
    """Recorded steps come first. If they are all, `total_timesteps` is 0."""

    @property
    def has_images(self) -> bool:
        """Convolutions are too costly to tune for, so they keep the paper's sizes and rates."""
        return bool(self.observations.images)

    @property
    def is_small(self) -> bool:
        inputs = sum(leaf.vector_size for leaf in self.observations.leaves)
        return inputs + self.actions.size <= _MOST_OF_A_SMALL_TASK

    def steps_of_each_env(self, together: int, least: int) -> int:
        """A power of two, so that minibatches hold whole sequences."""
        return max(1 << (max(together // self.num_envs, 1).bit_length() - 1), least)

    def learning_starts(self, most: int) -> int:
        """Beside data, replay needs only enough steps to fill its share of a batch."""
        return min(self.total_timesteps // 10, 100 if self.has_data else most)

    def n_step(self, wanted: int, chosen: Values) -> int:
        """Hindsight relabels single steps, and replay must hold that many of each env."""
        held = chosen.get("buffer_capacity", wanted * self.num_envs) // self.num_envs
        return 1 if chosen.get("her") or self.needs_single_steps else max(min(wanted, held), 1)

    def gamma(self, longest_horizon: int = 100) -> float:
        """The discount that looks half an episode ahead. A shorter sight learns sooner."""
        horizon = 100 if self.episode_length is None else self.episode_length / 2
        return round(1 - 1 / min(max(horizon, _SHORTEST_HORIZON), longest_horizon), 3)
