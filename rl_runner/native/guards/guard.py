"""Notices when anything that a kernel read from Python has changed since it was traced."""

import ctypes
import gc
from collections.abc import Callable, Iterable
from copy import copy
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_runner.core.torch_internals import GRADIENT_HOOKS
from rl_runner.native.guards.places import ABSENT, Contents, Entry, RawBytes
from rl_runner.native.guards.python_reads import Reading
from rl_runner.native.guards.telltales import telltales_of, version_address, word_at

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
    return Path(__file__).with_name("guard.hpp").read_text()


class Guard:
    """`holds()` is quick, and false after any assignment. `changes()` then says what differs."""

    def __init__(
        self, reading: Reading, storages: Iterable[torch.UntypedStorage], library: ctypes.PyDLL
    ) -> None:
        watchable = Entry | Contents | RawBytes
        self.places = [place for place in reading.places.values() if isinstance(place, watchable)]
        self.answers = [(each, copy(each.ask())) for each in _questions(reading.tensors, storages)]
        self.function = library["holds"]
        self.function.restype = ctypes.c_bool
        self._arm()

    def changes(self) -> list[str]:
        changed = [place.changed_path() for place in self.places if place.has_changed()]
        changed += [answer.path for answer, value in self.answers if answer.ask() != value]
        if not changed:  # only equal values were assigned
            self._arm()
        return changed

    def _arm(self) -> None:
        """Make `holds` compare with how things are now."""
        entries, contents, raw, kept = [], [], [], []
        hooks = [answer.ask() for answer, _ in self.answers if answer.name == GRADIENT_HOOKS]
        for place in [*self.places, *(Contents("", each) for each in hooks if each is not None)]:
            if isinstance(place, Entry):
                kept.append(value := place.entries.get(place.name, ABSENT))
                held = [id(place.entries), id(place.name), 0 if value is ABSENT else id(value)]
                entries.append([*_version_of(place.entries), *held])
            elif isinstance(place, Contents):
                items = gc.get_referents(container := place.container)
                kept += [place, items, addresses := np.array(list(map(id, items)), np.uintp)]
                held = [_traverse_of(container), id(container), addresses.ctypes.data, len(items)]
                contents.append([*_version_of(container), *held])
            else:
                kept.append(before := np.frombuffer(place.held, np.uint8))
                raw.append([place.address, before.ctypes.data, place.size])
        subjects = {id(answer.subject): answer.subject for answer, _ in self.answers}
        telltales = list(map(telltales_of, subjects.values()))
        watched = dict.fromkeys(address for each in telltales for address in each or ())
        words = [[address, word_at(address)] for address in watched]
        tables = [np.array(rows, np.uintp) for rows in (entries, contents, words, raw)]
        bounds = [end for t in tables for end in (t.ctypes.data, t.ctypes.data + t.nbytes)]
        header = np.array([_api("PyDict_GetItem"), *bounds], np.uintp)
        self._kept_alive = kept, tables, header
        quick = partial(self.function, ctypes.c_void_p(header.ctypes.data))
        self.holds: Callable[[], bool] = quick
        if None in telltales:
            self.holds = lambda: quick() and all(a.ask() == v for a, v in self.answers)


def _version_of(container: Any) -> tuple[int, int]:
    address = version_address(container)
    return address, address and word_at(address)


def _questions(
    tensors: dict[str, Tensor], storages: Iterable[torch.UntypedStorage]
) -> Iterable[_Answer]:
    """Native code keeps addresses, and the gradients that were asked for when it was traced."""
    unasked = {id(storage): storage for storage in storages}
    used = set(unasked)
    for path, tensor in tensors.items():
        storage = tensor.untyped_storage() if tensor.layout == torch.strided else None
        if id(storage) in used:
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


def _traverse_of(container: Any) -> int:
    """The function by which the garbage collector lists what such an object holds."""
    slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    return slot(_api("PyType_GetSlot"))(type(container), _TRAVERSE)
