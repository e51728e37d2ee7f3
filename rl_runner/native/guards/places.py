"""Places in Python's memory, each with what it held when it was first read."""

import ctypes
import gc
import pickle
from collections import deque
from contextlib import suppress
from types import CellType
from typing import Any

import numpy as np

from rl_runner.core.torch_internals import MODULE_MEMBERS
from rl_runner.native.trace.nesting import UntraceableError
from rl_runner.system.generators import generator_state, set_generator_state
from rl_runner.system.object_graph import slots_of

ABSENT: Any = object()


class Place:
    path: str
    """As a user would write it."""

    def has_changed(self) -> bool:
        raise NotImplementedError

    def changed_path(self) -> str:
        return self.path

    def restore(self) -> None:
        raise NotImplementedError


class Entry(Place):
    """One attribute or global. It may be absent."""

    def __init__(self, path: str, entries: dict[str, Any], name: str, holder: Any) -> None:
        self.path, self.entries, self.name, self.holder = path, entries, name, holder
        self.value = entries.get(name, ABSENT)

    def has_changed(self) -> bool:
        return not _is_same(self.entries.get(self.name, ABSENT), self.value)

    def restore(self) -> None:
        if isinstance(self.holder, type):  # Python keeps a cache of what classes hold
            undo: Any = delattr if self.value is ABSENT else setattr
            undo(self.holder, self.name, *([] if self.value is ABSENT else [self.value]))
        elif self.value is ABSENT:
            del self.entries[self.name]
        else:
            self.entries[self.name] = self.value


class Contents(Place):
    """All that a container, a closure's variable or an object with `__slots__` holds."""

    def __init__(self, path: str, container: Any) -> None:
        self.path, self.container = path, container
        self.items = self._items()

    @staticmethod
    def can_watch(value: Any) -> bool:
        is_container = isinstance(value, dict | list | set | deque | CellType)
        return is_container or (bool(_slots_of(value)) and not isinstance(value, tuple))

    def has_changed(self) -> bool:
        now = self._items()
        return len(now) != len(self.items) or not all(map(_is_same, now, self.items))

    def changed_path(self) -> str:
        if not isinstance(self.container, dict):
            return self.path
        before, now = _as_dict(self.items), self.container
        keys = [
            k for k in {**before, **now} if not _is_same(now.get(k, ABSENT), before.get(k, ABSENT))
        ]
        return item_path(self.path, keys[0]) if keys else self.path

    def restore(self) -> None:
        container, items = self.container, self.items
        if isinstance(container, dict):
            container.clear()
            container.update(_as_dict(items))
        elif isinstance(container, list | set | deque):
            container.clear()
            (container.update if isinstance(container, set) else container.extend)(items)
        else:
            for name, item in zip(_slots_of(container), items, strict=True):
                if item is not ABSENT:
                    with suppress(AttributeError):  # a subclass has made it read-only
                        object.__setattr__(container, name, item)

    def _items(self) -> list[Any]:
        container = self.container
        if isinstance(container, dict):
            return [part for pair in dict.items(container) for part in pair]
        if isinstance(container, list | set | deque):
            return list(container)
        if isinstance(container, CellType):
            return gc.get_referents(container) or [ABSENT]
        return [getattr(container, name, ABSENT) for name in _slots_of(container)]


class Memo(Contents):
    """What a function with `functools.cache` remembers. Only forgetting changes its results."""

    def __init__(self, path: str, function: Any) -> None:
        held = (item for item in gc.get_referents(function) if type(item) is dict)
        super().__init__(f"the cache of {path}", next(d for d in held if d is not vars(function)))

    def has_changed(self) -> bool:
        pairs = _as_dict(self.items).items()
        return any(self.container.get(key, ABSENT) is not value for key, value in pairs)

    def changed_path(self) -> str:
        return self.path


class UnreadableClock:
    """Takes a counter's place during a trace, so that code which does read it fails to trace."""

    def __init__(self, entries: dict[str, Any], name: str) -> None:
        self.entries, self.name, self.value = entries, name, entries[name]
        entries[name] = self

    def restore(self) -> None:
        self.entries[self.name] = self.value

    def _refuse(self, *_: Any) -> Any:
        raise UntraceableError(f"it reads {self.name}, which keeps changing in Python")

    # What else it lacks raises a TypeError.
    __bool__ = __eq__ = __ne__ = __str__ = __format__ = __float__ = __index__ = _refuse


class RawBytes(Place):
    """The memory of a NumPy array, or of anything else that is a buffer."""

    def __init__(self, path: str, value: Any) -> None:
        self.path = path
        self.array = value if isinstance(value, np.ndarray) else np.asarray(memoryview(value))
        if self.array.dtype.hasobject:
            raise ValueError
        steps = [
            (side - 1) * step
            for side, step in zip(self.array.shape, self.array.strides, strict=True)
        ]
        self.address = self.array.ctypes.data + sum(step for step in steps if step < 0)
        self.size = sum(map(abs, steps)) + self.array.itemsize if self.array.size else 0
        self.held = ctypes.string_at(self.address, self.size)

    def has_changed(self) -> bool:
        return ctypes.string_at(self.address, self.size) != self.held

    def restore(self) -> None:
        ctypes.memmove(self.address, self.held, self.size)


class Generator(Place):
    """A random generator of Python's or NumPy's. It matters only if the kernel itself moves it."""

    def __init__(self, path: str, generator: Any) -> None:
        self.path, self.generator = path, generator
        self.state = generator_state(generator)

    def has_changed(self) -> bool:
        return pickle.dumps(generator_state(self.generator)) != pickle.dumps(self.state)

    def restore(self) -> None:
        set_generator_state(self.generator, self.state)


def item_path(path: str, key: Any) -> str:
    owner, _, name = path.rpartition(".")
    return f"{owner}.{key}" if name in MODULE_MEMBERS else f"{path}[{key!r}]"


def _slots_of(value: Any) -> list[str]:
    return ["cell_contents"] if isinstance(value, CellType) else slots_of(value)


def _as_dict(items: list[Any]) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


def _is_same(now: Any, before: Any) -> bool:
    """A schedule that has levelled off assigns the same number again and again."""
    is_value = type(now) is type(before) and isinstance(now, int | float | str | np.number)
    return now is before or (is_value and repr(now) == repr(before))
