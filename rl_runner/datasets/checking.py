"""A chunk's values, checked against their spaces and stored as a run keeps them."""

import numpy as np
from gymnasium import spaces

from rl_runner.datasets.actions import encoded
from rl_runner.datasets.source import Chunk, Source, first_in
from rl_runner.errors import InputError
from rl_runner.spaces import Leaf
from rl_runner.spaces.actions import discrete_ranges

_LARGEST = np.finfo(np.float32).max
_HARMLESS_ROUNDING = 0.01  # of a value's usual change from row to row
_MOST_NAMED = 5


class Checker:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._blurred, self._outside = dict[str, None](), dict[str, None]()

    def columns_of(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """Actions stay in the user's units while their space is unknown."""
        source, layout = self.source, self.source.observations
        each = zip(layout.leaves, chunk.observations, strict=True)
        observations = layout.rows_of([self._observed(chunk, *pair) for pair in each])
        rewards = np.where(chunk.acts, chunk.rewards, 0)
        actions = np.where(chunk.acts[:, None], chunk.actions, 0)
        if fault := first_in(_is_unfit(rewards)):
            raise _unfit(chunk, fault[0], source.reward_name, rewards[fault[0]])
        if fault := first_in(_is_unfit(actions)):
            raise _unfit(chunk, fault[0], source.action_name(fault[1]), actions[fault])
        if source.actions is None:
            self._blurred |= dict.fromkeys(map(source.action_name, _blurred(actions[chunk.acts])))
            actions = _as_float32(actions)
        else:
            actions = encoded(source, source.actions, actions, chunk.acts, chunk.place)
            if (masks := layout.masks_in(observations)) is not None:
                self._require_allowed(chunk, actions, masks)
        columns = {
            "observations": observations,
            "actions": actions,
            "rewards": _as_float32(rewards),
            "terminated": chunk.terminated,
            "truncated": chunk.truncated,
            "acts": chunk.acts,
        }
        return columns if chunk.episodes is None else columns | {"episodes": chunk.episodes}

    def notes(self) -> list[str]:
        notes = []
        if self._outside:
            notes.append(f"Observations leave their space's bounds in {_some(self._outside)}.")
        if self._blurred:
            notes.append(
                f"Float32 keeps about 7 digits, which blurs the changes in {_some(self._blurred)}. "
                "Subtract an offset, or leave out what is only a timestamp."
            )
        return notes

    def _observed(self, chunk: Chunk, leaf: Leaf, values: np.ndarray) -> np.ndarray:
        flat, space = values.reshape(len(values), -1), leaf.space

        def name(index: int) -> str:
            return self.source.observation_name(leaf, index)

        if flat.dtype.kind == "f" and (fault := first_in(_is_unfit(flat))):
            raise _unfit(chunk, fault[0], name(fault[1]), flat[fault])
        if flat.dtype != leaf.dtype or leaf.is_categorical:
            low, high = _whole_range(leaf)
            if low is not None and (
                fault := first_in((flat < low) | (flat > high) | (flat % 1 != 0))
            ):
                raise InputError(
                    f"{chunk.place(fault[0])}: {name(fault[1])} is {flat[fault]:.10g}, which is "
                    f"not among the whole numbers of {leaf.name}, {space}."
                )
        if leaf.dtype == np.float32:
            self._blurred |= dict.fromkeys(map(name, _blurred(flat)))
        stored = _as_float32(flat) if leaf.dtype == np.float32 else flat.astype(leaf.dtype)
        if isinstance(space, spaces.Box) and len(self._outside) <= _MOST_NAMED:
            with np.errstate(over="ignore"):
                low, high = (side.ravel().astype(leaf.dtype) for side in (space.low, space.high))
            outside = np.flatnonzero(((stored < low) | (stored > high)).any(axis=0))
            self._outside |= dict.fromkeys(map(name, outside[: _MOST_NAMED + 1]))
        return stored.reshape(len(values), *space.shape)

    def _require_allowed(self, chunk: Chunk, actions: np.ndarray, masks: np.ndarray) -> None:
        layout = self.source.actions
        assert layout is not None
        is_choice = [bool(part.counts) for part in layout.parts or [layout] for _ in part.low]
        columns = np.flatnonzero(is_choice)
        indices = actions.reshape(len(actions), -1)[:, columns].astype(int)
        allowed = np.take_along_axis(masks, indices + np.cumsum([0, *layout.counts[:-1]]), axis=1)
        if fault := first_in(~allowed & chunk.acts[:, None]):
            row, column = fault[0], columns[fault[1]]
            raise InputError(
                f"{chunk.place(row)}: {self.source.action_name(column)} is "
                f"{chunk.actions[row, column]:.10g}, which the row's action mask forbids."
            )


def _whole_range(leaf: Leaf) -> tuple[np.ndarray | int | None, np.ndarray | int]:
    """The values that can be stored, for a leaf that takes only whole numbers."""
    if not isinstance(leaf.space, spaces.Box):
        first, counts = discrete_ranges(leaf.space)
        return first, first + counts - 1
    return (None, 0) if leaf.dtype == np.float32 else (0, 1 if leaf.dtype == bool else 255)


def _is_unfit(values: np.ndarray) -> np.ndarray:
    return ~(np.abs(values) <= _LARGEST)


def _unfit(chunk: Chunk, row: int, name: str, value: float) -> InputError:
    why = "too large for float32" if np.isfinite(value) else "not a finite number"
    return InputError(f"{chunk.place(row)}: {name} is {value}, which is {why}.")


def _as_float32(values: np.ndarray) -> np.ndarray:
    """Adding 0 drops the sign of -0, as spreadsheets do, so that it changes no digest."""
    return values.astype(np.float32) + np.float32(0)


def _blurred(values: np.ndarray) -> list[int]:
    """The columns whose rounding to float32 is not small beside their changes."""
    if len(values) < 2 or np.can_cast(values.dtype, np.float32):
        return []
    values = np.ascontiguousarray(values.T, float)
    rounding = np.abs(values - values.astype(np.float32)).max(axis=1)
    changes = np.abs(np.diff(values))
    changes[changes < 1e-13 * np.abs(values[:, 1:])] = 0  # the noise of arithmetic in doubles
    blurs = rounding * np.count_nonzero(changes, axis=1) > _HARMLESS_ROUNDING * changes.sum(axis=1)
    return np.flatnonzero(blurs)[: _MOST_NAMED + 1].tolist()


def _some(names: dict[str, None]) -> str:
    return ", ".join(list(names)[:_MOST_NAMED]) + (" and more" if len(names) > _MOST_NAMED else "")
