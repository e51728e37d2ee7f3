"""What the networks remember of each env's episode, while a rollout is collected."""

from typing import Any

import numpy as np
import torch


class Carry:
    """Its columns are the networks' `carry`, and `serials` that rise by 1 only within an episode.

    Without memory there are none.
    """

    def __init__(self, num_envs: int, size: int) -> None:
        serials = np.arange(num_envs, dtype=np.int64) << 40
        both = {"carry": np.zeros((num_envs, size), np.float32), "serials": serials}
        self.columns: dict[str, np.ndarray] = both if size else {}

    def advance(self, carry: np.ndarray | None) -> None:
        if carry is not None:
            self.columns = {"carry": carry, "serials": self.columns["serials"] + 1}

    def forget(self, envs: np.ndarray) -> None:
        """The masked envs start new episodes."""
        if self.columns:
            carry = np.where(envs[:, None], 0, self.columns["carry"])
            self.columns = {"carry": carry, "serials": self.columns["serials"] + envs}

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.tensor(column) for name, column in self.columns.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.columns = {name: column.numpy().copy() for name, column in state.items()}
