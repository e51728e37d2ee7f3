"""Columns of cells as numbers."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from rl_runner.analysis.spreadsheets import number_in

_FLAGS = {"true": 1.0, "yes": 1.0, "on": 1.0, "false": 0.0, "no": 0.0, "off": 0.0}


def numbers_in(cells: Sequence[str], mark: str) -> np.ndarray:
    """NaN for a cell that holds none."""
    joined = "\0".join(cells)
    if ("," if mark == "." else ".") not in joined and "_" not in joined:
        plain = joined.replace(",", ".").split("\0") if mark == "," else cells
        with suppress(ValueError):
            filled = [cell or "nan" for cell in plain] if "" in plain else plain
            return np.fromiter(map(float, filled), float).reshape(len(cells))
    return np.array([value_in(cell, mark) for cell in cells])


@lru_cache(1024)
def value_in(cell: str, mark: str) -> float:
    number = _FLAGS.get(cell.strip().lower())
    number = number_in(cell, mark) if number is None else number
    return math.nan if number is None else number


def is_value(cell: str) -> bool:
    return any(not math.isnan(value_in(cell, mark)) for mark in ".,")
