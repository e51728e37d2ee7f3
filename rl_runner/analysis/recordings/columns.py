"""The names and the cells of a recording's columns."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from rl_runner.spaces import Leaf, as_arrays
from rl_runner.system.credentials import without_secrets

MOST_NUMBERS = 1000
"""An array with more gets no columns."""
_MOST_INFO_COLUMNS = 10_000  # a spreadsheet has 16,384
_DEEPEST_INFO, _MOST_NAMED = 8, 10
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")

Cell = float | str


class Names:
    """Gives out each name once: the keys a.b, and b inside a, would else share one."""

    def __init__(self) -> None:
        self._taken = set[str]()

    def new(self, name: str) -> str:
        name = _writable(name)
        tried = (f"{name} ({number})" if number > 1 else name for number in count(1))
        self._taken.add(free := next(each for each in tried if each not in self._taken))
        return free


class Part(NamedTuple):
    """One array of an observation or an action."""

    name: str
    leaf: Leaf
    columns: list[str]
    """Empty for a large part."""
    is_whole: bool

    @classmethod
    def of(cls, leaf: Leaf, names: Names) -> "Part":
        shape, is_whole = leaf.space.shape, leaf.space.dtype.kind != "f"
        if leaf.image_axes or math.prod(shape) > MOST_NUMBERS:
            # It names a member of a zip file, in which a slash would make a folder.
            return cls(names.new(re.sub(r"[/\\]", "_", leaf.name)), leaf, [], is_whole)
        places = ("".join(f"[{index}]" for index in place) for place in np.ndindex(shape))
        return cls(leaf.name, leaf, [names.new(leaf.name + place) for place in places], is_whole)

    def cells(self, values: np.ndarray) -> list[Cell]:
        """Each is written as the shortest text that reads back as the same double."""
        numbers = values.ravel().tolist()
        return [int(n) if n % 1 == 0 else n for n in numbers] if self.is_whole else numbers

    def described(self) -> dict[str, Any]:
        where = {"columns": self.columns} if self.columns else {"arrays": self.name}
        return {"shape": list(self.leaf.space.shape), **where}


class InfoColumns:
    """A column for each number or text that any step's info has held."""

    def __init__(self, names: Names) -> None:
        self._new_name, self._numbers = names.new, dict[tuple[Any, ...], int]()
        self._shown = lru_cache(1024)(lambda text: _writable(without_secrets(text)))
        self.names: list[str] = []
        self.with_text = set[int]()
        self.left_out: dict[str, str] = {}
        """The reason, for the first few names."""

    def cells(self, info: Mapping[Any, Any]) -> dict[int, Cell]:
        """By the column's number."""
        found: dict[int, Cell] = {}
        self._add(found, info, (), "info")
        return found

    def in_order(self) -> list[int]:
        """Not that of their first steps, which depends on how many envs played side by side."""
        paths = sorted(
            self._numbers,
            key=lambda path: [(0, key) if type(key) is int else (1, str(key)) for key in path],
        )
        return [self._numbers[path] for path in paths]

    def _add(self, found: dict[int, Cell], value: Any, path: tuple[Any, ...], name: str) -> None:
        if hasattr(value, "shape") and hasattr(value, "tolist"):
            if math.prod(value.shape) > MOST_NUMBERS:
                return self._leave_out(name, f"it has over {MOST_NUMBERS:,} numbers")
            array = np.asarray(as_arrays(value))
            value = (array.astype(str) if array.dtype.kind in "mM" else array).tolist()
        if value is None:
            return
        if isinstance(value, int | float):
            self._put(found, value + 0 if isinstance(value, int) else float(value), path, name)
        elif len(path) > _DEEPEST_INFO:
            self._leave_out(name, "it is nested too deep")
        elif isinstance(value, Mapping):
            for key, part in value.items():
                self._add(found, part, (*path, key), f"{name}.{key}")
        elif isinstance(value, list | tuple):
            if len(value) > MOST_NUMBERS:
                return self._leave_out(name, f"it has over {MOST_NUMBERS:,} items")
            for index, part in enumerate(value):
                self._add(found, part, (*path, index), f"{name}[{index}]")
        elif (text := str(value)) == object.__repr__(value):
            self._leave_out(name, "it is neither a number nor text")
        else:
            self._put(found, self._shown(text), path, name)

    def _put(self, found: dict[int, Cell], cell: Cell, path: tuple[Any, ...], name: str) -> None:
        if (number := self._numbers.get(path)) is None:
            if len(self.names) == _MOST_INFO_COLUMNS:
                return self._leave_out(name, f"info has filled {_MOST_INFO_COLUMNS:,} columns")
            number = self._numbers[path] = len(self.names)
            self.names.append(self._new_name(self._shown(name)))
        if isinstance(cell, str):
            self.with_text.add(number)
        found[number] = cell

    def _leave_out(self, name: str, reason: str) -> None:
        if len(self.left_out) < _MOST_NAMED:
            self.left_out[self._shown(name)] = reason


def _writable(text: str) -> str:
    """UTF-8 has no lone surrogates, and readers of CSV files stop at a null."""
    return _UNWRITABLE.sub(lambda found: ascii(found[0])[1:-1], text)
