"""Users' CSV files, as spreadsheets save them."""

import csv
import io
import math
import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, TextIO, TypeVar

from rl_runner.errors import InputError, did_you_mean
from rl_runner.storage.paths import user_path

Rows = dict[int, dict[str, Any]]
"""By their line in the file."""
Numbers = Mapping[str, Callable[[float], bool]]
"""The columns of numbers, each with the test that its values must pass."""
T = TypeVar("T")
_DELIMITERS = ",;\t|"
_LINES_OF_A_TITLE = 10


def read_rows(key: str, file: str, texts: list[str], numbers: Numbers) -> Rows:
    """The file that the setting `key` names. Every row must fill all these columns."""
    rows, delimiter = _cells_in(key, file, [*texts, *numbers])
    return _with_numbers(file, rows, numbers, delimiter)


@contextmanager
def opened_text(key: str, file: str) -> Iterator[TextIO]:
    """What goes wrong while it is read is refused by its cause."""
    try:
        with user_path(file).open(encoding="utf-8-sig") as text:
            yield text
    except UnicodeDecodeError:
        raise InputError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except (OSError, csv.Error) as error:
        raise InputError(f"{key}: {file} cannot be read: {error}") from None


def _cells_in(key: str, file: str, columns: list[str]) -> tuple[Rows, str]:
    with opened_text(key, file) as text:
        texts = unicodedata.normalize("NFC", text.read()).split("\n")
        start, delimiter, header = header_in(file, texts, columns)
        reader = cell_reader(io.StringIO("\n".join(texts[start:])), delimiter)
        numbered = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    # Files that were joined repeat their header.
    lines = {n: cells for n, cells in numbered if any(cells) and plain_names(cells) != header}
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


def plain_names(cells: Sequence[str]) -> list[str]:
    """Whatever their case and spaces. Files that were joined have byte order marks inside."""
    texts = (unicodedata.normalize("NFC", cell).lstrip("\ufeff") for cell in cells)
    return ["_".join(text.lower().split()) for text in texts]


def header_in(
    file: str,
    lines: list[str],
    columns: list[str],
    spelt: Callable[[Sequence[str]], list[str]] = plain_names,
) -> tuple[int, str, list[str]]:
    """Its line's number, its separator and its names. It is the first line that has the columns,
    so a title or a note may stand above it. `csv.Sniffer` is misled by a comma in a column's name.
    """
    nearest: tuple[int, int, list[str]] = (0, 0, [])
    every_name = set[str]()
    for (number, line), delimiter in product(enumerate(lines, start=1), _DELIMITERS):
        names = spelt(next(cell_reader([line], delimiter), []))
        counts = Counter(names)
        if (count := sum(counts[name] == 1 for name in columns)) == len(columns):
            return number, delimiter, names
        nearest = max(nearest, (count, -number, names))
        every_name.update(names if number <= _LINES_OF_A_TITLE else ())
    count, number, names = nearest[0], -nearest[1], nearest[2]
    wrong = next(name for name in columns if names.count(name) != 1)
    found = f"Line {number} is nearest, with {', '.join(names)}." if count else "No line has any."
    unused = (set(names) if count else every_name) - set(columns)
    advice = "" if wrong in names else did_you_mean(wrong, unused, only_if_near=True)
    raise InputError(
        f"{file} needs one column {wrong}, in a header such as {','.join(columns)}, with commas, "
        f"semicolons, tabs or bars between the cells. {found} {advice}".strip()
    )


def cell_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


class UnreadableCellError(InputError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def decimal_marks(delimiter: str, numbers: Iterable[str]) -> str:
    """Those that a file with these numbers may have."""
    return ".," if delimiter == ";" or any("," in text for text in numbers) else "."


def under_one_mark(
    file: str, marks: str, read: Callable[[str], T], same: Callable[[T, T], bool] = operator.eq
) -> tuple[str, T]:
    """A file has one decimal mark: the one under which `read` meets no UnreadableCellError.

    The marks that are still possible come back with the reading.
    """
    readings, faults = dict[str, T](), list[UnreadableCellError]()
    for mark in marks:
        try:
            readings[mark] = read(mark)
        except UnreadableCellError as fault:
            faults.append(fault)
    if not readings:
        raise InputError(str(max(faults, key=lambda fault: (fault.line, str(fault)))))
    first, *others = readings.values()
    if others and not same(first, others[0]):
        raise InputError(
            f"{file}: a point or a comma could be its decimal mark. Save it with commas between "
            "the cells, decimal points, and no marks between thousands."
        )
    return "".join(readings), first


def _with_numbers(file: str, rows: Rows, names: Numbers, delimiter: str) -> Rows:
    def number_at(line: int, name: str, mark: str) -> float:
        number = number_in(text := rows[line][name], mark)
        if number is None or not names[name](number):
            message = f"{file}, line {line}: {text!r} cannot be read as the {name}."
            raise UnreadableCellError(line, message)
        return number

    def read(mark: str) -> Rows:
        return {n: row | {k: number_at(n, k, mark) for k in names} for n, row in rows.items()}

    marks = decimal_marks(delimiter, (row[name] for row in rows.values() for name in names))
    return under_one_mark(file, marks, read)[1]


def number_in(text: str, mark: str) -> float | None:
    text = re.sub(r"[\s']", "", text).replace("\N{MINUS SIGN}", "-")
    grouping = "," if mark == "." else "."
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{grouping}]\d{{3}})+([{mark}]\d*)?", text):
        text = text.replace(grouping, "")
    if grouping in text or "_" in text:
        return None
    try:
        number = float(text.replace(mark, ".").removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
