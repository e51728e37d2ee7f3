"""What Python code reads of the objects that outlive it, found by following it as it runs.

Code reaches an object through a name that it mentions, or through a container. So on entering each
function, every name in that function is looked up in all that the function has been given. That
finds more than is read, and never less, short of names that are put together at run time.
"""

import gc
import os
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl_runner.native.nesting import UntraceableError
from rl_runner.native.places import ABSENT, Contents, Entry, Generator, Place, RawBytes
from rl_runner.native.readers import BOOKKEEPING, Reader, is_library, reader_of
from rl_runner.system.generators import is_generator
from rl_runner.system.object_graph import attributes_of

_MOST_OBJECTS = 50_000
_ATOMS = (bool, int, float, complex, str, bytes, type(None), range, slice, np.generic, torch.dtype)
_CLOCKS = frozenset({"env_steps", "gradient_steps", "furthest_progress"})


class Reading:
    """`places` are those that were read, as they were before. `tensors` are by their path."""

    def __init__(self, is_strict: bool = True) -> None:
        """Without `is_strict` it only serves to undo: it follows users' code alone, takes in
        tensors' values, and passes over what it cannot watch.
        """
        self.is_strict = is_strict
        self.places: dict[tuple[int, Any], Place] = {}
        self.tensors: dict[str, Tensor] = {}
        self._gradients: list[tuple[str, Tensor, Tensor | None]] = []
        self._gradients_left: list[str] = []
        self._lasting: dict[int, tuple[Any, str]] = {id(os.environ): (os.environ, "os.environ")}
        self._visited: set[tuple[int, Reader]] = set()
        self._visited_classes: set[tuple[int, Reader]] = set()
        self._is_importing = False

    def add_root(self, value: Any, path: str) -> None:
        self._visit(value, path, Reader())

    @contextmanager
    def following(self) -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)

    def undo(self) -> list[str]:
        """Put back what has changed, and say what that was."""
        changed = [place for place in self.places.values() if place.has_changed()]
        paths = [place.changed_path() for place in changed]
        for place in changed:
            place.restore()
        for path, tensor, gradient in self._gradients:
            if tensor.grad is not gradient:
                tensor.grad = gradient
                self._gradients_left.append(f"{path}.grad")
        return paths

    def gradients_among(self, storages: list[torch.UntypedStorage]) -> list[str]:
        """The `.grad`s that the code has set, or that lie in these storages."""
        used = set(map(id, storages))
        dense = [(p, g) for p, _, g in self._gradients if g is not None and not g.is_sparse]
        return self._gradients_left + [
            f"{p}.grad" for p, g in dense if id(g.untyped_storage()) in used
        ]

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._is_importing:
            return None
        if frame.f_code.co_name == "_find_and_load":  # a module sets itself up once, for good
            self._is_importing, frame.f_trace_lines = True, False
            return self._on_imported
        reader = reader_of(frame)
        if reader is None or not (self.is_strict or reader.is_users):
            return None
        given = dict(frame.f_locals)
        reader = reader.given(frozenset(value for value in given.values() if type(value) is str))
        if reader.is_users:
            self._visit_entries(frame.f_globals, "", reader, is_any=reader.takes_any_global)
            for name in sorted(reader.names & sys.modules.keys()):  # an import inside it
                self._visit(sys.modules[name], name, reader)
        for value in given.values():
            self._visit_passing(value, reader, set())
        frame.f_trace_lines = False
        return self._on_return

    def _on_imported(self, frame: FrameType, event: str, value: Any) -> Any:
        self._is_importing = event != "return"
        return self._on_imported

    def _on_return(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "return" and frame.f_back and (reader := reader_of(frame.f_back)):
            self._visit_passing(value, reader, set())
        return self._on_return

    def _visit_passing(self, value: Any, reader: Reader, seen: set[int]) -> None:
        """What was made during the call is not watched, but it may hold what is."""
        value = _behind_proxy(value)
        if isinstance(value, (Tensor, *_ATOMS)) or id(value) in seen:
            return
        seen.add(id(value))
        if id(value) in self._lasting:
            return self._visit(value, self._lasting[id(value)][1], reader)
        if isinstance(value, type | ModuleType):
            return self._visit(value, value.__name__, reader)
        self._visit_classes(type(value), reader)
        parts: Any = ()
        if isinstance(value, list | tuple | dict):
            parts = value.values() if isinstance(value, dict) else value
        elif reader.is_users and (attributes := attributes_of(value)):
            parts = [attributes[name] for name in reader.names & attributes.keys()]
        for part in list(parts):
            self._visit_passing(part, reader, seen)

    def _visit(self, value: Any, path: str, reader: Reader) -> None:
        value = _behind_proxy(value)
        if isinstance(value, _ATOMS) or (id(value), reader) in self._visited:
            return
        self._visited.add((id(value), reader))
        if id(value) not in self._lasting:
            self._lasting[id(value)] = (value, path)
            self._meet(value, path)
        if len(self._lasting) > _MOST_OBJECTS:
            return self._refuse(f"it can reach over {_MOST_OBJECTS:,} objects through {path}")
        path = self._lasting[id(value)][1]
        if isinstance(value, ModuleType):
            if not is_library(value.__name__):
                self._visit_entries(vars(value), f"{path}.", reader)
        elif isinstance(value, type):
            self._visit_classes(value, reader)
        elif not isinstance(value, Tensor):
            # torch looks into each module by a call of its own, which is followed in its turn.
            inner = reader.without_bookkeeping() if _is_bookkeeping(path) else reader
            for part_path, part in _held_by(value, path):
                self._visit(part, part_path, inner)
            if (attributes := attributes_of(value)) is not None:
                self._visit_entries(attributes, f"{path}.", reader, value)
            self._visit_classes(type(value), reader)

    def _meet(self, value: Any, path: str) -> None:
        """Note the state of an object that is watched whole."""
        key = (id(value), None)
        if isinstance(value, Tensor):
            self.tensors[path] = value
            is_ordinary = type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided
            if not self.is_strict and is_ordinary and value.is_cpu:
                self.places[key] = RawBytes(
                    path, torch.empty(0).byte().set_(value.untyped_storage()).numpy()
                )
            if value.is_leaf and value.requires_grad:
                self._gradients.append((path, value, value.grad))
        elif is_generator(value) and not isinstance(value, torch.Generator):
            self.places[key] = Generator(path, value)
        elif isinstance(value, type | ModuleType):
            pass
        elif Contents.can_watch(value):
            self.places[key] = Contents(path, value)
        elif isinstance(value, Iterator):
            self._refuse(f"it can draw from {path}, which is an iterator")
        else:
            with suppress(TypeError):  # it has no buffer
                try:
                    self.places[key] = RawBytes(path, value)
                except (BufferError, ValueError):
                    self._refuse(f"it reads {path}, whose memory cannot be watched")

    def _visit_classes(self, kind: type, reader: Reader) -> None:
        for base in kind.__mro__:
            if not is_library(base.__module__) and (id(base), reader) not in self._visited_classes:
                self._visited_classes.add((id(base), reader))
                (namespace,) = gc.get_referents(vars(base))  # the dict behind the read-only view
                self._visit_entries(namespace, f"{base.__name__}.", reader, base)

    def _visit_entries(
        self,
        entries: dict[str, Any],
        prefix: str,
        reader: Reader,
        holder: Any = None,
        is_any: bool | None = None,
    ) -> None:
        names = reader.names
        if reader.takes_any_attribute if is_any is None else is_any:
            names |= {name for name in entries if not name.startswith("__")} - _CLOCKS
        for name in sorted(names):
            value = entries.get(name, ABSENT)
            if name == "backend" and prefix == "self.":
                continue
            is_bookkeeping = name in BOOKKEEPING and isinstance(holder, nn.Module)
            if value is ABSENT and not _could_appear(name, holder, reader):
                continue
            if not is_bookkeeping and (id(entries), name) not in self.places:
                self.places[id(entries), name] = Entry(prefix + name, entries, name, holder)
            if value is not ABSENT:
                self._visit(value, prefix + name, reader)

    def _refuse(self, reason: str) -> None:
        if self.is_strict:
            raise UntraceableError(reason)


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Afterwards, the users' globals and classes hold what they held."""
    reading = Reading(is_strict=False)
    try:
        with reading.following():
            yield
    finally:
        reading.undo()


def _behind_proxy(value: Any) -> Any:
    return value.__repr__.__self__ if type(value) in weakref.ProxyTypes else value


def _could_appear(name: str, holder: Any, reader: Reader) -> bool:
    """Whether the code would notice an attribute of this name, if one were added."""
    if holder is None or isinstance(holder, type):
        return reader.is_users and holder is not None
    return reader.is_users or (not name.startswith("_") and hasattr(type(holder), name))


def _held_by(value: Any, path: str) -> list[tuple[str, Any]]:
    """What can be taken from it without mentioning a name."""
    if isinstance(value, dict):
        if _is_bookkeeping(path):  # so that a path reads as users write it
            return [(f"{path.rpartition('.')[0]}.{key}", item) for key, item in value.items()]
        return [(f"{path}[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [(f"{path}[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        is_users = not is_library(value.__globals__.get("__name__", ""))
        own = [*cells, (path, value.__defaults__), (path, value.__kwdefaults__)]
        return own if is_users else [(path, getattr(value, "__wrapped__", None))]
    if isinstance(value, weakref.ref):
        return [(f"{path}()", value())]
    if isinstance(value, MethodType):
        return [(path, value.__func__), (path.rpartition(".")[0], value.__self__)]
    if isinstance(value, partial | property | staticmethod | classmethod) or Contents.can_watch(
        value
    ):
        return [(path, item) for item in gc.get_referents(value) if not isinstance(item, type)]
    return []


def _is_bookkeeping(path: str) -> bool:
    return path.rpartition(".")[2] in BOOKKEEPING
