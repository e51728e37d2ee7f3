"""What the networks remember of each env's episode, while a rollout is collected."""

from typing import Any

import numpy as np
import torch


class Carry:
    """`leaves` go beside the observations, and without memory there are none.

    They are the networks' state, and a serial number that rises by 1 only within an episode.
    """

    def __init__(self, num_envs: int, size: int) -> None:
        serials = np.arange(num_envs, dtype=np.int64) << 40
        self.leaves: tuple[np.ndarray, ...] = (
            (np.zeros((num_envs, size), np.float32), serials) if size else ()
        )

    def advance(self, state: np.ndarray | None) -> None:
        if state is not None:
            self.leaves = state, self.leaves[1] + 1

    def forget(self, envs: np.ndarray) -> None:
        """The masked envs start new episodes."""
        if self.leaves:
            self.leaves = np.where(envs[:, None], 0, self.leaves[0]), self.leaves[1] + envs

    def state_dict(self) -> dict[str, Any]:
        return {str(index): torch.tensor(leaf) for index, leaf in enumerate(self.leaves)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.leaves = tuple(leaf.numpy().copy() for leaf in state.values())
