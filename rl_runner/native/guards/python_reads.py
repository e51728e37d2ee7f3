"""What Python code reads of the objects that outlive it, found by following it as it runs.

Code reaches an object through a name that it mentions, or through a container. So on entering each
function, every name in that function is looked up in all that the function has been given. That
finds more than is read, and never less: code that puts a name together counts as mentioning all.
"""

import gc
import os
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl_runner.core.torch_internals import MODULE_BOOKKEEPING
from rl_runner.native.guards.places import (
    ABSENT,
    Contents,
    Entry,
    Generator,
    Memo,
    Place,
    RawBytes,
    UnreadableClock,
    item_path,
)
from rl_runner.native.guards.purity import CALLING_UNSEEN, impure_function, is_opaque
from rl_runner.native.guards.readers import Reader, reader_of
from rl_runner.native.trace.nesting import PerhapsOnceError, UntraceableError
from rl_runner.native.trace.tracing import is_library
from rl_runner.system.generators import global_generators, is_generator
from rl_runner.system.object_graph import attributes_of

_MOST_OBJECTS = 50_000
_ATOMS = (bool, int, float, complex, str, bytes, type(None), range, slice, np.generic, torch.dtype)
_WRAPPERS = (partial, property, staticmethod, classmethod)
_MEMOIZED = type(cache(id))
_ASIDE = ("logging", "warnings", "_py_warnings", "rl_runner.system.signals")


class Reading:
    """`places` are those that were read, as they were before. `tensors` are by their path."""

    def __init__(self, roots: dict[str, Any] | None = None) -> None:
        """Without `roots`, by their paths, it only serves to undo: it follows users' code alone,
        takes in tensors' values, and passes over what it cannot watch.
        """
        self.is_strict = roots is not None
        self.places: dict[tuple[int, Any], Place] = {}
        self.tensors: dict[str, Tensor] = {}
        self.outside_kernels: Any = None
        """The owner, while none of its kernels is running."""
        self._gradients: list[tuple[str, Tensor, Tensor | None]] = []
        self._gradients_left: list[str] = []
        self._lasting: dict[int, tuple[Any, str]] = {id(os.environ): (os.environ, "os.environ")}
        self._visited: set[tuple[int, Reader]] = set()
        self._visited_classes: set[tuple[int, Reader]] = set()
        self._is_aside = False
        self._clocks: dict[tuple[int, str], UnreadableClock] = {}
        self._printing: FrameType | None = None
        self._refusal: UntraceableError | None = None
        for path, root in (roots or {}).items():
            self._visit(root, path, Reader())
        for name in ("python", "numpy") if roots else ():
            path = f"the global generator of {name}"
            self.places[0, name] = Generator(path, global_generators()[name])

    @contextmanager
    def following(self) -> Iterator[None]:
        tracer, profiler, collects = sys.gettrace(), sys.getprofile(), gc.isenabled()
        if self.is_strict:
            gc.disable()  # or another object's `__del__` might close a file in the code's name
            sys.setprofile(self._on_compiled_call)
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(tracer)
            # cProfile's is no function, and has to set itself.
            getattr(profiler, "enable", partial(sys.setprofile, profiler))()
            while self._clocks:
                self._clocks.popitem()[1].restore()
            if collects:
                gc.enable()
            if self._refusal:  # even if the code has caught it
                raise self._refusal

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
        for value, path in self._lasting.values():
            if isinstance(value, _MEMOIZED):  # now, with what this call has added
                self.places[id(value), None] = Memo(path, value)
        return paths

    def gradients_among(self, storages: list[torch.UntypedStorage]) -> list[str]:
        """The `.grad`s that the code has set, or that lie in these storages."""
        used = set(map(id, storages))
        dense = [(p, g) for p, _, g in self._gradients if g is not None and not g.is_sparse]
        return self._gradients_left + [
            f"{p}.grad" for p, g in dense if id(g.untyped_storage()) in used
        ]

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._is_aside:
            return None
        # A module sets itself up once, for good, and no number comes from a message or a signal.
        module = frame.f_globals.get("__name__")
        is_importing = module == "importlib._bootstrap" and frame.f_code.co_name == "_find_and_load"
        if is_importing or module in _ASIDE:
            self._is_aside, frame.f_trace_lines = True, False
            return self._on_leaving_aside
        reader = reader_of(frame)
        if reader is None or not (self.is_strict or reader.is_users):
            return None
        given = dict(frame.f_locals)
        reader = reader.given(frozenset(value for value in given.values() if type(value) is str))
        if reader.is_users:
            # It has not promised to keep a kernel's rules, and may do what no trace shows.
            if (owner := self.outside_kernels) is not None and id(owner) in map(id, given.values()):
                self._refuse(f"{frame.f_code.co_name} is a method of your own, without @kernel")
            if "datetime64" in reader.names:  # which takes "now"
                self._refuse_outside("it uses numpy.datetime64")
            self._visit_entries(frame.f_globals, "", reader, is_any=reader.takes_any_global)
            for name in sorted(reader.names & sys.modules.keys()):  # an import inside it
                self._visit(sys.modules[name], name, reader)
        for value in given.values():
            self._visit_passing(value, reader, set())
        frame.f_trace_lines = False
        return self._on_return

    def _on_leaving_aside(self, frame: FrameType, event: str, value: Any) -> Any:
        self._is_aside = event != "return"
        return self._on_leaving_aside

    def _on_compiled_call(self, frame: FrameType, event: str, function: Any) -> None:
        """It refuses before the call is made, so that a trace uses up no message or step."""
        if function is print and (not self._is_aside or frame is self._printing):
            self._is_aside = event == "c_call"
            self._printing = frame if self._is_aside else None
        elif event == "c_call" and not self._is_aside:
            is_ours = frame.f_globals.get("__name__", "").startswith("rl_runner.")
            if not is_ours and (name := impure_function(function)):
                self._refuse_outside(f"it calls {name}")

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
        if reader.is_users and self.is_strict:
            self._look_for_unseen_calls(value, path, reader)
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
            is_bookkeeping = path.rpartition(".")[2] in MODULE_BOOKKEEPING
            inner = reader.without_bookkeeping() if is_bookkeeping else reader
            for part_path, part in _held_by(value, path):
                self._visit(part, part_path, inner)
            if (attributes := attributes_of(value)) is not None:
                self._visit_entries(attributes, f"{path}.", reader, value)
            self._visit_classes(type(value), reader)

    def _look_for_unseen_calls(self, value: Any, path: str, reader: Reader) -> None:
        """A profiler hears only of plain compiled functions that Python code itself calls."""
        if is_opaque(value):
            self._refuse_outside(f"it can use the compiled object {path}")
        if not reader.names.isdisjoint(CALLING_UNSEEN):
            held = vars(value) if isinstance(value, ModuleType) else {}
            for function in [value, *map(held.get, sorted(reader.names))]:
                if name := impure_function(function):
                    self._refuse_outside(f"it can call {name}")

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
            clocks = set(getattr(type(holder), "clock_attributes", ()))
            names |= {name for name in entries if not name.startswith("__")} - clocks
            # To watch these would make every such kernel eager, though hardly any reads them.
            for name in (clocks & entries.keys()) - names:
                key = id(entries), name
                if self.is_strict and key not in self.places and key not in self._clocks:
                    self._clocks[key] = UnreadableClock(entries, name)
        for name in sorted(names):
            if (id(entries), name) in self._clocks:
                self._clocks.pop((id(entries), name)).restore()
            value = entries.get(name, ABSENT)
            if name == "backend" and prefix == "self.":
                continue
            is_bookkeeping = name in MODULE_BOOKKEEPING and isinstance(holder, nn.Module)
            if value is ABSENT and not _could_appear(name, holder, reader):
                continue
            if not is_bookkeeping and (id(entries), name) not in self.places:
                self.places[id(entries), name] = Entry(prefix + name, entries, name, holder)
            if value is not ABSENT:
                self._visit(value, prefix + name, reader)

    def _refuse_outside(self, use: str) -> None:
        self._refuse(
            f"{use}, which may reach the world outside Python. Read such a value beforehand, and "
            "keep it in a tensor",
            PerhapsOnceError,
        )

    def _refuse(self, reason: str, kind: type[UntraceableError] = UntraceableError) -> None:
        if self.is_strict:
            self._refusal = kind(reason)
            raise self._refusal


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Afterwards, the users' globals and classes hold what they held."""
    reading = Reading()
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
        return [(item_path(path, key), item) for key, item in value.items()]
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
    if isinstance(value, _WRAPPERS) or Contents.can_watch(value):
        return [(path, item) for item in gc.get_referents(value) if not isinstance(item, type)]
    return []
