"""Notices when anything that a kernel read from Python has changed since it was traced."""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_runner.core.torch_internals import GRADIENT_HOOKS
from rl_runner.native.places import ABSENT, Contents, Entry, RawBytes
from rl_runner.native.python_reads import Reading

_TRAVERSE = 71  # Py_tp_traverse, in Python's stable ABI


class _Answer(NamedTuple):
    """What a tensor says of itself: an attribute, or if `name` is empty, its address."""

    path: str
    subject: Any
    name: str

    def ask(self) -> Any:
        return getattr(self.subject, self.name) if self.name else self.subject.data_ptr()


@cache
def guard_source() -> str:
    return Path(__file__).with_name("guards.hpp").read_text()


class Guard:
    """`holds()` is quick, and false after any assignment. `changes()` then says what differs."""

    def __init__(
        self, reading: Reading, storages: Iterable[torch.UntypedStorage], library: ctypes.PyDLL
    ) -> None:
        self.places = [
            place
            for place in reading.places.values()
            if isinstance(place, Entry | Contents | RawBytes)
        ]
        self.answers = {}
        for answer in _questions(reading.tensors, storages):
            value = answer.ask()
            self.answers[id(answer)] = answer, value.copy() if isinstance(value, dict) else value
        self.function = library["holds"]
        self.function.argtypes, self.function.restype = [ctypes.c_void_p], ctypes.c_bool
        self.arm()

    def changes(self) -> list[str]:
        changed = [place.changed_path() for place in self.places if place.has_changed()]
        return changed + [a.path for a, value in self.answers.values() if a.ask() != value]

    def arm(self) -> None:
        """Make `holds` compare with how things are now."""
        entries, contents, answers, raw, kept = [], [], [], [], []
        for place in self.places:
            if isinstance(place, Entry):
                kept.append(value := place.entries.get(place.name, ABSENT))
                entries.append(
                    [id(place.entries), id(place.name), 0 if value is ABSENT else id(value)]
                )
            elif isinstance(place, Contents):
                items = place.referents()
                kept += [items, addresses := np.array(list(map(id, items)), np.uintp)]
                traverse = _traverse_of(type(place.container))
                contents.append([traverse, id(place.container), addresses.ctypes.data, len(items)])
            else:
                kept.append(held := np.frombuffer(place.held, np.uint8))
                raw.append([place.address, held.ctypes.data, place.size])
        for (_, subject, name), value in self.answers.values():
            kept.append(arguments := (subject,))
            operands = (subject, name) if name else (type(subject).data_ptr, arguments)
            function = _api("PyObject_GetAttr" if name else "PyObject_CallObject")
            answers.append([function, *map(id, operands), id(value)])
        tables = [np.array(rows, np.uintp) for rows in (entries, contents, answers, raw)]
        bounds = [end for t in tables for end in (t.ctypes.data, t.ctypes.data + t.nbytes)]
        functions = map(_api, ("PyDict_GetItem", "PyObject_RichCompareBool", "Py_DecRef"))
        header = np.array([*functions, *bounds], np.uintp)
        self._kept_alive = kept, tables, header
        self.holds: Callable[[], bool] = partial(self.function, header.ctypes.data)


def _questions(
    tensors: dict[str, Tensor], storages: Iterable[torch.UntypedStorage]
) -> Iterable[_Answer]:
    """Native code keeps addresses, and the gradients that were asked for when it was traced."""
    unasked = {id(storage): storage for storage in storages}
    used = set(unasked)
    for path, tensor in tensors.items():
        storage = tensor.untyped_storage() if tensor.layout == torch.strided else None
        is_ours = "._moments[" in path  # an optimiser's views of its own vectors
        if id(storage) in used and not is_ours:
            unasked.pop(id(storage), None)
            yield _Answer(f"the memory of {path}", tensor, "")
        if isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad:
            yield _Answer(f"{path}.requires_grad", tensor, "requires_grad")
        if tensor.requires_grad and id(storage) in used:
            yield _Answer(f"the hooks of {path}", tensor, GRADIENT_HOOKS)
    yield from (_Answer("the memory of a tensor", storage, "") for storage in unasked.values())


@cache
def _api(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def _traverse_of(kind: type) -> int:
    """The function by which the garbage collector lists what such an object holds."""
    slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    return slot(_api("PyType_GetSlot"))(kind, _TRAVERSE)
