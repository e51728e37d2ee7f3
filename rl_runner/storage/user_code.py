"""The user's own files that a run uses."""

import ast
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_REFERENCE = re.compile(r"([\w.]+):[\w./-]+")
_NOT_THE_USERS = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))


def user_files(keys: Mapping[str, Any], *used: Any) -> dict[str, Path]:
    """Of the modules that a config names or that define what is `used`, and what those import.

    They are by their path under code/. Installed packages are left out.
    """
    pending, found = [*_named_modules(keys), *(each.__module__ for each in used)], {}
    while pending:
        module = sys.modules.get(name := pending.pop())
        file = Path(str(getattr(module, "__file__", None)))
        place = name.replace(".", "/") + ("/__init__.py" if file.name == "__init__.py" else ".py")
        if place not in found and _is_users(file):
            found[place] = file
            for value in list(vars(module).values()):
                if isinstance(value, ModuleType | type | FunctionType):
                    pending.append(
                        value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
                    )
            pending += [
                name.rpartition(".")[0],
                *_imported_by(file, getattr(module, "__package__", None)),
            ]
    return dict(sorted(found.items()))


def _imported_by(file: Path, package: str | None) -> Iterator[str]:
    """A constant that came by `from x import y` leaves no trace of x in the module."""
    with suppress(OSError, SyntaxError, ImportError):  # it has changed since its import
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                yield resolve_name("." * node.level + (node.module or ""), package)


def _named_modules(value: Any) -> Iterator[str]:
    if isinstance(value, str) and (match := _REFERENCE.fullmatch(value)):
        yield match[1]
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _named_modules(item)


def _is_users(file: Path) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return (
        file.suffix == ".py"
        and not is_installed
        and not any(map(file.is_relative_to, _NOT_THE_USERS))
    )
