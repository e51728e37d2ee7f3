"""The rows below a CSV file's header, without those that hold no data."""

import csv
import re
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import accumulate, chain, islice
from operator import iadd
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rl_runner.analysis.spreadsheets import cell_reader, header_in, opened_text, plain_names
from rl_runner.datasets.sheets.numbers import is_value
from rl_runner.errors import InputError

_KEY = "data.path"
_LINES_UP_TO_THE_HEADER, _SAMPLED_BYTES = 200, 2**16
_STARTS_OF_NUMBERS = frozenset("-0123456789")
_SUMMARY = re.compile(r"(grand )?total|sum|average|mean", re.IGNORECASE)


class Block(NamedTuple):
    lines: Sequence[int]
    """Where each row begins in the file."""
    columns: list[list[str]]
    """All of the header's."""


class Sheet:
    """`numeric` are the columns that hold numbers, and `texts` the others that are needed."""

    def __init__(self, path: Path, numeric: Sequence[str], texts: Sequence[str]) -> None:
        self.path, self.name, self.notes = path, str(path), list[str]()
        wanted = list(dict.fromkeys([*numeric, *texts]))
        with opened_text(_KEY, self.name) as text:
            top = list(islice(text, _LINES_UP_TO_THE_HEADER))
            self._start, self.delimiter, self.places = _header(self.name, top, wanted)
            *title, header = (next(cell_reader([x], self.delimiter)) for x in top[: self._start])
        self.header = header[: len(_trimmed(header))]
        self._numeric = [self.places[name] for name in numeric]
        # Files that were joined repeat all that stands above their data.
        self._repeated = {_trimmed(row) for row in (header, *title)} | {()}

    def estimated_rows(self) -> int:
        """From the lengths of lines in a few places, so that no file takes long to refuse."""
        size, lines, sampled = self.path.stat().st_size, 0, 1
        with self.path.open("rb") as file:
            for start in range(0, size, max(size // 16, _SAMPLED_BYTES)):
                file.seek(start)
                sample = file.read(_SAMPLED_BYTES)
                lines += max(sample.count(b"\n"), sample.count(b"\r"))
                sampled += len(sample)
        return 1 + size * lines // sampled

    def blocks(self, rows_at_once: int) -> Generator[Block, None, None]:
        last: tuple[int, list[str]] | None = None
        with opened_text(_KEY, self.name) as text:
            # Strict, since a quote that is never closed would swallow the rows after it.
            reader = cell_reader(islice(text, self._start, None), self.delimiter, strict=True)
            while True:
                first, rows = self._start + reader.line_num + 1, list[list[str]]()
                try:
                    rows.extend(islice(reader, rows_at_once))
                except csv.Error as error:
                    raise InputError(
                        f"{self.name}, line {_lines_of(rows, first)[-1]}: {error}. Look for a "
                        "quote that is not closed at the end of its cell."
                    ) from None
                if not rows:
                    break
                lines: Sequence[int] = range(first, self._start + reader.line_num + 1)
                if len(lines) != len(rows):
                    lines = _lines_of(rows, first)[:-1]
                lines, rows = self._data_in(lines, rows, is_first=last is None)
                if rows:
                    last = lines[-1], rows[-1]
                    cells, width = reduce(iadd, rows, list[str]()), len(self.header)
                    columns = [cells[place::width] for place in range(width)]
                    yield Block(lines if type(lines) is range else _compact(lines), columns)
        if last is None:
            raise InputError(f"{self.name} has no rows below its header.")
        if words := [cell for cell in last[1] if _SUMMARY.fullmatch(cell.strip(" :"))]:
            raise InputError(f"{self.name}, line {last[0]}: delete this row of {words[0]!r}.")

    def _data_in(
        self, lines: Sequence[int], rows: list[list[str]], is_first: bool
    ) -> tuple[Sequence[int], list[list[str]]]:
        width, column = len(self.header), self._numeric[0]
        heading, dropped = self.header[column], set[int]()
        odd = [
            n
            for n, row in enumerate(rows)
            if len(row) != width
            or (cell := row[column])[:1] not in _STARTS_OF_NUMBERS
            or cell == heading
        ]
        for n in chain([0] if is_first and odd[:1] != [0] else [], odd):
            row = rows[n]
            if any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"{self.name}, line {lines[n]}: it has more cells than the header."
                )
            row[width:] = [""] * (width - len(row))
            cells = [row[place] for place in self._numeric]
            if row[column] != heading and is_value(cells[0]):
                continue
            if _trimmed(row) in self._repeated:
                dropped.add(n)
            elif is_first and n == len(dropped) and not any(map(is_value, cells)):
                self.notes.append(f"Left out: line {lines[n]}, which has no numbers, as units.")
                self._repeated.add(_trimmed(row))
                dropped.add(n)
        if not dropped:
            return lines, rows
        kept = [n for n in range(len(rows)) if n not in dropped]
        return [lines[n] for n in kept], [rows[n] for n in kept]


def _header(file: str, top: list[str], wanted: list[str]) -> tuple[int, str, dict[str, int]]:
    """Names are first taken to the letter, since T and t may be two columns."""
    with suppress(InputError):
        line, delimiter, names = header_in(file, top, wanted, list)
        return line, delimiter, _places(wanted, wanted, names)
    line, delimiter, names = header_in(file, top, plain := plain_names(wanted))
    return line, delimiter, _places(wanted, plain, names)


def _places(wanted: list[str], spelt: list[str], names: list[str]) -> dict[str, int]:
    places = {name: place for place, name in enumerate(names)}
    return {name: places[spelling] for name, spelling in zip(wanted, spelt, strict=True)}


def _trimmed(row: list[str]) -> tuple[str, ...]:
    names = [name.strip('"') for name in plain_names(row)]
    while names and not names[-1]:
        names.pop()
    return tuple(names)


def _lines_of(rows: list[list[str]], first: int) -> list[int]:
    """With one more, for the row after them. A quoted cell may span lines."""
    return list(accumulate((1 + "".join(row).count("\n") for row in rows), initial=first))


def _compact(lines: Sequence[int]) -> Sequence[int]:
    """They are kept for later messages."""
    return np.array(lines, np.min_scalar_type(lines[-1])).data
