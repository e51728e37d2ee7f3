"""An action space in the algorithms' units: indices from 0, or flat vectors in [-1, 1]."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rl_runner.errors import InputError
from rl_runner.spaces.serialization import without_generators

ActionKind = Literal["discrete", "multi_discrete", "bounded", "unbounded", "mixed"]


class ActionLayout:
    """`low` and `high` are the env's bounds, flat; `counts` the choices of each discrete part.

    A Dict or Tuple is `mixed`: its `parts` lie side by side in one vector of floats. That holds in
    the env's units too, until `structured` takes the vector apart.
    """

    def __init__(self, space: spaces.Space, name: str = "action") -> None:
        self.space, self.name = without_generators(space), name
        self.kind: ActionKind
        self.parts: list[ActionLayout] = []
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
        elif isinstance(space, spaces.Dict | spaces.Tuple):
            self.kind, self.parts = "mixed", list(_parts_of(space, name))
            self.low = np.concatenate([[], *(part.low for part in self.parts)])
            self.high = np.concatenate([[], *(part.high for part in self.parts)])
            self.counts = tuple(count for part in self.parts for count in part.counts)
        else:
            raise InputError(
                f"No algorithm fits the action space {space}. Wrap the env so that its actions "
                "are a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
            )
        self.size = len(self.low)
        if self.size == 0:
            raise InputError(f"The action space {space} is empty.")
        self.shape = () if self.kind == "discrete" else (self.size,)
        self.dtype = np.dtype(np.int64 if self.counts and not self.parts else np.float32)
        self.env_shape = self.shape if self.parts else space.shape or ()
        self.env_dtype = np.dtype(np.float64 if self.parts else space.dtype)

    @property
    def outputs(self) -> int:
        """How many numbers a policy's network gives."""
        return sum(part.outputs for part in self.parts) or sum(self.counts) or self.size

    def random(
        self, generator: np.random.Generator, count: int, masks: np.ndarray | None = None
    ) -> np.ndarray:
        """Uniformly random actions, among those that `masks` allow."""
        actions: np.ndarray
        if self.parts:
            ends = np.cumsum([sum(part.counts) for part in self.parts])
            shares: Any = (
                [None] * len(ends) if masks is None else np.split(masks, ends[:-1], axis=1)
            )
            drawn = zip(self.parts, shares, strict=True)
            actions = np.column_stack([part.random(generator, count, own) for part, own in drawn])
        elif self.counts and masks is not None:
            scores = np.where(masks, generator.random(masks.shape), -1)
            each = np.split(scores, np.cumsum(self.counts[:-1], dtype=int), axis=1)
            actions = np.column_stack([part.argmax(axis=1) for part in each])
        elif self.counts:
            actions = generator.integers(self.counts, size=(count, self.size))
        else:
            actions = generator.uniform(-1, 1, (count, self.size))
        return actions.astype(self.dtype).reshape(count, *self.shape)

    def trial(self, count: int, masks: np.ndarray | None = None, seed: Any = 0) -> np.ndarray:
        """The env's actions for trial episodes: random ones, within its bounds and `masks`."""
        drawn = self.random(np.random.default_rng(seed), count, masks).reshape(count, -1)
        parts = self.parts or [self]
        is_discrete = [bool(part.counts) for part in parts for _ in range(part.size)]
        is_bounded = [part.kind == "bounded" for part in parts for _ in range(part.size)]
        low, high = np.where(is_bounded, self.low, -1.0), np.where(is_bounded, self.high, 1.0)
        actions = np.where(is_discrete, self.low + drawn, low + (drawn + 1) / 2 * (high - low))
        actions = np.clip(actions, self.low, self.high)
        return actions.astype(self.env_dtype).reshape(count, *self.env_shape)

    def split(self, actions: Any, cast: Callable[[Any, Any], Any] = np.ndarray.astype) -> list[Any]:
        """A batch of the env's actions for each part. `cast` gives an array or a tensor a dtype."""
        ends = accumulate([part.size for part in self.parts])
        return [
            cast(actions[:, end - part.size : end].reshape(-1, *part.env_shape), part.env_dtype)
            for part, end in zip(self.parts, ends, strict=True)
        ] or [actions]

    def structured(self, parts: Iterable[Any]) -> Any:
        """What `split` gave, or a row of each, in the space's dicts and tuples."""
        return joined(self.space, iter(parts))


def joined(space: spaces.Space, parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: joined(part, parts) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(joined(part, parts) for part in space.spaces)
    return next(parts) if math.prod(space.shape or ()) else None


def _parts_of(space: spaces.Dict | spaces.Tuple, name: str) -> Iterator[ActionLayout]:
    for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space):
        layout = ActionLayout(part, f"{name}.{key}")
        yield from layout.parts or [layout]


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
