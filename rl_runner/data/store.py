"""Steps as named columns, and the ring that keeps them under rollouts and replay alike."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from rl_runner.core.tensors import (
    Observations,
    array_state,
    from_leaves,
    leaves_of,
    load_array_state,
)
from rl_runner.models.reward_scale import RewardScale

Block = dict[str, np.ndarray]
"""Columns with a row for each env at each of some steps: all envs' first step, then the second.

Every block has `actions`, `rewards`, `terminated` and `truncated`. Where envs may spend a step on a
reset it also has `valid`, which is false for such a step. `extras` has the numbers that an
algorithm reads from `info`, if any. Its source may add other columns.
"""


def joined(blocks: Sequence[Block]) -> Block:
    names = list(blocks[0])
    parts = zip(*map(itemgetter(*names), blocks), strict=True)
    return dict(zip(names, map(np.concatenate, parts), strict=True))


def steps_of(block: Block, num_envs: int) -> Iterator[Block]:
    for start in range(0, len(block["rewards"]), num_envs):
        yield {name: column[start : start + num_envs] for name, column in block.items()}


def leaves_as_columns(observations: Observations) -> dict[str, Any]:
    return {f"leaf {number}": leaf for number, leaf in enumerate(leaves_of(observations))}


def observations_in(columns: dict[str, Any]) -> Observations:
    return from_leaves([column for name, column in columns.items() if name.startswith("leaf ")])


class Store:
    """Slot i holds a step of env i % num_envs. `capacity` is rounded up to whole steps."""

    def __init__(self, capacity: int, num_envs: int, **kinds: np.ndarray) -> None:
        """A column takes its kind from its first rows. A checkpoint cannot tell that of records."""
        self.capacity, self.num_envs = -(-capacity // num_envs) * num_envs, num_envs
        self.added = 0
        self.columns = {name: self._column_like(rows) for name, rows in kinds.items()}

    def __len__(self) -> int:
        return self.added if self.added < self.capacity else self.capacity

    @property
    def room(self) -> int:
        """The most steps that the next block may have: those up to the ring's end."""
        return (self.capacity - self.added % self.capacity) // self.num_envs

    @property
    def newest(self) -> slice:
        start = (self.added - self.num_envs) % self.capacity
        return slice(start, start + self.num_envs)

    def add(self, block: Block) -> slice:
        start, count, columns = self.added % self.capacity, len(block["rewards"]), self.columns
        slots, self.added = slice(start, start + count), self.added + count
        if not columns and count == self.capacity > self.num_envs:  # joined, so nobody else's
            self.columns = dict(block)
            return slots
        for name, rows in block.items():
            if name not in columns:
                columns[name] = self._column_like(rows)
                if name == "valid":  # as the steps are that came without it
                    columns[name][:] = True
            columns[name][slots] = rows
        return slots

    def truncate(self, envs: np.ndarray, ending: Block) -> None:
        """End the masked envs' episodes as a time limit would, with the `ending` columns."""
        if self.added:
            envs = envs & ~self.columns["truncated"][self.newest]
            for name, rows in (ending | {"truncated": envs}).items():
                self.columns[name][self.newest][envs] = rows[envs]

    def ended(self, slots: np.ndarray | slice) -> np.ndarray:
        return self.columns["terminated"][slots] | self.columns["truncated"][slots]

    def observations(self, slots: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those before the steps in `slots`, and those after the steps in `last`."""
        columns = self.columns
        return columns["observations"].take(slots, 0), columns["next_observations"].take(last, 0)

    def drain(self) -> Block:
        """Gives its columns away, and is empty."""
        columns, self.columns, self.added = self.columns, {}, 0
        return columns

    def state_dict(self) -> dict[str, Any]:
        """Views of the filled rows: saving copies nothing."""
        filled = {name: array_state(rows[: len(self)]) for name, rows in self.columns.items()}
        return {"added": self.added, "columns": filled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        for name, saved in state["columns"].items():
            if name not in self.columns:
                self.columns[name] = self._column_like(saved.numpy())
            load_array_state(self.columns[name], saved)

    def _column_like(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros((self.capacity, *rows.shape[1:]), rows.dtype)


class Picker:
    """Makes batches of what a store holds."""

    def notice(self, block: Block, slots: slice) -> None:
        """The store has just put these steps into those slots."""

    def truncate(self, envs: np.ndarray) -> None:
        """The store has just ended the masked envs' episodes."""

    def pick(self, progress: float) -> Any:
        """A batch of arrays. `progress` is the share of the run that is done."""
        raise NotImplementedError

    def reprioritize(self, priorities: np.ndarray) -> None:
        """Take the priorities that an update gave the latest batch."""

    def inherit(self, state: dict[str, Any]) -> None:
        """Take over what the picker of another run had learned."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """After the store's."""


class ScalingPicker(Picker):
    """The store keeps rewards as the env gave them. With a `scale`, batches have them scaled."""

    scale: RewardScale | None = None

    def inherit(self, state: dict[str, Any]) -> None:
        if self.scale is not None and state.get("scaler"):
            self.scale.inherit(state["scaler"])

    def state_dict(self) -> dict[str, Any]:
        return {"scaler": self.scale and self.scale.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.scale is not None:
            self.scale.load_state_dict(state["scaler"])
