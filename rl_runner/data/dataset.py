"""Recorded steps, as a reader gives them to a run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rl_runner.data.store import Store
from rl_runner.spaces import ActionLayout, ObservationLayout

_ONE_IN = 10


@dataclass(frozen=True)
class Dataset:
    """Episode after episode. Each has a row for each step, and one more for its last observation.

    So the next observation of row i is in row i + 1, and none is held twice. That last row is not
    `valid`, and its other columns are zeros. The step before it is `terminated` or `truncated`.
    """

    observation_layout: ObservationLayout
    action_layout: ActionLayout
    observations: np.ndarray
    """Rows of the layout, in the user's units."""
    actions: np.ndarray
    """In the algorithms' units: indices from 0, or vectors in [-1, 1]."""
    rewards: np.ndarray
    """As float32, in the user's units. Zeros without `has_rewards`."""
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    has_rewards: bool = True
    digest: str = ""
    """Of the steps, and not of how they were saved."""
    account: tuple[str, ...] = ()
    """What was found and what was left out, in sentences for the start of a run."""
    observation_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    """These two are the columns of a CSV file, in the order of the flat vectors."""

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(each.nbytes for each in vars(self).values() if isinstance(each, np.ndarray))

    def store(self) -> Store:
        """Of views. It is full, and is never added to or saved."""
        store = Store(len(self.valid) - 1, 1)
        own = ("observations", "actions", "rewards", "terminated", "truncated", "valid")
        store.columns = {name: getattr(self, name)[:-1] for name in own}
        store.columns["next_observations"], store.added = self.observations[1:], store.capacity
        return store

    def split(self) -> tuple["Dataset", "Dataset"]:
        """Most of it, and a tenth: every tenth episode, or of fewer the last steps."""
        ends = np.flatnonzero(~self.valid)
        if len(ends) >= _ONE_IN:
            is_held = np.repeat(
                np.arange(1, len(ends) + 1) % _ONE_IN == 0, np.diff(ends, prepend=-1)
            )
            kept = replace(self, valid=self.valid & ~is_held)
            return kept, replace(self, valid=self.valid & is_held)
        steps = np.flatnonzero(self.valid)
        first = steps[-max(len(steps) // _ONE_IN, 1)]
        is_held, truncated = np.arange(len(self.valid)) >= first, self.truncated.copy()
        truncated[first - 1] |= self.valid[first - 1]  # or n-step returns would read on
        kept = replace(self, valid=self.valid & ~is_held, truncated=truncated)
        return kept, replace(self, valid=self.valid & is_held)

    def side_by_side(self, length: int) -> Iterator[np.ndarray]:
        """Its valid rows step by step, as if many envs had each played a stretch of that length."""
        rows = np.flatnonzero(self.valid)
        length = min(length, len(rows))
        starts = np.linspace(0, len(rows) - length, -(-len(rows) // length)).astype(np.intp)
        for step in range(length):
            yield rows[starts + step]
