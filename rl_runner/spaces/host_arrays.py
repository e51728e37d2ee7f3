"""Torch's tensors as NumPy's arrays, without importing torch."""

from collections.abc import Mapping
from typing import Any


def as_arrays(value: Any) -> Any:
    """With an array for each tensor, also inside dicts, tuples and lists.

    A tensor may be on any device, and need gradients.
    """
    if hasattr(type(value), "untyped_storage"):
        value = value.detach().cpu()
        is_narrow = value.is_floating_point() and value.element_size() < 4  # NumPy has no bfloat16
        return (value.float() if is_narrow else value).numpy()
    if isinstance(value, Mapping):
        return {key: as_arrays(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        parts = list(map(as_arrays, value))
        return tuple(parts) if isinstance(value, tuple) else parts
    return value
