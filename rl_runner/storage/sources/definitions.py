"""Digests of the user's functions, classes and values, as this process holds them.

A notebook has no file, a script's file holds much that a run does not use, and a module can be
changed after its import. So this follows what the run's own objects refer to.
"""

import hashlib
import os
import re
import sys
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
import torch
from gymnasium.envs.registration import EnvSpec

from rl_runner.storage.sources.bytecode import essence, parameters, uses_of
from rl_runner.storage.sources.user_code import (
    TOOLS,
    digest_of,
    is_users,
    module_file,
    outline_in_use,
)
from rl_runner.system.credentials import is_secret
from rl_runner.system.generators import is_generator
from rl_runner.system.object_graph import attributes_of, parts_of

SCRIPT = "__main__"
_REFERENCE = re.compile(r"([\w.]+):([\w./-]+)")
_ATOMS = frozenset({bool, int, complex, bytes, type(None), range, slice, type(...)})
_COLLECTIONS = (list, tuple, deque, set, frozenset)
_METHODS = (FunctionType, staticmethod, classmethod, property)
_ENVS = (gym.Env, gym.vector.VectorEnv)
_BOOKKEEPING = re.compile(r"(?!__self__|__func__)__\w+__|_abc_impl|_np_random\w*|_cached_spec")
_MOST_OBJECTS, _DEEPEST, _DEEPEST_NAME = 200_000, 40, 24
_MOST_SETTINGS = 50
_LEAST_CLOCK_READING = 1000


def users_folders() -> list[str]:
    """The working folder, and those from which the user's modules are imported."""
    folders = [os.path.abspath(folder) for folder in ("", *sys.path)]
    return [folder for folder in dict.fromkeys(folders) if is_users(folder)]


class Definitions:
    """A script's names stand alone, as `Maze.step`, and a module's as `my_envs:Maze.step`."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self.modules: set[str] = set()
        self.functions: set[tuple[str, str]] = set()
        self.texts: set[str] = set()
        """Those that it met, some of which name files."""
        self.variables: set[str] = set()
        self.numbers: dict[str, Any] = {}
        """The owner of each number that a script sets, as a global or an argument."""
        self._hashes: dict[str, set[bytes]] = {}
        self._followed: dict[Any, Any] = {}
        self._pending: deque[tuple[str, Any, Any]] = deque()
        self._folders = sorted(users_folders(), key=len, reverse=True)

    def add(self, name: str, value: Any) -> None:
        """Without a name, it only leads to the classes and modules that it refers to."""
        self._pending.append((name, value, None))
        while self._pending:
            name, value, owner = self._pending.popleft()
            self._name, self._inside, self._room = name, set[int](), _MOST_OBJECTS
            self._hash = hashlib.sha256()
            if is_secret(re.split(r"[.:\[ ]", name)[-1], value):
                continue  # a new key changes no result, and a password's digest can be guessed
            with suppress(Exception):  # a strange object counts as far as it can be read
                self._feed_named(value)
            if name:  # two classes may have one name, as after a cell has been run again
                (hashes := self._hashes.setdefault(name, set())).add(self._hash.digest())
                self.digests[name] = digest_of(b"".join(sorted(hashes)))
            if owner is not None and type(value) in (bool, int, float) and ":" not in name:
                self.numbers[name] = owner

    def _is_new(self, value: Any, *part: str) -> bool:
        is_new = (key := (id(value), *part)) not in self._followed
        self._followed[key] = value  # or another object could take its id
        return is_new

    def _feed_named(self, value: Any) -> None:
        """An object's attributes have a digest each, since running changes only some of them."""
        is_envs = isinstance(value, list) and value and isinstance(value[0], _ENVS)
        is_open = isinstance(value, (*_ENVS, SimpleNamespace)) or is_users_class(type(value))
        is_open |= hasattr(type(value), "transition")  # a tensor env
        if is_envs:
            self._pending += [(f"{self._name}[{n}]", env, None) for n, env in enumerate(value[:4])]
        elif _is_settings(value) and self._name.count("[") < 3:
            self._put(list(value))
            self._pending += [(f"{self._name}[{k!r}]", item, None) for k, item in value.items()]
        elif is_open and not isinstance(value, (*_COLLECTIONS, dict, type, Enum, np.ndarray)):
            self._feed(type(value))
            if self._is_new(value) and self._name.count(".") < _DEEPEST_NAME:
                arguments = parameters(getattr(type(value).__init__, "__code__", None))
                self._pending += [
                    (self._name + step, item, value if step[1:] in arguments else None)
                    for step, item in _own_parts(value)
                ]
        elif isinstance(value, FunctionType):
            self._feed_function(value, is_named=True)
        else:
            self._feed(value)

    def _put(self, *values: Any) -> None:
        self._hash.update(ascii(values).encode())

    def _feed(self, value: Any) -> None:
        kind = type(value)
        if kind in _ATOMS or isinstance(value, np.generic | np.dtype | bytearray):
            self._put(value)
        elif kind is float:  # the time at which something was made says nothing about it
            self._put(None if _is_a_clock_reading(value) else value)
        elif isinstance(value, str | PurePath):
            self._feed_text(str(value))
        elif isinstance(value, type):
            self._feed_class(value)
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            self._put(value.__name__)
        elif id(value) not in self._inside and len(self._inside) < _DEEPEST and self._room > 0:
            self._room -= 1
            self._inside.add(id(value))
            self._feed_object(value)
            self._inside.remove(id(value))

    def _feed_text(self, text: str) -> None:
        self.texts.add(text)
        if match := _REFERENCE.fullmatch(text):
            self.modules.add(match[1])
            self._follow_member(sys.modules.get(match[1]), [match[2]])
        if spec := gym.registry.get(text.rpartition(":")[2]):
            self._follow_spec(spec)
        folder = next((f for f in self._folders if (text + os.sep).startswith(f + os.sep)), "")
        within = text.removeprefix(folder)  # so that a project can be moved
        self._put(None if is_secret("", text) else within)

    def _follow_spec(self, spec: EnvSpec) -> None:
        if self._is_new(spec):
            makers = [spec.entry_point, spec.vector_entry_point, spec.additional_wrappers]
            parts = [*makers, spec.kwargs, spec.max_episode_steps]
            self._pending.append((f"the registration of {spec.id}", parts, None))

    def _feed_object(self, value: Any) -> None:
        self._feed_class(type(value))
        if isinstance(value, FunctionType):
            return self._feed_function(value, is_named=False)
        if isinstance(value, torch.Tensor):
            self._put(value.dtype)
            value = value.detach().cpu()
            value = (value.double() if value.is_floating_point() else value).numpy()
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._put(value.dtype, value.shape)
            return self._hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        parts = _parts_of(value)
        self._put(len(parts))
        if {bool, int, float}.issuperset(map(type, parts)):
            return self._put(parts)
        for part in parts:
            self._feed(part)

    def _feed_class(self, kind: type) -> None:
        self._put(kind.__qualname__)
        if not self._is_new(kind):
            return
        self.modules.add(module := str(kind.__module__))
        if not is_users_class(kind):
            return
        title = _title(module, kind.__qualname__)
        methods = sorted(name for name, item in vars(kind).items() if isinstance(item, _METHODS))
        self._pending.append((title, (kind.__bases__, [m for m in methods if _is_own(m)]), None))
        for name, item in vars(kind).items():
            is_wanted = _is_own(name) if name in methods else not _BOOKKEEPING.fullmatch(name)
            if is_wanted and _counts(module, name, item):
                self._pending.append((f"{title}.{name}", item, kind))

    def _feed_function(self, function: FunctionType, is_named: bool) -> None:
        code, space = function.__code__, function.__globals__
        is_own = _is_users_space(space)
        self.modules.add(space.get("__name__") or SCRIPT)
        self._put(essence(code) if is_own else function.__qualname__)
        names, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
        held = dict(zip(names[::-1], defaults[::-1], strict=False))
        held |= function.__kwdefaults__ or {}
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                cells[name] = cell.cell_contents
        if is_own:
            self._follow_uses(code)
            for kind, name, *steps in uses_of(code).chains:
                if kind == "global" and name in space:
                    self._follow_global(space, name, steps)
                elif kind == "closure" and name in cells:
                    held.update([_narrowed(name, cells[name], steps)])
        if not is_named:
            self._feed(held if is_own else [*cells.values()])
        elif self._is_new(function):
            for name, item in (held if is_own else cells).items():
                self._pending.append((f"{self._name}'s {name}", item, None))

    def _follow_global(self, space: dict[str, Any], name: str, steps: list[Any]) -> None:
        value, module = space[name], space.get("__name__") or SCRIPT
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            self._follow_member(value, steps)
        elif _counts(module, name, value):
            path, value = _narrowed(name, value, steps)
            if self._is_new(space, path):
                is_defined_so = isinstance(value, type) and value.__qualname__ == name
                self._pending.append(("" if is_defined_so else _title(module, path), value, space))

    def _follow_member(self, module: ModuleType | None, steps: list[Any]) -> None:
        space = vars(module) if module else {}
        if steps and steps[0] in space and _is_users_space(space):
            self._follow_global(space, steps[0], steps[1:])

    def _follow_uses(self, code: CodeType) -> None:
        uses = uses_of(code)
        called = {chain[-1] for chain in uses.chains}
        self.functions.update((code.co_filename, name) for name in uses.functions)
        self.variables |= uses.variables
        self.modules |= uses.imports | (uses.texts if "import_module" in called else set())
        self._pending.append(("", sorted(uses.texts), None))
        if {"make", "make_vec"} & called and not gym.registry.keys() & uses.texts:
            for spec in filter(_is_users_spec, list(gym.registry.values())):
                self._follow_spec(spec)  # its id is computed, and may be any of these


def _title(module: str, name: str) -> str:
    name = name.rpartition("<locals>.")[2]
    return name if module == SCRIPT else f"{module}:{name}"


def _is_own(method: str) -> bool:
    return not method.startswith("__annotat")  # Python 3.14 keeps annotations as a function


def _is_a_clock_reading(value: float) -> bool:
    """One from this process's lifetime, with the digits that no setting has."""
    if not value > _LEAST_CLOCK_READING or round(value, 3) == value:
        return False
    age = time.time() - psutil.Process().create_time() + 1
    return any(0 <= clock() - value <= age for clock in (time.time, time.perf_counter))


def _is_settings(value: Any) -> bool:
    return (
        type(value) is dict
        and 0 < len(value) <= _MOST_SETTINGS
        and all(isinstance(key, str) and key.isidentifier() for key in value)
    )


def _is_users_space(space: dict[str, Any]) -> bool:
    return (space.get("__name__") or SCRIPT) == SCRIPT or is_users(space.get("__file__"))


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__ == SCRIPT or is_users(getattr(module, "__file__", None))


def _is_users_spec(spec: EnvSpec) -> bool:
    entry = spec.entry_point
    module = entry if isinstance(entry, str) else getattr(entry, "__module__", "")
    top = re.split("[.:]", module)[0]
    return top == SCRIPT or is_users(module_file(top))


def _counts(module: str, name: str, value: Any) -> bool:
    """A module's text tells most. What it computes, such as a port, may differ in each process."""
    is_code = callable(value) or isinstance(value, _METHODS)
    if module == SCRIPT or is_code or (file := module_file(module)) is None:
        return True
    uses = outline_in_use(module, file).uses
    is_data = isinstance(value, list | tuple | dict) or hasattr(type(value), "__array__")
    return name not in uses.state and (is_data or name in uses.constants)


def _own_parts(value: Any) -> list[tuple[str, Any]]:
    return [part for part in parts_of(value) or () if not _BOOKKEEPING.fullmatch(part[0][1:])]


def _parts_of(value: Any) -> list[Any]:
    home = type(value).__module__
    if not TOOLS.isdisjoint(home.split(".")) or home == "os" or is_generator(value):
        return []
    if home.startswith("rl_runner.native."):  # it only stands for the Python that it traced
        return []
    if isinstance(value, Mapping):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, list | tuple | deque):
        return list(value)
    if home.startswith("pandas") and hasattr(value, "to_csv"):
        return [sys.modules["pandas"].util.hash_pandas_object(value).to_numpy(), [*value.keys()]]
    if isinstance(value, property):
        return [value.fget, value.fset]
    is_decorated = (callable(value) or type(value) is classmethod) and hasattr(value, "__wrapped__")
    if is_decorated and not isinstance(value, MethodType | partial):
        return [value.__wrapped__]  # without what it has cached
    if home.startswith("rl_runner.") and hasattr(value, "algorithm"):  # an agent, as an opponent
        return [value.algorithm.policy.state_dict()]
    if isinstance(value, torch.nn.Module) and home.startswith("rl_runner."):
        return [value.state_dict()]
    return [getattr(value, "__name__", None) if callable(value) else None, *_own_parts(value)]


def _narrowed(name: str, value: Any, steps: list[Any]) -> tuple[str, Any]:
    """Code that reads `args.size` does not rest on `args.total_timesteps`."""
    for step in steps:
        if isinstance(step, tuple) and isinstance(value, Mapping) and step[0] in value:
            name, value = f"{name}[{step[0]!r}]", value[step[0]]
        elif not isinstance(value, type) and step in (attributes := attributes_of(value) or {}):
            name, value = f"{name}.{step}", attributes[step]
        else:
            break
    return name, value
