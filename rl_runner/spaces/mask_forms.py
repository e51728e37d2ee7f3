"""From a mask in any form that `action_space.sample(mask=...)` takes, to one flat array."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_runner.errors import RunError
from rl_runner.spaces.actions import ActionLayout
from rl_runner.spaces.host_arrays import as_arrays

_Batch = tuple[int, ...]


class UnfitMaskError(RunError):
    pass


def joined_mask(space: spaces.Space, mask: Any, count: int | None = None) -> Any:
    """With `count`, it has a row for each of so many envs. What is flat already stays as it is."""
    is_plain = type(mask) is np.ndarray and mask.dtype != np.object_
    if is_plain and not isinstance(space, spaces.MultiBinary):
        return mask
    return _joined(space, as_arrays(mask), () if count is None else (count,))


def _joined(space: spaces.Space, mask: Any, batch: _Batch) -> Any:
    if mask is None:
        return np.ones((*batch, _width_of(space)), bool)
    if batch and _has_an_item_for_each_env(mask):
        rows = [_joined(space, as_arrays(each), ()) for each in mask]
        return np.array(rows) if len(set(map(np.shape, rows))) == 1 else rows
    if (parts := _parts_of(space, mask)) is not None:
        return np.concatenate([_fitted(*part, batch) for part in parts], axis=-1)
    if _is_in_parts(mask):  # the discrete parts' masks, whatever the space's structure
        with suppress(ValueError):
            return np.concatenate(list(_arrays_in(mask)), axis=-1)
        raise UnfitMaskError(f"the action mask {reprlib.repr(mask)} lacks the parts of {space}")
    if isinstance(space, spaces.MultiBinary) and isinstance(mask, np.ndarray):
        return _of_bits(space, mask, batch)
    return mask


def _has_an_item_for_each_env(mask: Any) -> bool:
    if isinstance(mask, tuple):  # which may as well have a batch for each part
        has_batches = any(getattr(part, "ndim", 0) > 1 for part in _arrays_in(mask))
        return not has_batches and not all(part is None for part in mask)
    return isinstance(mask, list) or getattr(mask, "dtype", None) == np.object_


def _parts_of(space: spaces.Space, mask: Any) -> list[tuple[Any, Any]] | None:
    """Each part of the space with its mask, or None if the mask does not follow its structure."""
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        # In a vector env's info, `_NAME` says which envs have given NAME.
        keys = set(mask) - {f"_{key}" for key in space.spaces}
        if not keys >= {k for k, s in space.spaces.items() if _width_of(s)} or keys - set(space):
            raise UnfitMaskError(
                f"the action mask has the keys {sorted(keys, key=str)}, and the action space has "
                f"{list(space)}. Give None for a part in which everything is allowed"
            )
        return [(part, mask.get(key)) for key, part in space.spaces.items()]
    if not _is_in_parts(mask):
        return None
    if isinstance(space, spaces.Tuple) and len(mask) == len(space):
        return list(zip(space.spaces, mask, strict=True))
    if (
        isinstance(space, spaces.MultiDiscrete)
        and len(arrays := list(_arrays_in(mask))) == space.nvec.size
    ):
        return list(zip(space.nvec.flat, arrays, strict=True))
    return None


def _fitted(part: Any, mask: Any, batch: _Batch) -> np.ndarray:
    """`part` is a space, or a number of choices. Lengths that only add up would shift the mask."""
    is_space = isinstance(part, spaces.Space)
    width = _width_of(part) if is_space else int(part)
    if is_space:
        mask = _joined(part, mask, batch)
    elif mask is None:
        mask = np.ones((*batch, width), bool)
    if np.shape(mask) != (*batch, width):
        named = part if is_space else f"a part with {width} choices"
        raise UnfitMaskError(
            f"the action mask for {named} has the shape {np.shape(mask)}, not {(*batch, width)}"
        )
    return np.asarray(mask)


def _of_bits(space: spaces.MultiBinary, mask: np.ndarray, batch: _Batch) -> np.ndarray:
    """Gymnasium's form is of int8: 0 or 1 fixes a bit, and 2 leaves it free."""
    if mask.dtype != np.int8 or mask.shape != (*batch, *space.shape):
        return mask
    if not np.isin(mask, (0, 1, 2)).all():
        raise UnfitMaskError(f"the action mask for {space} must hold 0, 1 or 2, not {mask}")
    return np.stack([mask != 1, mask != 0], axis=-1).reshape(*batch, -1)


def _is_in_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and len(mask) > 0 and not _is_number(mask[0])


def _is_number(value: Any) -> bool:
    return np.isscalar(value) or getattr(value, "ndim", None) == 0


def _arrays_in(mask: Any) -> Iterator[Any]:
    if _is_in_parts(mask):
        for part in mask:
            yield from _arrays_in(part)
    else:
        yield mask


def _width_of(space: spaces.Space) -> int:
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiBinary):
        return 2 * math.prod(space.shape)
    return 0 if isinstance(space, spaces.Box) else sum(ActionLayout(space).counts)
