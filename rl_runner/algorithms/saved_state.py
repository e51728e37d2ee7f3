"""An algorithm's attributes as tensors and plain data, and back."""

from collections import deque
from typing import Any

import torch
from torch import Tensor

_PLAIN = (bool, int, float, str, type(None))
_SEQUENCES = (list, tuple, deque)


def is_plain(value: Any) -> bool:
    """Numbers and text, alone or in lists, tuples and dicts."""
    if type(value) is dict:
        return all(map(is_plain, [*value, *value.values()]))
    return all(map(is_plain, value)) if type(value) in (list, tuple) else type(value) in _PLAIN


def has_state(part: Any) -> bool:
    if isinstance(part, dict):
        return all(type(key) in _PLAIN for key in part) and any(map(has_state, part.values()))
    if isinstance(part, _SEQUENCES):
        return any(map(has_state, part))
    return isinstance(part, Tensor) or (hasattr(part, "state_dict") and not isinstance(part, type))


def state_of(part: Any) -> Any:
    """None for an item of a list or dict that cannot be saved."""
    if isinstance(part, Tensor):
        return part.detach()
    if not has_state(part):
        return part if is_plain(part) else None
    if isinstance(part, dict):
        return {key: state_of(item) for key, item in part.items()}
    return list(map(state_of, part)) if isinstance(part, _SEQUENCES) else part.state_dict()


def loaded(part: Any, state: Any, device: torch.device) -> Any:
    """`part` with `state`: changed in place where it can be, since other code may hold it too."""
    if isinstance(state, Tensor):
        if isinstance(part, Tensor) and (part.requires_grad or part.shape == state.shape):
            part.detach().copy_(state)
            return part
        return state.to(device, copy=True)
    is_replaced = type(part) in _PLAIN or type(part) is not type(state)
    if is_replaced and is_plain(part) and is_plain(state):
        return state
    if hasattr(part, "load_state_dict"):
        part.load_state_dict(state)
    elif isinstance(part, dict) and isinstance(state, dict):
        items = {key: loaded(part.get(key), item, device) for key, item in state.items()}
        if is_plain(part):  # and so it was saved whole
            part.clear()
        part.update(items)
    elif isinstance(part, _SEQUENCES) and isinstance(state, list | tuple):
        return _loaded_sequence(part, state, device)
    return part


def _loaded_sequence(part: Any, state: list[Any] | tuple[Any, ...], device: torch.device) -> Any:
    built = [*part, *[None] * len(state)]
    items = [loaded(item, saved, device) for item, saved in zip(built, state, strict=False)]
    # A module that was appended in the course of a run cannot be made again from its weights.
    items = [i for i, saved in zip(items, state, strict=True) if i is not None or saved is None]
    if isinstance(part, tuple):
        return getattr(part, "_make", tuple)(items)
    part.clear()
    part.extend(items)
    return part
