"""`mode=report`, and the end of a sweep."""

import json
import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rl_runner.analysis.report import write_report
from rl_runner.cli.compose import Request
from rl_runner.cli.terminal import say
from rl_runner.errors import InputError
from rl_runner.storage.folder import user_path
from rl_runner.system.streams import result_stream

_MOST_ROWS = 40


def report(request: Request) -> None:
    request.require_only("run_dir")
    if request.keys.get("run_dir") is None:
        raise InputError("Say which runs: add run_dir=FOLDER.")
    root = user_path(request.keys["run_dir"]).resolve()
    folder = report_on(root)
    if not result_stream().isatty():
        print(json.dumps({"run_dir": str(root), "report_dir": str(folder)}), file=result_stream())


def report_on(root: Path) -> Path:
    written = write_report(root)
    console = Console(stderr=True, width=None if sys.stderr.isatty() else 200)
    for table in written.tables:
        if not table.rows or table.name == "improvement":
            continue
        shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for index, name in enumerate(table.header):
            is_text = index < table.text_columns
            shown.add_column(Text(name), justify="left" if is_text else "right", overflow="fold")
        for row in table.rows[:_MOST_ROWS]:
            shown.add_row(*map(Text, row))
        console.print(Text(f"\n{table.title}", "bold"), shown, sep="\n")
        if len(table.rows) > _MOST_ROWS:
            say(f"... and {len(table.rows) - _MOST_ROWS} more rows")
        console.print(Text(table.note, "dim"), width=min(console.width, 100))
    say(f"\nReport: {written.folder / 'index.html'}")
    return written.folder
