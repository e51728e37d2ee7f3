"""An observation space as a flat list of leaves, and its observations as rows of one array."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_runner.errors import InputError, RunError
from rl_runner.spaces.actions import discrete_ranges

_SMALLEST_IMAGE_SIDE = 16


@dataclass(frozen=True, eq=False)
class Leaf:
    """A Box, Discrete, MultiDiscrete or MultiBinary, and the keys that lead to it."""

    path: tuple[str | int, ...]
    space: Any

    @property
    def name(self) -> str:
        return ".".join(["observation", *map(str, self.path)])

    @cached_property
    def dtype(self) -> np.dtype:
        """As stored: bytes stay bytes, categories are indices, and all else is float32."""
        if self.is_categorical:
            return np.dtype(np.int64)
        return np.dtype(np.uint8 if self.space.dtype == np.uint8 else np.float32)

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    @cached_property
    def scale(self) -> float:
        """The factor that brings pixels and other bytes to [0, 1]."""
        holds_bytes = self.dtype == np.uint8 or self.image_axes is not None
        is_box = isinstance(self.space, spaces.Box)
        return 1 / 255 if holds_bytes and is_box and self.space.high.max() == 255 else 1.0

    @cached_property
    def image_axes(self) -> tuple[int, ...] | None:
        """The order of axes that puts height and width last, or None if this is no image."""
        if not isinstance(self.space, spaces.Box):
            return None
        shape, low, high = self.space.shape, self.space.low, self.space.high
        axes: tuple[int, ...]
        if len(shape) == 2:
            axes = (0, 1)
        elif len(shape) == 3:
            axes = (2, 0, 1) if shape[2] < shape[0] else (0, 1, 2)
        elif len(shape) == 4:  # a stack of colour frames
            axes = (0, 3, 1, 2) if shape[3] < shape[1] else (0, 1, 2, 3)
        else:
            return None
        if min(shape[axis] for axis in axes[-2:]) < _SMALLEST_IMAGE_SIDE:
            return None
        float_pixels = len(shape) > 2 and low.min() == 0 and high.max() in (1, 255)
        return axes if self.dtype == np.uint8 or float_pixels else None

    @cached_property
    def grid_axes(self) -> tuple[int, ...] | None:
        """The same for anything that can be convolved, however small."""
        shape = self.space.shape
        if self.image_axes or self.is_categorical or not 2 <= len(shape) <= 4:
            return self.image_axes
        axes = tuple(range(len(shape)))
        if len(shape) > 2:  # the two sides are equal, or else longer than the channels are many
            first, middle, last = shape[-3:]
            if first == middle or (middle != last and last < first):
                axes = (*axes[:-3], axes[-1], *axes[-3:-1])
        return axes if min(shape[axis] for axis in axes[-2:]) > 1 else None

    @property
    def vector_size(self) -> int:
        if self.is_categorical:
            return int(discrete_ranges(self.space)[1].sum())
        return math.prod(self.space.shape)

    def has_categories(self, values: np.ndarray) -> bool:
        starts, counts = discrete_ranges(self.space)
        indices = values.reshape(-1, len(starts)) - starts
        return bool(((indices >= 0) & (indices < counts) & (indices % 1 == 0)).all())


class ObservationLayout:
    """With several leaves a row is a NumPy record, so buffers index any space in one way."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.leaves = list(_find_leaves(space, ()))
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
        return _joined(self.space, iter(parts))

    def to_row(self, observation: Any) -> Any:
        """The env's observation, as a value to assign to a row of `empty`."""
        if not self.is_nested:
            return observation
        parts = self.split(observation)
        return tuple(parts) if len(parts) > 1 else parts[0]

    def stack(self, observations: Sequence[Any]) -> np.ndarray:
        """The observations of several envs as a new array of rows."""
        rows = [self.to_row(item) for item in observations] if self.is_nested else observations
        try:
            array = np.array(rows, self.dtype)
            if array.shape[1:] == self.shape:
                return array
        except (TypeError, ValueError):
            pass
        shapes = [np.shape(part) for part in self.split(observations[0])]
        raise RunError(
            f"an env gave an observation that does not fit {self.space}: shapes {shapes}"
        )

    def is_stored_as(self, row: bytes, observation: Any) -> bool:
        return self.stack([observation]).tobytes() == row

    def find_non_finite(self, rows: np.ndarray) -> tuple[int, str] | None:
        """The first row with a NaN or an infinity, and text such as `nan in observation[2]`."""
        for field, leaf in self._float_leaves:
            values = rows[field] if field else rows
            if not math.isfinite(np.vdot(values, values)) and not np.isfinite(values).all():
                row, *place = np.argwhere(~np.isfinite(values))[0].tolist()
                return row, f"{values[(row, *place)]} in {leaf.name}{place or ''}"
        return None

    def to_batch(self, observation: Any) -> tuple[np.ndarray, bool]:
        """One observation, or a batch with a first axis on each leaf; and whether it was one."""
        try:
            parts = [np.asarray(part) for part in self.split(observation)]
        except (KeyError, IndexError, TypeError):
            raise InputError(f"The observation does not have the parts of {self.space}.") from None
        single = parts[0].ndim <= len(self.leaves[0].space.shape)
        count = () if single else (len(parts[0]),)
        batch = self.empty(*(count or (1,)))
        for index, (leaf, part) in enumerate(zip(self.leaves, parts, strict=True)):
            if part.shape != (*count, *leaf.space.shape):
                raise InputError(
                    f"{leaf.name} has the shape {part.shape}, but the agent takes "
                    f"{leaf.space.shape}, or a batch of that."
                )
            if leaf.is_categorical and not leaf.has_categories(part):
                raise InputError(f"{leaf.name} holds a value that is not in {leaf.space}.")
            (batch[f"f{index}"] if self.dtype.names else batch)[...] = part
        return batch, single


def _joined(space: spaces.Space, parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _joined(part, parts) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_joined(part, parts) for part in space.spaces)
    return next(parts) if math.prod(space.shape or ()) else None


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
            "it gives Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
        )
