"""Arrays to tensors and back. An observation with several leaves is a tuple of tensors."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

Observations = Any
"""A tensor of shape [batch, ...], or a tuple of them for a space with several leaves."""

CPU = torch.device("cpu")
CONDITION_TRACER: ContextVar[Callable[[Tensor], AbstractContextManager[None]] | None] = ContextVar(
    "conditions", default=None
)
"""While a kernel is traced, it notes what native code may skip."""


def to_tensors(array: np.ndarray, device: torch.device = CPU) -> Observations:
    """A tensor that may share the array's memory; a record array gives a tuple of copies."""
    names = array.dtype.names
    if names is not None:
        return tuple(to_tensors(array[name].copy(), device) for name in names)
    tensor = torch.from_numpy(array)
    return tensor if device is CPU or device == CPU else tensor.to(device)


def to_array(tensor: Tensor) -> np.ndarray:
    return (tensor if tensor.is_cpu else tensor.cpu()).numpy()


def torch_dtype(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype


def cast_tensor(tensor: Tensor, dtype: np.dtype) -> Tensor:
    return tensor.to(getattr(torch, dtype.name))


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """For each tensor or array in `value`, however deep in its tuples and dicts."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([mapped(function, item) for item in value])
    if isinstance(value, dict):
        return {name: mapped(function, item) for name, item in value.items()}
    return None if value is None else function(value)


def leaves_of(observations: Observations) -> tuple[Any, ...]:
    return observations if isinstance(observations, tuple) else (observations,)


def batch_size_of(observations: Observations) -> int:
    return leaves_of(observations)[0].shape[0]


def array_state(array: np.ndarray) -> Tensor:
    """The array as a tensor for a checkpoint, without a copy. Records go as their bytes."""
    return torch.from_numpy(array if array.dtype.names is None else array[..., None].view(np.uint8))


def load_array_state(array: np.ndarray, state: Tensor) -> None:
    """Copy what `array_state` gave into the first rows of `array`."""
    array_state(array)[: len(state)].copy_(state)


def from_leaves(leaves: Sequence[Any]) -> Observations:
    return tuple(leaves) if len(leaves) > 1 else leaves[0]


def joined_rows(first: Observations, second: Observations) -> Observations:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.cat([first, second])
    return tuple(torch.cat(pair) for pair in zip(first, second, strict=True))


def where_needed(needed: Tensor, compute: Callable[[], Tensor]) -> Tensor:
    """The floats that `compute` gives, and 0 where they are not needed. It may not be called."""
    if (tracer := CONDITION_TRACER.get()) is None:
        return torch.where(needed, compute(), 0) if needed.any() else needed.float()
    with tracer(needed.any()):
        values = compute()
    return torch.where(needed, values, 0)
