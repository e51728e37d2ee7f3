"""`mode=report`, and the end of a sweep."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rl_runner.analysis import tables
from rl_runner.analysis.report import write_report
from rl_runner.cli.display.terminal import say
from rl_runner.cli.hydra.compose import Request, folders_in, section_in
from rl_runner.config.report_settings import ReportSettings
from rl_runner.errors import InputError
from rl_runner.storage.paths import user_path
from rl_runner.system.streams import result_stream

_MOST_ROWS, _MOST_ROWS_OF_PROSE = 40, 6
_LONGEST_UNBROKEN = 24


def report(request: Request) -> None:
    request.require_only("run_dir", "output_dir", "report")
    if request.keys.get("run_dir") in (None, []):
        raise InputError("Say which runs: add run_dir=FOLDER.")
    roots, named = folders_in(request.keys["run_dir"]), request.keys.get("output_dir")
    if len(roots) > 1 and named is None:
        raise InputError("Say where the report on several folders goes: add output_dir=FOLDER.")
    folder = report_on(
        *roots, folder=named and user_path(str(named)), settings=report_settings(request.keys)
    )
    if not result_stream().isatty():
        run_dir = str(roots[0]) if len(roots) == 1 else list(map(str, roots))
        print(json.dumps({"run_dir": run_dir, "report_dir": str(folder)}), file=result_stream())


def report_settings(keys: Mapping[str, Any]) -> ReportSettings:
    return ReportSettings.from_mapping(section_in(keys, "report"))


def report_on(*roots: Path, **options: Any) -> Path:
    written = write_report(*roots, **options)
    for table in written.tables:
        if table.rows and table.name != "improvement":
            show(table)
    for warning in written.warnings:
        say(f"warning: {warning}")
    say(f"\nReport: {written.folder / 'index.html'}")
    return written.folder


def show(table: tables.Table) -> None:
    console = Console(stderr=True, width=None if sys.stderr.isatty() else 200)
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, name in enumerate(table.header):
        is_text = index < table.text_columns
        is_short = max(len(row[index]) for row in table.rows) <= _LONGEST_UNBROKEN and is_text
        shown.add_column(
            Text(name),
            justify="left" if is_text else "right",
            overflow="fold",
            no_wrap=is_short and index < 2,
        )
    most = _MOST_ROWS_OF_PROSE if table.ends_in_prose else _MOST_ROWS
    for number, row in enumerate(table.rows[:most]):
        shown.add_row(
            *(Text(cell, "bold" * ((number, n) in table.bold)) for n, cell in enumerate(row))
        )
    console.print(Text(f"\n{table.title}", "bold"), shown, sep="\n")
    if len(table.rows) > most:
        say(f"... and {len(table.rows) - most} more rows")
    console.print(Text(table.note, "dim"), width=min(console.width, 100))
