"""An action space in the algorithms' units: indices from 0, or flat vectors in [-1, 1]."""

from typing import Literal

import numpy as np
from gymnasium import spaces

from rl_runner.errors import InputError

ActionKind = Literal["discrete", "multi_discrete", "bounded", "unbounded"]


class ActionLayout:
    """`low` and `high` are the env's bounds, flat; `counts` the choices of each discrete part."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.kind: ActionKind
        if isinstance(space, spaces.Box):
            self.low, self.high = space.low.ravel(), space.high.ravel()
            widest = np.maximum(abs(self.low.astype(float)), abs(self.high.astype(float)))
            self.bounded = widest < _smallest_non_bound(self.low.dtype)
            self.kind = "bounded" if self.bounded.all() else "unbounded"
            self.counts: tuple[int, ...] = ()
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            self.low, counts = discrete_ranges(space)
            self.high = self.low + counts - 1
            self.kind = "discrete" if isinstance(space, spaces.Discrete) else "multi_discrete"
            self.counts = tuple(counts.tolist())
        else:
            raise InputError(
                f"No algorithm fits the action space {space}. Wrap the env so that its actions "
                "are a Box, Discrete, MultiDiscrete or MultiBinary."
            )
        self.size = len(self.low)
        if self.size == 0:
            raise InputError(f"The action space {space} is empty.")
        self.shape = () if self.kind == "discrete" else (self.size,)
        self.dtype = np.dtype(np.int64 if self.counts else np.float32)

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Uniformly random actions."""
        actions: np.ndarray
        if self.counts:
            actions = generator.integers(self.counts, size=(count, self.size))
        else:
            actions = generator.uniform(-1, 1, (count, self.size))
        return actions.astype(self.dtype).reshape(count, *self.shape)


def _smallest_non_bound(dtype: np.dtype) -> float:
    """Envs write "no bound" as float32's largest number too, and Box as an integer's largest."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" and dtype.itemsize >= 4 else 1e30


def discrete_ranges(
    space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary,
) -> tuple[np.ndarray, np.ndarray]:
    """The first value of each part, and how many values it has."""
    if isinstance(space, spaces.MultiBinary):
        size = int(np.prod(space.shape))
        return np.zeros(size, np.int64), np.full(size, 2, np.int64)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(space.start).astype(np.int64), np.ravel(counts).astype(np.int64)
