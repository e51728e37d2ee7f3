"""Words of memory that change whenever a tensor is rebound or a dict is written to.

Reading them takes a tenth of the time of asking. Where they lie is not promised, so it is found by
trying each kind of change once. If one does not show, guards ask instead.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from rl_runner.core.torch_internals import address_of

_WORD = 8
_HEADER = 2 * _WORD  # the counts of references, which change all the time
_DICT_VERSION = 3 * _WORD  # PEP 509
_AUTOGRAD_RECORD = 3 * _WORD


def word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def version_address(container: Any) -> int:
    """0 if it has no version."""
    is_plain = type(container) is dict or (isinstance(container, dict) and not container)
    return id(container) + _DICT_VERSION if is_plain and _dicts_have_versions() else 0


def telltales_of(subject: Tensor | torch.UntypedStorage) -> list[int] | None:
    """The addresses to watch for its memory, its hooks and whether it requires a gradient."""
    offsets = _telling_offsets()
    if offsets is None:
        return None
    blocks = _blocks_of(subject)
    return [start + offset for name, start in blocks.items() for offset in offsets[name]]


def _blocks_of(subject: Tensor | torch.UntypedStorage) -> dict[str, int]:
    if not isinstance(subject, Tensor):
        return {"storage": address_of(subject)}
    blocks = {"object": id(subject), "tensor": address_of(subject)}
    if subject.layout == torch.strided:
        blocks["storage"] = address_of(subject.untyped_storage())
    record = word_at(blocks["tensor"] + _AUTOGRAD_RECORD)
    return blocks | {"autograd": record} if record else blocks


@cache
def _telling_offsets() -> dict[str, list[int]] | None:
    plain = torch.zeros(4)
    was_empty = not word_at(address_of(plain) + _AUTOGRAD_RECORD)
    if not (was_empty and word_at(address_of(plain.requires_grad_()) + _AUTOGRAD_RECORD)):
        return None
    sizes = {
        "object": Tensor.__mro__[1].__basicsize__,
        "tensor": 160,
        "storage": 48,
        "autograd": 192,
    }
    changes: list[tuple[str, Callable[[Tensor], Any]]] = [
        ("object", lambda t: t.register_hook(print)),
        ("object", lambda t: torch.utils.swap_tensors(t, torch.zeros(3))),
        ("tensor", lambda t: setattr(t, "data", torch.zeros(3))),
        ("tensor", lambda t: setattr(t, "data", t.data.as_strided((3,), (1,), 1))),
        ("storage", lambda t: t.untyped_storage().resize_(4096)),
        ("autograd", lambda t: t.requires_grad_(False)),
    ]
    found: dict[str, set[int]] = {name: set() for name in sizes}
    found["tensor"].add(_AUTOGRAD_RECORD)
    for name, change in changes:
        tensor = torch.zeros(4)[:3].detach().requires_grad_()
        start, offsets = _blocks_of(tensor)[name], range(_HEADER, sizes[name], _WORD)
        before = [word_at(start + offset) for offset in offsets]
        change(tensor)
        moved = {o for o, word in zip(offsets, before, strict=True) if word_at(start + o) != word}
        if not moved:
            return None
        found[name] |= moved
    return {name: sorted(offsets) for name, offsets in found.items()}


@cache
def _dicts_have_versions() -> bool:
    class Holder:
        value = 0

    entries = vars(holder := Holder())
    versions = set()
    for holder.value in range(100):  # until Python has specialised the assignment, and after
        versions.add(word_at(id(entries) + _DICT_VERSION))
    return len(versions) == 100
