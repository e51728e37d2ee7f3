"""Other tools' results, from CSV files as spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Iterator

from rl_runner.analysis.reading import RunRecord
from rl_runner.config.report_settings import ReportSettings
from rl_runner.errors import InputError
from rl_runner.storage.folder import user_path


def read_extra(settings: ReportSettings) -> list[RunRecord]:
    """A run for each label, env and seed."""
    runs: dict[tuple[str, str, int], RunRecord] = {}
    place = "step" if settings.x == "global_step" else "wall_time"
    columns = list(dict.fromkeys(["label", "env", "seed", "step", "value", place]))
    for file in [settings.extra] if isinstance(settings.extra, str) else settings.extra:
        for line, row in _rows_in(file, columns):
            label, env, seed = row["label"], row["env"], int(row["seed"])
            keys = {"algo.name": label, "env.id": env, "seed": seed}
            run = runs.setdefault(
                (label, env, seed),
                RunRecord(f"{file}: {label}, seed {seed}", "finished", settings=keys),
            )
            if row[place] in run.curve:
                raise InputError(
                    f"{file}, line {line}: {label} on {env} has this seed and {place} twice."
                )
            run.curve[row[place]] = row["value"]
            if row["step"] >= run.step and settings.y == settings.score:
                run.step, run.score = int(row["step"]), row["value"]
    return list(runs.values())


def _rows_in(file: str, columns: list[str]) -> Iterator[tuple[int, dict]]:
    try:
        text = user_path(file).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"report.extra: {file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(
            f'report.extra: {file} is not UTF-8 text. Save it as "CSV UTF-8".'
        ) from None
    text = re.sub(r"\Asep=.", "", text)  # Excel's hint
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = [
        (reader.line_num, [cell.strip() for cell in cells])
        for cells in reader
        if "".join(cells).strip()
    ]
    header = [name.lower() for name in lines[0][1]] if lines else []
    if missing := [name for name in columns if name not in header]:
        raise InputError(
            f"report.extra: {file} has no column {missing[0]}. It needs {', '.join(columns)}."
        )
    if len(lines) == 1:
        raise InputError(f"report.extra: {file} has no rows below its header.")
    for line, cells in lines[1:]:
        row: dict = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]):
            raise InputError(f"{file}, line {line}: it has more cells than the header.")
        for name in columns:
            value = (
                row[name]
                if name in ("label", "env")
                else _number(row[name], delimiter, name in ("seed", "step"))
            )
            if value in ("", None):
                raise InputError(
                    f"{file}, line {line}: {row[name]!r} cannot be read as the {name}."
                )
            row[name] = value
        yield line, row


def _number(text: str, delimiter: str, is_whole: bool) -> float | None:
    """Where semicolons part the cells, a comma is the decimal mark."""
    text = re.sub(r"[\s']", "", text).replace("\N{MINUS SIGN}", "-")
    if is_whole and re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text):
        text = re.sub("[.,]", "", text)
    elif delimiter != "," and re.fullmatch(
        r"[-+]?(\d*|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?", text
    ):
        text = text.replace(".", "").replace(",", ".")
    elif re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text):
        text = text.replace(",", "")
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return number if math.isfinite(number) and not (is_whole and number % 1) else None
