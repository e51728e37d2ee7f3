"""FOLDER/report/, from the runs in FOLDER."""

from pathlib import Path
from typing import NamedTuple

from rl_runner.analysis.curves import draw_curves
from rl_runner.analysis.formats import to_csv, to_html, to_latex, to_markdown
from rl_runner.analysis.grouping import group_runs
from rl_runner.analysis.reading import read_runs
from rl_runner.analysis.tables import Table, build_tables
from rl_runner.errors import InputError
from rl_runner.storage.atomic import atomic_writer
from rl_runner.storage.folder import make_folder

_OPTIONAL_FILES = ("aggregate.csv", "improvement.csv", "left_out.csv")
_PIXELS_PER_INCH = 120


class Report(NamedTuple):
    folder: Path
    tables: list[Table]


def write_report(root: Path) -> Report:
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    runs = read_runs(root)
    if not runs:
        raise InputError(f"There are no runs in {root}: no folder there has a run.json.")
    study = group_runs(runs)
    tables, curves = build_tables(study), draw_curves(study)
    width = round(curves.inches_wide * _PIXELS_PER_INCH)
    texts = {
        **{f"{table.name}.csv": to_csv(table) for table in tables},
        "summary.md": to_markdown(tables),
        "summary.tex": to_latex(tables),
        "index.html": to_html(root.name, tables, curves.png, curves.caption, width),
    }
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    files |= {"curves.png": curves.png, "curves.pdf": curves.pdf}
    folder = make_folder(root / "report", "run_dir")
    for name in _OPTIONAL_FILES:  # an earlier report's would pass for this one's
        (folder / name).unlink(missing_ok=True)
    for name, contents in files.items():
        with atomic_writer(folder / name) as file:
            file.write(contents)
    return Report(folder, tables)
