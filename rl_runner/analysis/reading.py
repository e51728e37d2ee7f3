"""Run folders as plain records."""

import json
import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_runner.config.keys import flatten
from rl_runner.errors import InputError
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.manifest import MANIFEST_NAME, read_manifest

_IDENTITY = {"algo.name": str, "env.id": str, "seed": int}


@dataclass
class RunRecord:
    name: str
    status: str
    reason: str = ""
    step: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    """config.yaml, with dotted keys."""
    curve: dict[int, float] = field(default_factory=dict)
    """The evaluation returns, by step."""
    score: float = math.nan
    """The last of them, for a finished run."""

    @property
    def stopped_early(self) -> bool:
        """A finished run has a reason only if something ended it, as a callback may."""
        budget = self.settings.get("total_timesteps")
        return bool(self.reason) and (not isinstance(budget, int) or self.step < budget)


def read_runs(root: Path) -> list[RunRecord]:
    """Every run in or under `root`, and every job of a sweep there that has not begun."""
    records, visited = [], set()
    for place, children, files in os.walk(root, followlinks=True):
        folder, real = Path(place), os.path.realpath(place)
        children[:] = sorted(name for name in children if not name.startswith("."))
        if real in visited:
            children.clear()
        elif _is_run(folder):
            children.clear()
            records.append(_read_run(folder, _name(folder, root)))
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


def _read_run(path: Path, name: str) -> RunRecord:
    folder = RunFolder(path)
    try:
        if not (record := folder.read_record()):
            raise InputError("It has no run.json.")
        reason, step = str(record.get("reason") or ""), record["global_step"]
        run = RunRecord(name, record["status"], reason, step, _read_settings(folder))
        run.curve = _read_curve(folder)
        if run.status == "finished":
            if not _is_number(score := record["metrics"].get("eval_return_mean")):
                raise InputError("run.json has no last evaluation.")
            run.score = run.curve[step] = float(score)
    except InputError as error:
        return _unreadable(name, error, folder.path)
    return run


def _unreadable(name: str, error: InputError, folder: Path) -> RunRecord:
    return RunRecord(name, "unreadable", str(error).replace(f"{folder}{os.sep}", ""))


def _read_settings(folder: RunFolder) -> dict[str, Any]:
    settings = flatten(folder.read_keys())
    for key, kind in _IDENTITY.items():
        if not isinstance(settings.get(key), kind):
            raise InputError(f"config.yaml has no {key}.")
    return settings


def _read_curve(folder: RunFolder) -> dict[int, float]:
    curve = {}
    with suppress(OSError), folder.metrics_path.open("rb") as file:
        for line in file:
            if b'"eval_return_mean"' in line:
                with suppress(KeyError, TypeError, ValueError):  # as the last of a killed run
                    row = json.loads(line)
                    if _is_number(row["global_step"]) and _is_number(row["eval_return_mean"]):
                        curve[row["global_step"]] = row["eval_return_mean"]
    return curve


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
