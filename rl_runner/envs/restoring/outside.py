"""What an env's code keeps outside the env: in classes, modules, default arguments and closures."""

import secrets
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import count
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import Space

from rl_runner.envs.layers import layers_in
from rl_runner.system.generators import bookmark_of, is_generator
from rl_runner.system.object_graph import Held, attributes_of, differing, fingerprint, walk
from rl_runner.system.own_state import has_own_state

_LIBRARIES = frozenset({"gymnasium", "rl_runner", "numpy", "torch", *sys.stdlib_module_names})
_CODE = (type, FunctionType)
_CACHED = type(cache(int))
_CONTAINERS = (list, dict, set, deque)
_PASSAGES = (tuple, frozenset, CellType, MethodType, partial, SimpleNamespace)
# Beyond these, it is taken for a data set, which would take seconds to read.
_MOST_BYTES, _MOST_ITEMS, _ALWAYS_READ = 2**22, 50_000, 100
_COST_OF_A_PART = 25  # of a dict or of a row, in items of a flat list

Place = tuple[Any, str]
"""A class, a module or an object, and a name in it."""


class Outside:
    """It follows the names in the code of an env's classes, and of the `makers` of the env.

    It stays within the user's files and the packages of those classes.
    """

    def __init__(self, env: Any = None, makers: Iterable[Any] = (), trusting: bool = False) -> None:
        """If `trusting`, a layer that saves itself is left out."""
        self.layers = [] if env is None else layers_in(env, inside_too=True)
        self.trusted = [type(each) for each in self.layers if trusting and has_own_state(each)]
        self.owners = [*map(type, self.layers), *makers]
        modules = (getattr(owner, "__module__", None) or "" for owner in self.owners)
        self.packages = {module.partition(".")[0] for module in modules} - _LIBRARIES
        self._first: dict[str, int] = {}

    def checksums(self, env: Any) -> dict[str, int]:
        """By path, of all but generators, and of what `env` itself holds."""
        held = _Survey(self, {f"env.{name}": value for name, value in vars(env).items()}).held
        return fingerprint(_readable(i, _path_of(i)) for i in held if not is_generator(i.value))

    def bookmark(self) -> Callable[[], None]:
        """Gives a function that puts it all back as it is now.

        If by then a name that is None or false has been set, or a function under `functools.cache`
        has run, all stays as it is. The env may have filled a table, and will not do so again.
        """
        survey = _Survey(self)
        marks = [
            *(mark_of_name(place) for place, value in survey.places.items() if _is_set(value)),
            *map(_mark_of_contents, survey.holders),
        ]
        unset = [place for place, value in survey.places.items() if not _is_set(value)]

        def loads() -> list[int]:
            misses = [function.cache_info().misses for function in survey.cached]
            return misses + [_is_set(vars(holder).get(name)) for holder, name in unset]

        before = loads()
        return lambda: go_back(marks if loads() == before else ())

    def generators(self) -> tuple[list[Any], list[Place]]:
        """Those in it, also in spaces, and the names that hold them."""
        survey = _Survey(self, passages=(*_PASSAGES, Space))
        places = [place for place, value in survey.places.items() if is_generator(value)]
        for holder in survey.holders:
            parts = attributes_of(holder) or {}
            places += [(holder, name) for name, part in parts.items() if is_generator(part)]
        return [item.value for item in survey.held if is_generator(item.value)], places

    def start_watching(self) -> None:
        self._first = self._by_name()

    def changes(self) -> dict[str, int]:
        """Checksums of what has changed since `start_watching`."""
        now = self._by_name()
        return {name: now.get(name, 0) for name in differing(self._first, now)}

    def unlike(self, changes: Mapping[str, int]) -> list[str]:
        """Of the `changes` in another process, those that have not come about in this one."""
        now = self._by_name() if changes else {}
        return [name for name, checksum in changes.items() if now.get(name, 0) != checksum]

    def _by_name(self) -> dict[str, int]:
        held = _Survey(self).held
        # Nothing shows how far an iterator has come, so it is never as it was.
        moving = {i.attribute: secrets.randbits(32) for i in held if _is_unreadable_iterator(i)}
        return fingerprint([_readable(item, item.attribute) for item in held]) | moving


class _Survey:
    def __init__(
        self, outside: Outside, also: Mapping[str, Any] | None = None, passages: Any = _PASSAGES
    ) -> None:
        self.packages, self.items_left, self.passages = outside.packages, _MOST_ITEMS, passages
        self.places: dict[Place, Any] = {}
        self.holders: list[Any] = []
        """The containers, arrays, objects and generators on the way."""
        self.held: list[Held] = []
        self.cached: list[Any] = []
        self._roots, self._seen = dict(also or {}), set(map(id, outside.trusted))
        for number, owner in enumerate(outside.owners):
            self._take(f"factory{number}" if "factory" in self._roots else "factory", owner)
        while self._roots:
            roots, self._roots = self._roots, {}
            self.held += walk(roots, [*outside.layers, *self.holders], enters=self._enters)

    def _take(self, name: str, value: Any) -> None:
        if isinstance(value, _CODE):
            self._follow(value)
        elif type(value) is _CACHED:
            self.cached.append(value)
        elif not isinstance(value, ModuleType):
            self._roots[name] = value

    def _follow(self, owner: Any) -> None:
        if id(owner) in self._seen:
            return
        self._seen.add(id(owner))
        if isinstance(owner, type):
            for base in owner.__bases__:
                self._follow(base)
            if self._is_followed(owner.__module__):
                self._read_class(owner)
        elif self._is_followed(owner.__globals__.get("__name__")):
            self._read_function(owner)
        elif isinstance(inner := vars(owner).get("__wrapped__"), FunctionType):
            self._follow(inner)

    def _read_class(self, owner: type) -> None:
        for name, value in list(vars(owner).items()):
            if type(value) in (staticmethod, classmethod, property):
                value = value.fget if type(value) is property else value.__func__
            if isinstance(value, FunctionType | _CACHED):
                self._take(name, value)
            elif not name.startswith("__"):
                self._take_place(owner, name, f"{owner.__name__}.{name}")

    def _read_function(self, function: Any) -> None:
        code, title = function.__code__, function.__qualname__.replace(".<locals>", "")
        names = _names_in(code)
        last = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(last, reversed(function.__defaults__ or ()), strict=False))
        for name, value in (defaults | (function.__kwdefaults__ or {})).items():
            self._take(f"{title}({name}=...)", value)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                is_code = isinstance(cell.cell_contents, _CODE)
                self._take(f"{name} in {title}", cell.cell_contents if is_code else cell)
        if vars(function):
            self._take(title, vars(function))
        modules = [*filter(None, map(sys.modules.get, (function.__globals__["__name__"], *names)))]
        for module in modules:  # which grows by those that it names, as in `settings.LEVEL`
            if isinstance(module, ModuleType) and self._is_followed(module.__name__):
                for name in filter(vars(module).__contains__, names):
                    if not isinstance(value := vars(module)[name], ModuleType):
                        self._take_place(module, name, f"{module.__name__}.{name}")
                    elif value not in modules:
                        modules.append(value)

    def _take_place(self, holder: Any, name: str, title: str) -> None:
        if (holder, name) not in self.places:
            self.places[holder, name] = value = vars(holder)[name]
            self._take(title, value)

    def _enters(self, value: Any) -> bool:
        kind = type(value)
        if kind in (FunctionType, _CACHED):
            self._take("", value)
            return False
        if issubclass(kind, np.ndarray) or hasattr(kind, "untyped_storage"):
            is_entered = value.nbytes <= _MOST_BYTES
        elif issubclass(kind, (*_CONTAINERS, tuple)):
            cost = _cost_of(value)
            is_entered = len(value) <= _ALWAYS_READ or cost <= self.items_left
            self.items_left -= cost * (cost <= self.items_left)
        elif is_entered := self._is_followed(kind.__module__):
            self._follow(kind)
        else:
            is_iterator = issubclass(kind, Iterator) and not hasattr(kind, "fileno")
            is_entered = issubclass(kind, self.passages) or is_generator(value) or is_iterator
        if is_entered:
            self.holders.append(value)
        return bool(is_entered)

    def _is_followed(self, module: Any) -> bool:
        package = str(module).partition(".")[0]
        if package in self.packages or package == "__main__":
            return True
        file = None if package in _LIBRARIES else getattr(sys.modules.get(module), "__file__", None)
        return file is not None and "-packages" not in file


def go_back(marks: Iterable[Callable[[], None]]) -> None:
    for mark in marks:
        mark()


def _cost_of(container: Any) -> int:
    """Of reading it, if all its items are like the first."""
    first = next(iter(container.values() if isinstance(container, dict) else container), None)
    parts = first if isinstance(first, dict) else attributes_of(first) or {}
    is_flat = not isinstance(container, dict) and isinstance(first, int | float | str)
    return len(container) * (1 if is_flat else _COST_OF_A_PART * (1 + len(parts)))


@lru_cache(4096)
def _names_in(code: CodeType) -> list[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return sorted(set(code.co_names).union(*inner))


def _path_of(item: Held) -> str:
    """A list that has grown is another place, while one that is written to stays the same."""
    return f"{item.path}[:{len(item.value)}]" if isinstance(item.value, _CONTAINERS) else item.path


def _is_set(value: Any) -> bool:
    return value is not None and value is not False


def _readable(item: Held, name: str) -> Held:
    is_count = type(item.value) is count  # whose repr says where it stands
    return item._replace(attribute=name, is_opaque=item.is_opaque and not is_count)


def _is_unreadable_iterator(item: Held) -> bool:
    return item.is_opaque and isinstance(item.value, Iterator) and type(item.value) is not count


def mark_of_name(place: Place) -> Callable[[], None]:
    holder, name = place
    if name not in vars(holder):
        return lambda: delattr(holder, name) if name in vars(holder) else None
    value = vars(holder)[name]
    return lambda: None if vars(holder).get(name) is value else setattr(holder, name, value)


def _mark_of_contents(holder: Any) -> Callable[[], None]:
    if is_generator(holder):
        return bookmark_of(holder)
    if isinstance(holder, np.ndarray):
        return partial(_rewrite, holder, holder.copy())
    if isinstance(holder, CellType):
        with suppress(ValueError):
            return partial(setattr, holder, "cell_contents", holder.cell_contents)
    contents = holder if isinstance(holder, _CONTAINERS) else attributes_of(holder)
    if contents is None:
        return lambda: None
    saved = dict(contents) if isinstance(contents, dict) else list(contents)
    return partial(_refill, contents, saved)


def _rewrite(array: np.ndarray, saved: np.ndarray) -> None:
    if array.flags.writeable and array.shape == saved.shape and array.tobytes() != saved.tobytes():
        np.copyto(array, saved)


def _refill(contents: Any, saved: Any) -> None:
    def identities(items: Any) -> list[int]:
        return list(map(id, [*items, *items.values()] if isinstance(items, dict) else items))

    if identities(contents) != identities(saved):
        contents.clear()
        (contents.update if isinstance(contents, dict | set) else contents.extend)(saved)
