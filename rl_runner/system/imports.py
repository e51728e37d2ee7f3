"""Code that may not be there: the user's own, named as `module:Class`, and our extras."""

import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeVar

from rl_runner.errors import InputError, did_you_mean
from rl_runner.system.given_classes import KEPT, why_out_of_reach
from rl_runner.system.signatures import signature_of

T = TypeVar("T")


FOLDERS_LEFT_BY_IMPORTS: dict[str, str] = {}
"""For each module that changed the working folder as it was imported, where to."""
BEFORE_USERS_IMPORTS: list[Callable[[], None]] = []


@contextmanager
def staying_in_this_folder() -> Iterator[None]:
    """Afterwards the working folder is this one again."""
    folder = os.getcwd()
    try:
        yield
    finally:
        with suppress(OSError):  # it has been renamed, perhaps with this process in it
            os.chdir(folder)


@contextmanager
def current_folder_importable() -> Iterator[None]:
    folder = os.getcwd()
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)


def import_user_module(name: str, key: str) -> ModuleType:
    """Import the module that the setting `key` names. An error inside it keeps its traceback."""
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{key}: {name!r} is not a module's name. For my_envs.py, write my_envs.")
    for prepare in () if name.startswith(("rl_runner.", "gymnasium.")) else BEFORE_USERS_IMPORTS:
        prepare()
    if name not in sys.modules:
        importlib.invalidate_caches()
    home = os.getcwd()
    with current_folder_importable():
        try:
            with staying_in_this_folder():
                module = importlib.import_module(name)
                if os.getcwd() != home:
                    FOLDERS_LEFT_BY_IMPORTS[name] = os.getcwd()
            return module
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise InputError(
                f"{key}: there is no module {name}, in {os.getcwd()} or installed. "
                "Run from the folder that holds it, or add that folder to PYTHONPATH. "
                "A run keeps a copy of the files that it used in its folder code/."
            ) from None


def import_class(reference: object, base: type[T], key: str) -> type[T]:
    """The class that `reference` names. Nothing is returned that is not a subclass of `base`."""
    if not isinstance(reference, str) or reference.count(":") != 1:
        raise InputError(f"{key} must be written module:Class, not {reference!r}.")
    module_name, name = reference.split(":")
    module = import_user_module(module_name, key)
    found = getattr(module, name, KEPT.get(reference))
    if found is None:
        if reason := why_out_of_reach(reference):
            raise InputError(f"{key}: {reason}")
        public = [item for item in dir(module) if not item.startswith("_")]
        raise InputError(f"{key}: {module_name} has no {name}. {did_you_mean(name, public)}")
    if not (isinstance(found, type) and issubclass(found, base)):
        kind = f"a subclass of {base.__module__.partition('.')[0]}'s {base.__name__}"
        raise InputError(f"{key}: {reference} must be {'a class' if base is object else kind}.")
    return found


def import_listed(
    entries: Any, base: type[T], key: str, first_arguments: int = 0
) -> list[tuple[type[T], dict[str, Any]]]:
    """For a list of {class, kwargs}: each class with its keyword arguments, which it takes."""
    if not isinstance(entries, list | tuple):
        raise InputError(f"{key} must be a list: [{{class: module:Name}}].")
    found = []
    for number, entry in enumerate(entries):
        place = f"{key}[{number}]"
        kwargs = entry.get("kwargs") or {} if isinstance(entry, Mapping) else None
        if not isinstance(kwargs, Mapping) or {*entry} - {"kwargs"} != {"class"}:
            shape = "{class: module:Name, kwargs: {...}}"
            raise InputError(f"{place} must be {shape}, not {entry!r}.")
        listed = import_class(entry["class"], base, f"{place}.class")
        is_plain = listed.__init__ is object.__init__
        signature = signature_of((lambda self: None) if is_plain else listed.__init__)
        try:
            signature.bind("self", *[None] * first_arguments, **kwargs)
        except TypeError as error:
            takes = ", ".join(list(signature.parameters)[1 + first_arguments :]) or "no arguments"
            raise InputError(f"{place}.kwargs: {error}. {listed.__name__} takes {takes}.") from None
        found.append((listed, dict(kwargs)))
    return found


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse, with the command that installs it, unless the extra's modules are there."""
    if not all(map(find_spec, modules)):
        # Not by the package's name: it is not on PyPI, where that name may be a stranger's.
        raise InputError(
            f"{purpose} needs the {extra} extra. "
            f'In your clone of rl_runner, run: pip install ".[{extra}]"'
        )


def import_for_good(name: str) -> None:
    """For the program's start. Searching torch's modules for garbage would take 0.5 seconds."""
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
        finally:
            gc.freeze()
            gc.enable()
