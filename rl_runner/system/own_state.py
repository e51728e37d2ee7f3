"""The state that a user's callback or env gives, in the types that a checkpoint can hold."""

import io
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_runner.errors import RunError

_ATOMS = (bool, int, float, str, type(None))
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def has_own_state(holder: Any) -> bool:
    """Not by the methods of torch's Module, which save only its weights."""
    methods = (getattr(type(holder), name, None) for name in ("state_dict", "load_state_dict"))
    return all(method and not method.__module__.startswith("torch.") for method in methods)


def stored(value: Any, path: str) -> Any:
    """A copy in which all but atoms and tensors is a pair of a kind and plain data."""
    if type(value) in _ATOMS:
        return value
    if hasattr(type(value), "untyped_storage"):  # a tensor, without importing torch
        return value.detach().cpu().clone()
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        np.save(file := io.BytesIO(), value)
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return kind, file.getvalue().decode("latin-1")
    if isinstance(value, bytes):
        return "bytes", value.decode("latin-1")
    if isinstance(value, Mapping):
        return "dict", [(stored(k, path), stored(v, f"{path}[{k!r}]")) for k, v in value.items()]
    for name, base in {**_CONTAINERS, "deque": deque}.items():
        if isinstance(value, base):
            items = [stored(item, f"{path}[{index}]") for index, item in enumerate(value)]
            return name, (items, value.maxlen) if isinstance(value, deque) else items
    raise RunError(
        f"{path} is a {type(value).__name__}, which a checkpoint cannot hold. "
        "Give numbers, text, arrays and tensors, in lists, tuples and dicts"
    )


def restored(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value if type(value) in _ATOMS else value.clone()
    kind, data = value
    if kind in ("array", "scalar"):
        array = np.load(io.BytesIO(data.encode("latin-1")), allow_pickle=False)
        return array if kind == "array" else array[()]
    if kind == "bytes":
        return data.encode("latin-1")
    if kind == "dict":
        return {restored(key): restored(item) for key, item in data}
    if kind == "deque":
        return deque(map(restored, data[0]), data[1])
    return _CONTAINERS[kind](map(restored, data))
