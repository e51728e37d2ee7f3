"""Users' CSV files, as spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

from rl_runner.errors import InputError
from rl_runner.storage.paths import user_path

Rows = dict[int, dict[str, Any]]
"""By their line in the file."""
Numbers = Mapping[str, Callable[[float], bool]]
"""The columns of numbers, each with the test that its values must pass."""
_DELIMITERS = ",;\t|"


def read_rows(key: str, file: str, texts: list[str], numbers: Numbers) -> Rows:
    """The file that the setting `key` names. Every row must fill all these columns."""
    rows, delimiter = _cells_in(key, file, [*texts, *numbers])
    return _with_numbers(file, rows, numbers, delimiter)


def _cells_in(key: str, file: str, columns: list[str]) -> tuple[Rows, str]:
    try:
        text = user_path(file).read_text(encoding="utf-8-sig")
        texts = unicodedata.normalize("NFC", text).split("\n")
        start, delimiter, header = _header_in(file, texts, columns)
        reader = _reader("\n".join(texts[start:]), delimiter)
        numbered = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except UnicodeDecodeError:
        raise InputError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except (OSError, csv.Error) as error:
        raise InputError(f"{key}: {file} cannot be read: {error}") from None
    # Files that were joined repeat their header.
    lines = {line: cells for line, cells in numbered if any(cells) and _names(cells) != header}
    if not lines:
        raise InputError(f"{file} has no rows below its header.")
    rows = {}
    for line, cells in lines.items():
        rows[line] = dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]):
            raise InputError(f"{file}, line {line}: it has more cells than the header.")
        if empty := [name for name in columns if not rows[line].get(name)]:
            raise InputError(f"{file}, line {line}: it has no {empty[0]}.")
    return rows, delimiter


def _header_in(file: str, lines: list[str], columns: list[str]) -> tuple[int, str, list[str]]:
    """Its line's number, its separator and its names. It is the first line that has the columns,
    so a title or a note may stand above it. `csv.Sniffer` is misled by a comma in a column's name.
    """
    nearest: tuple[int, int, list[str]] = (0, 0, [])
    for (number, line), delimiter in product(enumerate(lines, start=1), _DELIMITERS):
        names = _names(next(_reader(line, delimiter), []))
        if (count := sum(names.count(name) == 1 for name in columns)) == len(columns):
            return number, delimiter, names
        nearest = max(nearest, (count, -number, names))
    count, number, names = nearest[0], -nearest[1], nearest[2]
    wrong = next(name for name in columns if names.count(name) != 1)
    found = f"Line {number} is nearest, with {', '.join(names)}." if count else "No line has any."
    raise InputError(
        f"{file} needs one column {wrong}, in a header such as {','.join(columns)}, with commas, "
        f"semicolons, tabs or bars between the cells. {found}"
    )


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _names(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]


def _with_numbers(file: str, rows: Rows, names: Numbers, delimiter: str) -> Rows:
    """A file has one decimal mark: the one under which all its numbers can be read."""
    has_commas = delimiter == ";" or any("," in row[n] for row in rows.values() for n in names)
    readings, faults = list[Rows](), list[tuple[int, str]]()
    for mark in ".," if has_commas else ".":
        read = {
            n: row | {k: _number(row[k], mark, names[k]) for k in names} for n, row in rows.items()
        }
        if fault := next(((n, k) for n in read for k in names if read[n][k] is None), None):
            faults.append(fault)
        else:
            readings.append(read)
    if not readings:
        line, name = max(faults)
        raise InputError(f"{file}, line {line}: {rows[line][name]!r} cannot be read as the {name}.")
    if readings[0] != readings[-1]:
        raise InputError(
            f"{file}: a point or a comma could be its decimal mark. Save it with commas between "
            "the cells, decimal points, and no marks between thousands."
        )
    return readings[0]


def _number(text: str, mark: str, fits: Callable[[float], bool]) -> float | None:
    text = re.sub(r"[\s']", "", text).replace("\N{MINUS SIGN}", "-")
    grouping = "," if mark == "." else "."
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{grouping}]\d{{3}})+([{mark}]\d*)?", text):
        text = text.replace(grouping, "")
    if grouping in text:
        return None
    try:
        number = float(text.replace(mark, ".").removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        return None
    return number if math.isfinite(number) and fits(number) else None
