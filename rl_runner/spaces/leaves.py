"""One array of an observation: how it is stored, and whether a value fits it."""

import math
import reprlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_runner.errors import RunError
from rl_runner.spaces.actions import discrete_ranges
from rl_runner.spaces.host_arrays import as_arrays

_SMALLEST_IMAGE_SIDE = 16


class UnfitObservationError(RunError):
    """Its text goes on from "the env gave". `index` is that of the env, among those stacked."""

    def __init__(self, index: int, name: str, value: Any, space: Any, why: str) -> None:
        shown = (
            np.array2string(value, threshold=8, edgeitems=2)
            if isinstance(value, np.ndarray)
            else reprlib.repr(value)
        )
        super().__init__(
            f"{' '.join(shown.split())} as its {name}, which does not fit {space}. {why}. "
            + (
                "Mend the env's mask"
                if name == "action_mask"
                else "Mend the env's observation, or its observation_space"
            )
        )
        self.index = index


@dataclass(frozen=True, eq=False)
class Leaf:
    """A Box, Discrete, MultiDiscrete or MultiBinary, and the keys that lead to it."""

    path: tuple[str | int, ...]
    space: Any
    label: str = ""

    @property
    def name(self) -> str:
        return self.label or ".".join(["observation", *map(str, self.path)])

    @cached_property
    def dtype(self) -> np.dtype:
        """As stored: bytes stay bytes, categories are indices, and all else is float32."""
        if self.is_categorical:
            return np.dtype(np.int64)
        return np.dtype(np.uint8 if self.space.dtype == np.uint8 else np.float32)

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    @property
    def has_units(self) -> bool:
        """Pixels, bytes, flags and categories have none."""
        is_box = isinstance(self.space, spaces.Box)
        return is_box and self.space.dtype not in (np.uint8, bool) and self.image_axes is None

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

    def stack(self, values: Any) -> np.ndarray:
        """A new array with a row for each value. Nothing is broadcast, and nothing cut off."""
        if (rows := self.fitted(values)) is not None:
            return rows
        if (rows := self.fitted(values := as_arrays(values))) is not None:
            return rows
        index = next((n for n, value in enumerate(values) if self.fitted([value]) is None), 0)
        why = "It must hold numbers"
        with suppress(TypeError, ValueError):
            shape = np.asarray(values[index], float).shape
            why = "It must hold whole numbers within those bounds"
            why = why if shape == self.space.shape else f"It has the shape {shape}"
        raise UnfitObservationError(index, self.name, values[index], self.space, why)

    def fitted(self, values: Any) -> np.ndarray | None:
        try:
            if self._is_float:
                rows = np.array(values, self.dtype)
            elif (rows := np.array(values)).dtype != self.dtype:
                with np.errstate(invalid="ignore"):
                    given, rows = rows, rows.astype(self.dtype)
                if not (given == rows).all():
                    return None
        except (TypeError, ValueError, RuntimeError):  # the last is of a tensor with gradients
            return None
        if rows.shape[1:] != self.space.shape:
            return None
        return None if self._categories and not self._is_within(rows) else rows

    def _is_within(self, rows: np.ndarray) -> bool:
        if rows.ndim == 1:  # Python is quicker than NumPy for a few numbers
            values = rows.tolist()
            return self._categories[0] <= min(values) and max(values) < self._categories[1]
        return bool(((rows >= self._categories[0]) & (rows < self._categories[1])).all())

    @cached_property
    def _is_float(self) -> bool:
        return self.dtype == np.float32

    @cached_property
    def _categories(self) -> tuple[Any, ...]:
        """The first, and the one after the last."""
        space = self.space
        if isinstance(space, spaces.Discrete):
            return int(space.start), int(space.start + space.n)
        return (space.start, space.start + space.nvec) if self.is_categorical else ()
