"""Where replay keeps observations. Transition i is step i // num_envs of env i % num_envs."""

from typing import Any

import numpy as np

from rl_runner.data.transitions import Transitions
from rl_runner.spaces import ObservationLayout
from rl_runner.tensors import array_state, load_array_state


class PairStore:
    """Both observations of each transition: the quickest to sample, for small ones."""

    def __init__(self, layout: ObservationLayout, capacity: int) -> None:
        self.observations = layout.empty(capacity)
        self.next_observations = layout.empty(capacity)

    def add(self, slots: slice, transitions: Transitions) -> None:
        self.observations[slots] = transitions.observations
        self.next_observations[slots] = transitions.next_observations

    def take(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.observations.take(slots, 0), self.next_observations.take(slots, 0)

    def state_dict(self, size: int) -> dict[str, Any]:
        return {name: array_state(array[:size]) for name, array in vars(self).items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in vars(self).items():
            load_array_state(array, state[name])
