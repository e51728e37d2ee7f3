"""An observation space as a flat list of leaves, and its observations as rows of one array."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_runner.errors import InputError, did_you_mean
from rl_runner.spaces.actions import joined
from rl_runner.spaces.host_arrays import as_arrays
from rl_runner.spaces.leaves import Leaf, UnfitObservationError
from rl_runner.spaces.serialization import without_generators

OWN_KEY, AGENT_KEY, STATE_KEY = "observation", "agent", "state"
"""Of what one of several agents sees, where its seat or the env's state is added."""


class ObservationLayout:
    """With several leaves a row is a NumPy record, so buffers index any space in one way."""

    is_masked = False

    def __init__(self, space: spaces.Space, leaves: Sequence[Leaf] = ()) -> None:
        self.space = space = without_generators(space)
        self.leaves = list(leaves or _find_leaves(space, ()))
        if not self.leaves:
            raise InputError(f"The observation space {space} is empty.")
        self.images = [leaf for leaf in self.leaves if leaf.image_axes]
        self.vector_size = sum(leaf.vector_size for leaf in self.leaves if not leaf.image_axes)
        self.is_nested = bool(self.leaves[0].path)
        self.shape: tuple[int, ...] = ()
        if len(self.leaves) == 1:
            self.shape, self.dtype = self.leaves[0].space.shape, self.leaves[0].dtype
        else:
            self.dtype = np.dtype([("", leaf.dtype, leaf.space.shape) for leaf in self.leaves])
        fields = zip(self.dtype.names or [""], self.leaves, strict=True)
        self._float_leaves = [(field, leaf) for field, leaf in fields if leaf.dtype == np.float32]

    @property
    def plain(self) -> "ObservationLayout":
        """Of what networks take in."""
        return self

    def empty(self, *count: int) -> np.ndarray:
        return np.zeros((*count, *self.shape), self.dtype)

    def lowest(self, count: int) -> np.ndarray:
        """Rows that a network can take: zeros, and of categories the first."""
        rows = self.empty(count)
        for name, leaf in zip(self.dtype.names or [""], self.leaves, strict=True):
            if leaf.is_categorical:
                (rows[name] if name else rows)[...] = leaf.space.start
        return rows

    def split(self, observation: Any) -> list[Any]:
        return [reduce(getitem, leaf.path, observation) for leaf in self.leaves]

    def join(self, parts: Sequence[Any]) -> Any:
        """The opposite of `split`: a value for each leaf, in the space's dicts and tuples."""
        return joined(self.space, iter(parts))

    def stack(self, observations: Sequence[Any]) -> np.ndarray:
        """The observations of several envs as a new array of rows, or an UnfitObservationError."""
        if not self.is_nested:
            return self.leaves[0].stack(observations)
        parts = []
        for index, observation in enumerate(observations):
            try:
                parts.append(self.split(observation))
            except (KeyError, IndexError, TypeError):
                raise UnfitObservationError(
                    index, "observation", observation, self.space, "It lacks a part"
                ) from None
        return self.rows_of(list(map(Leaf.stack, self.leaves, zip(*parts, strict=True))))

    def from_batch(self, batch: Any, count: int) -> np.ndarray:
        """As `stack`, for observations that come with a first axis on each leaf."""
        try:
            parts = self.split(batch) if self.is_nested else [batch]
            parts = [part if type(part) is np.ndarray else _array_of(part) for part in parts]
            is_whole = all(part.shape[:1] == (count,) for part in parts)
        except (KeyError, IndexError, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            why = f"It must have every part, each with a row for each of the {count} envs"
            raise UnfitObservationError(0, "observation", batch, self.space, why)
        return self.rows_of(list(map(Leaf.stack, self.leaves, parts)))

    def rows_of(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """From a batch for each leaf."""
        if len(parts) == 1:
            return parts[0]
        rows = self.empty(len(parts[0]))
        for name, part in zip(self.dtype.names or (), parts, strict=True):
            rows[name] = part
        return rows

    def find_non_finite(self, rows: np.ndarray) -> tuple[int, str] | None:
        """The first row with a NaN or an infinity, and text such as `nan in observation[2]`."""
        for field, leaf in self._float_leaves:
            values = rows[field] if field else rows
            if not math.isfinite(np.vdot(values, values)) and not np.isfinite(values).all():
                row, *place = np.argwhere(~np.isfinite(values))[0].tolist()
                return row, f"{values[(row, *place)]} in {leaf.name}{place or ''}"
        return None

    def find_dead_end(self, rows: np.ndarray) -> int | None:
        """The first row in which no action can be taken."""
        return None

    def masks_in(self, rows: np.ndarray) -> np.ndarray | None:
        return None

    def field_of(self, name: str) -> str | None:
        """The records' field for the leaf of this name."""
        fields = zip(self.dtype.names or (), self.leaves, strict=False)
        return next((field for field, leaf in fields if leaf.name == name), None)

    def to_batch(self, observation: Any) -> tuple[np.ndarray, bool]:
        """One observation, or a batch with a first axis on each leaf; and whether it was one."""
        try:
            parts = [_array_of(part) for part in self.split(observation)]
        except (KeyError, IndexError, TypeError):
            raise InputError(f"The observation does not have the parts of {self.space}.") from None
        single = parts[0].ndim <= len(self.leaves[0].space.shape)
        count = () if single else (len(parts[0]),)
        batches = []
        for leaf, part in zip(self.leaves, parts, strict=True):
            if part.shape != (*count, *leaf.space.shape):
                raise InputError(
                    f"{leaf.name} has the shape {part.shape}, but the agent takes "
                    f"{leaf.space.shape}, or a batch of that in every part."
                )
            batch = part[None] if single else part
            if leaf.is_categorical and len(batch) and leaf.fitted(batch) is None:
                raise InputError(f"{leaf.name} holds a value that is not in {leaf.space}.")
            batches.append(batch.astype(leaf.dtype, order="C"))
        return self.rows_of(batches), single


def _array_of(part: Any) -> np.ndarray:
    return np.asarray(as_arrays(part))


def _find_leaves(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from _find_leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _find_leaves(part, (*path, index))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        if math.prod(space.shape or ()):
            yield Leaf(path, space)
    else:
        raise InputError(
            f"No algorithm fits {Leaf(path, space).name}, which is {space}. Wrap the env so that "
            "it gives Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them. "
            "gymnasium.wrappers:FilterObservation leaves a part out."
        )


def without_keys(layout: ObservationLayout, keys: Sequence[str]) -> ObservationLayout:
    """What is left for the actor, where those `keys` are only for critics."""
    if not keys:
        return layout
    if not isinstance(space := layout.space, spaces.Dict):
        raise InputError(f"algo.critic_only needs a Dict observation, and this is {space}.")
    for key in keys:
        if key not in space.spaces:
            advice = did_you_mean(key, list(space.spaces))
            raise InputError(f"algo.critic_only: the observation has no key {key}. {advice}")
    if images := [leaf.name for leaf in layout.images if leaf.path[0] in keys]:
        raise InputError(f"algo.critic_only takes no image, and {images[0]} is one.")
    if not (rest := [(key, part) for key, part in space.spaces.items() if key not in keys]):
        raise InputError("algo.critic_only names every key, which leaves the actor nothing to see.")
    return ObservationLayout(spaces.Dict(rest))
