"""A report's files, from the runs in some folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rl_runner.analysis.aggregates import Aggregate
from rl_runner.analysis.figures.across_envs import draw_aggregates
from rl_runner.analysis.figures.learning_curves import draw_curves
from rl_runner.analysis.figures.panels import Picture, Styles
from rl_runner.analysis.figures.search import describe_search
from rl_runner.analysis.formats import csv_text, to_csv, to_html, to_latex, to_markdown
from rl_runner.analysis.grouping import group_runs, text_of
from rl_runner.analysis.letters import advice_for_latex
from rl_runner.analysis.other_tools import read_extra
from rl_runner.analysis.reading import RunRecord, read_for_a_report, rows_of
from rl_runner.analysis.tables import Table, build_tables
from rl_runner.config.keys import flatten
from rl_runner.config.report_settings import RETURN, ReportSettings
from rl_runner.errors import InputError, did_you_mean
from rl_runner.storage.atomic import atomic_writer
from rl_runner.storage.paths import make_folder
from rl_runner.storage.study_file import TRIALS_NAME, read_study

_OPTIONAL_FILES = (
    *(f"{table}.csv" for table in ("aggregate", "improvement", "findings", "left_out")),
    *(f"{name}.{kind}" for name in ("iqm_curve", "profiles") for kind in ("png", "pdf", "csv")),
)
_DEFAULTS = ReportSettings()


class Report(NamedTuple):
    folder: Path
    tables: list[Table]
    warnings: list[str]


def write_report(
    *roots: Path, folder: Path | None = None, settings: ReportSettings = _DEFAULTS
) -> Report:
    """Into `folder`, or else the first root's `report`. A study's runs are those on fresh seeds."""
    tables, pictures, places = list[Table](), list[Picture](), list[Path]()
    warnings = []
    for root in roots:
        if (study := read_study(root)) is None or study.winner is None:
            places.append(root)
            continue
        places += [place for place in study.test_folders(root) if (place / "run.json").exists()]
        if len(roots) == 1 and (root / TRIALS_NAME).exists():
            keys = flatten(study.config)
            table, picture = describe_search(root, {key: text_of(keys, key) for key in study.space})
            tables, pictures = [table], [picture]
    if not places and settings != _DEFAULTS:
        raise InputError("report.* is for a study's runs on fresh seeds, and this one has none.")
    if places or not tables:
        runs, settings = read_for_a_report(places or roots, settings)
        _require_logged(runs, settings)
        extra = read_extra(settings, {run.settings["env.id"] for run in runs if run.settings})
        grouped = group_runs([*runs, *extra], settings.new_names, settings.pool_code)
        aggregate, styles = Aggregate.of(grouped, settings), Styles()
        tables = [*build_tables(grouped, aggregate), *tables]
        curves = draw_curves(grouped, settings, styles)
        pictures = [curves, *draw_aggregates(aggregate, styles), *pictures]
        if settings.reference and grouped.groups and not aggregate.complete:
            warnings.append("report.reference is not used, since no variant ran on every env.")
    texts = {
        **{f"{table.name}.csv": to_csv(table) for table in tables},
        **{f"{each.name}.csv": csv_text(each.numbers) for each in pictures if each.numbers},
        "summary.md": to_markdown(tables),
        "summary.tex": to_latex(tables),
        "index.html": to_html(", ".join(root.name for root in roots), tables, pictures),
    }
    warnings += [f"{picture.name}.png: {picture.advice}" for picture in pictures if picture.advice]
    if advice := advice_for_latex(texts["summary.tex"]):
        warnings.append(f"summary.tex: {advice}")
        texts["summary.tex"] = f"% {advice}\n{texts['summary.tex']}"
    folder = make_folder(folder or roots[0] / "report", "output_dir" if folder else "run_dir")
    for name in _OPTIONAL_FILES:  # an earlier report's would pass for this one's
        (folder / name).unlink(missing_ok=True)
    write_files(folder, texts, pictures)
    return Report(folder, tables, warnings)


def write_files(folder: Path, texts: dict[str, str], pictures: Sequence[Picture]) -> None:
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    for picture in pictures:
        files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
    for name, contents in files.items():
        with atomic_writer(folder / name) as file:
            file.write(contents)


def _require_logged(runs: list[RunRecord], settings: ReportSettings) -> None:
    if (settings.x, settings.y) == (_DEFAULTS.x, RETURN) or any(run.curve for run in runs):
        return
    logged = {name for run in runs if run.folder for row in rows_of(run) for name in row}
    if settings.y in logged and settings.x == "wall_time":
        raise InputError("report.x=wall_time: these runs were made before rows had a time.")
    if settings.y in logged:
        raise InputError(f"report.x: no run has logged {settings.x} yet.")
    raise InputError(
        f"report.y: no run has logged {settings.y}. {did_you_mean(settings.y, logged)}"
    )
