"""A CSV file's columns as chunks of steps."""

import re
import unicodedata
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from rl_runner.analysis.spreadsheets import UnreadableCellError, decimal_marks, under_one_mark
from rl_runner.datasets.sheets.clocks import is_newest_first
from rl_runner.datasets.sheets.numbers import numbers_in
from rl_runner.datasets.sheets.rows import Block, Sheet
from rl_runner.datasets.source import Chunk, first_in, rows_at_once
from rl_runner.errors import InputError

_NO_NAME = re.compile(r"|#[A-Z/0]+[!?]?|nan|NaN|NULL|N/A")
_ROWS_IN_A_BLOCK = 2000  # more would not stay in the cache
_ROWS_FOR_CLOCKS = 2000
_Values = tuple[np.ndarray, np.ndarray]
"""A column for each of the numeric ones, and whether each row has an action."""


@dataclass(frozen=True)
class Columns:
    observation: Sequence[str]
    action: Sequence[str]
    reward: str | None
    episode: str | None
    terminated: str | None
    truncated: str | None = None


class StepReader:
    """Its chunks have one array of observations, with the columns side by side."""

    def __init__(self, path: Path, columns: Columns, other_numbers_in_a_row: int = 0) -> None:
        self.columns = columns
        self._acted = [*columns.action, *filter(None, [columns.reward])]
        self._flags = [*filter(None, [columns.terminated, columns.truncated])]
        self._numeric = [*columns.observation, *self._acted, *self._flags]
        self.sheet = Sheet(path, self._numeric, [*filter(None, [columns.episode])])
        width = len(self.sheet.header) + other_numbers_in_a_row
        self._rows_at_once = min(rows_at_once(width), _ROWS_IN_A_BLOCK)
        self._marks = ""
        self.episode_numbers: dict[str, int] = {}
        with closing(self.chunks(_ROWS_FOR_CLOCKS if width < 1000 else 100)) as sample:
            block, first = next(sample)
        ends = first.terminated | first.truncated | ~first.acts
        self.is_newest_first = is_newest_first(self.sheet, block, first.episodes, ends)

    def chunks(self, rows: int = 0) -> Generator[tuple[Block, Chunk], None, None]:
        columns, observed = self.columns, len(self.columns.observation)
        for block in self.sheet.blocks(rows or self._rows_at_once):
            values, acts = self._values(block)
            reward, terminated, truncated = (
                values[:, self._numeric.index(name)] if name else np.zeros(len(acts))
                for name in (columns.reward, columns.terminated, columns.truncated)
            )
            chunk = Chunk(
                partial(_place, self.sheet.name, block.lines),
                [values[:, :observed]],
                values[:, observed : observed + len(columns.action)],
                reward,
                terminated == 1,
                truncated == 1,
                acts,
                self._episodes(block, columns.episode) if columns.episode else None,
            )
            yield block, chunk

    def cells(self, block: Block, name: str) -> list[str]:
        return block.columns[self.sheet.places[name]]

    def _values(self, block: Block) -> _Values:
        cells = [self.cells(block, name) for name in self._numeric]
        marks = self._marks or decimal_marks(self.sheet.delimiter, map("".join, cells))
        read = partial(self._read, block.lines, cells)
        left, values = under_one_mark(self.sheet.name, marks, read, _are_equal)
        # Whole numbers leave the mark open.
        if not self._marks and len(left) == 1 and any(left in "".join(each) for each in cells):
            self._marks = left
        return values

    def _read(self, lines: Sequence[int], cells: list[list[str]], mark: str) -> _Values:
        values = np.column_stack([numbers_in(each, mark) for each in cells])
        faults, acts = ~np.isfinite(values), np.ones(len(values), bool)
        first, flags = len(self.columns.observation), len(cells) - len(self._flags)
        faults[:, flags:] = (values[:, flags:] != 0) & (values[:, flags:] != 1)
        for row in np.flatnonzero(faults[:, first]).tolist():
            are_empty = [not column[row].strip() for column in cells[first:]]
            if all(are_empty[: len(self._acted)]):
                acts[row] = False
                faults[row, first:] &= np.logical_not(are_empty)
        if fault := first_in(faults):
            row, column = fault
            cell = cells[column][row].strip()
            wanted = "0, 1, true or false" if column >= flags else "a finite number"
            if np.isfinite(numbers_in([cell], ".,".replace(mark, ""))[0]) and column < flags:
                wanted = f"a number with the file's decimal mark {mark!r}"
            raise UnreadableCellError(
                lines[row],
                f"{_place(self.sheet.name, lines, row)}: {self._numeric[column]} is "
                f"{repr(cell) if cell else 'empty'}, and must be {wanted}.",
            )
        return values, acts

    def _episodes(self, block: Block, column: str) -> np.ndarray:
        cells, known = self.cells(block, column), self.episode_numbers
        numbers = dict.fromkeys(cells, 0)
        for cell in numbers:
            if _NO_NAME.fullmatch(name := unicodedata.normalize("NFC", cell.strip())):
                raise InputError(
                    f"{_place(self.sheet.name, block.lines, cells.index(cell))}: {column} is "
                    f"{repr(name) if name else 'empty'}, and must name the row's episode."
                )
            numbers[cell] = known.setdefault(name, len(known))
        return np.fromiter(map(numbers.__getitem__, cells), np.int32, len(cells))


def _are_equal(first: _Values, second: _Values) -> bool:
    return np.array_equal(first[0], second[0], equal_nan=True)


def _place(file: str, lines: Sequence[int], row: int) -> str:
    return f"{file}, line {lines[row]}"
