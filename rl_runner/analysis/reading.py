"""Run folders as plain records."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rl_runner.config.keys import flatten
from rl_runner.config.opponent_names import opponent_names
from rl_runner.config.report_settings import ACTION_ERROR, RETURN, UPDATES, ReportSettings
from rl_runner.config.train_config import NO_ENV
from rl_runner.errors import InputError
from rl_runner.storage.folder import RunFolder, findings_in
from rl_runner.storage.manifest import MANIFEST_NAME, read_manifest
from rl_runner.storage.study_file import is_in_a_trial

_IDENTITY = {"algo.name": str, "env.id": str, "seed": int}
_WITHOUT_AN_ENV = " (no env)"
_DEFAULTS = ReportSettings()


@dataclass
class RunRecord:
    name: str
    status: str
    reason: str = ""
    step: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    """config.yaml, with dotted keys."""
    curve: dict[float, float] = field(default_factory=dict)
    """The metric that is drawn, by step, time or update."""
    score: float = math.nan
    """Of the last evaluation, for a finished run."""
    folder: Path | None = None
    """None for another tool's results."""
    record: dict[str, Any] = field(default_factory=dict)
    """run.json."""
    seconds: float | None = None
    """The wall time at its last evaluation."""
    scenario_curves: dict[str, dict[float, float]] = field(default_factory=dict)
    """The same metric in each of its `scenarios`, by name."""
    has_estimated_updates: bool = False
    """Some of its curve lies between the rows that count updates."""

    @property
    def learns(self) -> bool:
        """A controller and random play do not."""
        return self.record.get("learns") is not False

    @property
    def is_offline(self) -> bool:
        """Its steps are gradient steps."""
        return self.settings.get("total_timesteps") == 0

    @property
    def has_no_env(self) -> bool:
        return str(self.settings.get("env.id")).endswith(_WITHOUT_AN_ENV)

    @property
    def limits(self) -> dict[str, float]:
        """On an episode's sum of a number in `info`, by its key."""
        return self.record.get("limits") or {}

    @property
    def findings(self) -> list[str]:
        return findings_in(self.record)

    @property
    def is_trial(self) -> bool:
        return self.folder is not None and is_in_a_trial(self.folder)

    @property
    def stopped_early(self) -> bool:
        """A finished run has a reason only if something ended it, as a callback may."""
        budget = self.settings.get("total_timesteps") or self.settings.get("data.updates")
        is_short = not isinstance(budget, int) or self.step < budget
        return self.learns and bool(self.reason) and is_short


def read_folders(roots: Sequence[Path], settings: ReportSettings = _DEFAULTS) -> list[RunRecord]:
    """With several, a run's name begins with as much of its folder's path as differs."""
    runs: dict[str, RunRecord] = {}
    around = Path(os.path.commonpath([root.absolute().parent for root in roots]))
    for root in roots:
        if not root.is_dir():
            raise InputError(f"There is no folder {root}.")
        if not (found := read_runs(root, settings)):
            raise InputError(f"There are no runs in {root}: no folder there has a run.json.")
        for run in found:
            if len(roots) > 1:
                is_root = run.folder == root.absolute()
                run.name = _name(root.absolute(), around) + f"/{run.name}" * (not is_root)
            runs.setdefault(os.path.realpath(run.folder or root / run.name), run)
    return list(runs.values())


def read_for_a_report(
    roots: Sequence[Path], settings: ReportSettings = _DEFAULTS
) -> tuple[list[RunRecord], ReportSettings]:
    """Runs without an env have no return. If there are no others, their error takes its place."""
    runs = read_folders(roots, settings)
    if settings.y == RETURN and {run.has_no_env for run in runs if run.settings} == {True}:
        return read_for_a_report(roots, replace(settings, y=ACTION_ERROR))
    for run in runs:
        if run.has_no_env and run.status == "finished" and math.isnan(run.score):
            run.status, run.reason = "not measured", "It had no env, and so has no return."
    return runs, settings


def read_runs(root: Path, settings: ReportSettings = _DEFAULTS) -> list[RunRecord]:
    """Every run in or under `root`, and every job of a sweep there that has not begun."""
    records, visited = [], set()
    for place, children, files in os.walk(root, followlinks=True):
        folder, real = Path(place), os.path.realpath(place)
        children[:] = sorted(name for name in children if not name.startswith("."))
        if real in visited:
            children.clear()
        elif _is_run(folder):
            children.clear()
            records.append(_read_run(folder, _name(folder, root), settings))
        elif MANIFEST_NAME in files:
            records += _jobs_not_started(folder, root)
        visited.add(real)
    return sorted(records, key=lambda record: record.name)


def _is_run(folder: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.exists(folder / name)

    return has("run.json") or (has("config.yaml") and has("metrics.jsonl"))


def _name(folder: Path, root: Path) -> str:
    name = folder.name if folder == root else folder.relative_to(root).as_posix()
    return os.fsencode(name).decode(errors="replace")  # a folder's name need not be UTF-8


def _jobs_not_started(sweep: Path, root: Path) -> list[RunRecord]:
    try:
        manifest = read_manifest(sweep)
    except InputError as error:
        return [_unreadable(_name(sweep / MANIFEST_NAME, root), error, sweep)]
    folders = [sweep / job for job in manifest.jobs] if manifest else []
    return [RunRecord(_name(job, root), "not started") for job in folders if not _is_run(job)]


def _read_run(path: Path, name: str, settings: ReportSettings) -> RunRecord:
    folder = RunFolder(path)
    try:
        if not (record := folder.read_record()):
            raise InputError("It has no run.json.")
        reason, step = str(record.get("reason") or ""), record["global_step"]
        run = RunRecord(
            name,
            record["status"],
            reason,
            step,
            read_settings(folder),
            folder=folder.path,
            record=record,
        )
        _read_curve(run, settings)
        if run.status == "finished":
            if not (run.has_no_env or _is_number(record["metrics"].get(RETURN))):
                raise InputError("run.json has no last evaluation.")
            if run.has_no_env and settings.score == RETURN:
                return run
            if not _is_number(score := record["metrics"].get(settings.score)):
                return replace(run, status="not measured", reason=f"It has no {settings.score}.")
            run.score = float(score)
            if (settings.x, settings.y) == ("global_step", settings.score):
                run.curve[step] = run.score
            if run.is_trial:  # its seeds chose it, or it was pruned: it is in no average
                run.status = "trial"
    except InputError as error:
        return _unreadable(name, error, folder.path)
    return run


def _unreadable(name: str, error: InputError, folder: Path) -> RunRecord:
    return RunRecord(name, "unreadable", str(error).replace(f"{folder}{os.sep}", ""))


def read_settings(folder: RunFolder) -> dict[str, Any]:
    settings = flatten(folder.read_keys())
    for key, kind in _IDENTITY.items():
        if not isinstance(settings.get(key), kind):
            raise InputError(f"config.yaml has no {key}.")
    if settings["env.id"] == NO_ENV:  # runs on other data are no rivals
        settings["env.id"] = f"{settings.get('data.path')}{_WITHOUT_AN_ENV}"
    return settings


def rows_of(run: RunRecord, *metrics: str) -> Iterator[dict[str, Any]]:
    """Those of metrics.jsonl, or only the ones that have one of `metrics`."""
    names = (re.escape(json.dumps(metric)) for metric in metrics or ["global_step"])
    wanted = re.compile("|".join(names).encode())
    with suppress(OSError), RunFolder(run.folder or "").metrics_path.open("rb") as file:
        for line in file:
            if wanted.search(line):
                with suppress(TypeError, ValueError):  # as the last of a killed run
                    yield dict(json.loads(line))


def _read_curve(run: RunRecord, settings: ReportSettings) -> None:
    by_updates = settings.x == UPDATES
    rows = list(rows_of(run, settings.y, RETURN, *[UPDATES] * by_updates))
    if by_updates:
        run.has_estimated_updates = _count_updates(rows, settings.y)
    for row in rows:
        if RETURN in row and _is_number(row.get("wall_time")):
            run.seconds = row["wall_time"]
    run.curve = _curve_in(rows, settings.x, settings.y)
    names = dict.fromkeys(key.split(".")[1] for key in run.settings if key.startswith("scenarios."))
    for name in [*names, *list(opponent_names(run.settings.get("opponents") or ()))[1:]]:
        if curve := _curve_in(rows, settings.x, f"{settings.y}/{name}"):
            run.scenario_curves[name] = curve


def _curve_in(rows: list[dict[str, Any]], x: str, y: str) -> dict[float, float]:
    values = defaultdict(list)  # several episodes may end in one step
    for row in rows:
        if _is_number(row.get(x)) and _is_number(row.get(y)):
            values[row[x]].append(row[y])
    return {place: sum(each) / len(each) for place, each in values.items()}


def _count_updates(rows: list[dict[str, Any]], metric: str) -> bool:
    """Only log rows have the count, so the others get theirs by interpolating between those.

    Returns whether that leaves any count in doubt.
    """
    counted = {0: 0.0} | _curve_in(rows, "global_step", UPDATES)
    steps, counts = np.array(sorted(counted.items())).T
    is_estimated = False
    for row in rows:
        step: Any = row.get("global_step")
        if metric in row and _is_number(step) and step <= steps[-1]:
            row[UPDATES] = count = float(np.interp(step, steps, counts))
            is_estimated |= count != counts[np.searchsorted(steps, step)]
    return bool(is_estimated)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
