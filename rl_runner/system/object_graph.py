"""All that an object holds, however deep: to find things in it, and to tell if two are alike."""

import io
import logging
import pickle
import secrets
import threading
import weakref
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from rl_runner.system.generators import generator_state, is_generator

_MOST_OBJECTS = 200_000
_TOO_MUCH = (_ for _ in ())  # stands for all that was not looked at, and cannot be pickled
_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), range, slice})
_VALUES = (np.generic, np.dtype, Enum, bytearray)
_COLLECTIONS = (list, tuple, deque, set, frozenset)
_NAMED = (type, BuiltinFunctionType)
_WITHOUT_STATE = (
    *(ModuleType, np.ufunc, logging.Logger, io.TextIOBase),
    *(weakref.ref, type(threading.Lock()), type(threading.RLock())),
)


class Held(NamedTuple):
    attribute: str
    """The root's attribute that it lies under."""
    path: str
    value: Any
    is_opaque: bool = False
    """Python cannot see into it."""


def slots_of(value: Any) -> list[str]:
    return [
        name
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for name, item in vars(base).items()
        if isinstance(item, MemberDescriptorType)
    ]


def attributes_of(value: Any) -> dict[str, Any] | None:
    """Without running any of the object's own code."""
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return attributes if type(attributes) is dict else None


def walk(
    attributes: Mapping[str, Any],
    skipped: Collection[Any] = (),
    ends: tuple[type, ...] = (),
    enters: Callable[[Any], bool] = lambda value: True,
) -> Iterator[Held]:
    """The values at the ends of the graph, nearest first. `attributes` are by their path.

    An instance of one of `ends` is given whole. What it never `enters` is left out.
    """
    seen, pending = set(map(id, skipped)), deque((n, n, v) for n, v in attributes.items())
    while pending:
        attribute, path, value = pending.popleft()
        kind = type(value)
        if (kind is dict or kind is OrderedDict) and not value:  # a torch module has a dozen
            continue
        if kind in _ATOMS or issubclass(kind, _VALUES):
            yield Held(attribute, path, value)
        elif issubclass(kind, _NAMED):
            yield Held(attribute, path, value.__qualname__)
        elif len(seen) > _MOST_OBJECTS:
            yield Held(attribute, attribute, _TOO_MUCH, is_opaque=True)
            return
        elif id(value) in seen or kind in weakref.ProxyTypes or issubclass(kind, _WITHOUT_STATE):
            continue
        else:
            if not issubclass(kind, tuple):  # equal ones may or may not be one object
                seen.add(id(value))
            parts = None
            with suppress(Exception):  # a strange object, or one that a thread is changing
                if not enters(value):
                    continue
                if issubclass(kind, ends) or _is_whole_value(value):
                    yield Held(attribute, path, value)
                    continue
                parts = parts_of(value)
            if parts is None:
                yield Held(attribute, path, value, is_opaque=True)
            pending += [(attribute, path + step, part) for step, part in parts or ()]


def fingerprint(held: Iterator[Held] | list[Held]) -> dict[str, int]:
    """A checksum for each of the root's attributes. What is opaque is left out."""
    sums: dict[str, int] = {}
    for item in held:
        if not item.is_opaque:
            start = zlib.crc32(item.path.encode(errors="replace"), sums.get(item.attribute, 0))
            try:
                start += _is_tensor(item.value) and item.value.requires_grad
                sums[item.attribute] = zlib.crc32(_bytes_of(item.value), start)
            except Exception:  # saving must not fail: what cannot be read is unlike all else
                sums[item.attribute] = secrets.randbits(32)
    return sums


def differing(saved: Mapping[str, int], found: Mapping[str, int]) -> list[str]:
    """A checksum of None is one that cannot be compared."""
    names = [name for name in {**saved, **found} if saved.get(name, 0) is not None]
    return [name for name in names if saved.get(name) != found.get(name)]


def opened(item: Held) -> Held:
    """An opaque object that can be pickled, as its bytes. They are compared and never loaded."""
    if item.is_opaque:
        with suppress(Exception):  # an extension refuses in whatever way it likes
            return item._replace(value=pickle.dumps(item.value, 4), is_opaque=False)
    return item


def _is_whole_value(value: Any) -> bool:
    if isinstance(value, _COLLECTIONS):
        return _ATOMS.issuperset(map(type, value))
    is_array = isinstance(value, np.ndarray) and not value.dtype.hasobject
    return is_array or _is_tensor(value) or is_generator(value)


def _is_tensor(value: Any) -> bool:
    return hasattr(type(value), "untyped_storage")  # without importing torch


def parts_of(value: Any) -> list[tuple[str, Any]] | None:
    """Each with the step that leads to it."""
    if isinstance(value, dict):
        return [
            (f"[{key!r}]" if type(key) in _ATOMS else f"[#{place}]", item)
            for place, (key, item) in enumerate(dict.items(value))
        ]
    if isinstance(value, (*_COLLECTIONS, np.ndarray)):
        items: Any = value.flat if isinstance(value, np.ndarray) else value
        if isinstance(value, set | frozenset):  # whose order differs between processes
            items = sorted(value, key=repr)
        return [(f"[{index}]", item) for index, item in enumerate(items)]
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        return [("", value.__qualname__), *((f".{name}", cell) for name, cell in cells)]
    if isinstance(value, CellType):
        with suppress(ValueError):
            return [("", value.cell_contents)]
        return []
    if isinstance(value, MethodType):
        return [(".__self__", value.__self__), (".__func__", value.__func__)]
    if isinstance(value, partial):
        return [(".func", value.func), (".args", value.args), (".keywords", value.keywords)]
    attributes, slots = attributes_of(value), slots_of(value)
    is_extension = type(type(value)).__name__ in ("pybind11_type", "nb_type")
    if is_extension or (attributes is None and not slots) or isinstance(value, io.IOBase):
        return None
    named = {**(attributes or {}), **{name: getattr(value, name, None) for name in slots}}
    return [(f".{name}", named[name]) for name in sorted(named, key=str)]


def _bytes_of(value: Any) -> Any:
    if type(value) in _ATOMS:
        return value if type(value) is bytes else repr(value).encode(errors="replace")
    if _is_tensor(value):
        value = value.detach().to_dense().resolve_conj().cpu().contiguous().reshape(-1)
        return value.view(value.new_empty(0).byte().dtype).numpy()
    if isinstance(value, np.ndarray):
        return np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    if is_generator(value):
        value = generator_state(value)
    elif isinstance(value, set | frozenset):
        value = sorted(map(repr, value))
    return repr(value).encode(errors="replace")
