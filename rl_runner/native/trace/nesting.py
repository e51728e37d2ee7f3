"""Tensors inside tuples and dicts. torch's pytree does this too, but takes ten times as long."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor


class UntraceableError(Exception):
    """The kernel is not a fixed list of tensor operations. The message says why."""


class PerhapsOnceError(UntraceableError):
    """What the kernel did may only fill a cache, so its next call is worth tracing."""


def collect_tensors(value: Any, tensors: list[Tensor], signature: list[Any]) -> None:
    """Append the tensors in `value`, and all else that tells one trace from another."""
    for item in value.values() if type(value) is dict else value:
        if isinstance(item, Tensor):
            tensors.append(item)
            signature += (item.shape, item.dtype)
        elif isinstance(item, tuple | dict):
            signature.append(tuple(item) if isinstance(item, dict) else len(item))
            collect_tensors(item, tensors, signature)
        elif item is None:
            signature.append(None)
        else:
            raise UntraceableError(f"it takes or returns a {type(item).__name__}, not a tensor")


def builder_like(value: Any) -> Callable[[Iterator[Any]], Any]:
    """A function that nests the next tensors of an iterator as those of `value` are."""
    if value is None:
        return lambda tensors: None
    if isinstance(value, Tensor):
        return next
    if isinstance(value, dict) and all(isinstance(item, Tensor) for item in value.values()):
        names = list(value)
        return lambda tensors: dict(zip(names, tensors, strict=False))
    if isinstance(value, dict) and all(item is None for item in value.values()):
        return lambda tensors: dict(value)
    if isinstance(value, dict):
        named = [(name, builder_like(item)) for name, item in value.items()]
        return lambda tensors: {name: build(tensors) for name, build in named}
    parts, make = [builder_like(item) for item in value], getattr(value, "_make", tuple)
    return lambda tensors: make([build(tensors) for build in parts])
