"""Columns that grow and are rearranged where they lie, so that the data is never held twice."""

import math
from bisect import bisect_right

import numpy as np

from rl_runner.datasets.source import Place, spans
from rl_runner.errors import InputError
from rl_runner.system.machine import memory_limit

_SLABS = 4  # a column is rearranged a quarter of its width at a time
_WORKING_BYTES_OF_A_ROW = 16


class Table:
    def __init__(self, name: str, expected_rows: int, row_bytes: int) -> None:
        self.name, self._row_bytes, self.rows = name, row_bytes, 0
        self._require_memory(expected_rows)
        self._room = expected_rows
        self.columns: dict[str, np.ndarray] = {}
        self._starts, self._places = list[int](), list[Place]()

    def append(self, place: Place, **columns: np.ndarray) -> None:
        start, end = self.rows, self.rows + len(columns["acts"])
        if end > self._room:
            self._resize(end + end // 16)
        for name, values in columns.items():
            if name not in self.columns:
                # NumPy asks for huge pages for a new array, and Linux must copy that to resize it.
                self.columns[name] = np.zeros((0, *values.shape[1:]), values.dtype)
                self._resize(self._room)
            self.columns[name][start:end] = values
        self._starts.append(start)
        self._places.append(place)
        self.rows = end

    def trim(self) -> None:
        self._resize(self.rows)

    def place(self, row: int) -> str:
        """Of a row as it was appended."""
        chunk = bisect_right(self._starts, row) - 1
        return self._places[chunk](row - self._starts[chunk])

    def take(self, rows: np.ndarray) -> None:
        """Keep these rows, in this order."""
        self._resize(max(len(rows), self.rows))
        for column in self.columns.values():
            _take_in_place(column, rows)
        self.rows = len(rows)
        self.trim()

    def _resize(self, rows: int) -> None:
        if rows > self._room:
            self._require_memory(rows)
        for column in self.columns.values():
            # No view of a column outlives the step that made it.
            column.resize((rows, *column.shape[1:]), refcheck=False)
        self._room = rows

    def _require_memory(self, rows: int) -> None:
        needed = rows * (self._row_bytes * (1 + 1 / _SLABS) + _WORKING_BYTES_OF_A_ROW)
        if needed > (limit := memory_limit()):
            raise InputError(
                f"{self.name} has about {rows:,} rows, which need {needed / 1e9:,.1f} GB of memory "
                f"to load, and a run may use {limit / 1e9:,.1f} GB here. Use a part of the data."
            )


def _take_in_place(column: np.ndarray, rows: np.ndarray) -> None:
    octets = column.reshape(len(column), -1).view(np.uint8)
    width = max(math.ceil(octets.shape[1] / _SLABS), 4)
    for start in range(0, octets.shape[1], width):
        slab = octets[:, start : start + width]
        items = slab.view(f"V{slab.shape[1]}")[:, 0]
        taken = np.empty(len(rows), items.dtype)
        for span in spans(len(rows), width):  # an index is widened to 8 bytes as it is used
            taken[span] = items[rows[span]]
        items[: len(rows)] = taken
        del taken
