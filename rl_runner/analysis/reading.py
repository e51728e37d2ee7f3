"""Run folders as plain records."""

import json
import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rl_runner.config import flatten
from rl_runner.errors import InputError
from rl_runner.runs.folder import RunFolder
from rl_runner.runs.manifest import read_manifest

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # OmegaConf takes twenty times as long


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


def read_runs(root: Path) -> list[RunRecord]:
    """Every run in or under `root`, and every job of a sweep there that has not begun."""
    records, visited = [], set()
    for place, children, files in os.walk(root, followlinks=True):
        folder, real = Path(place), os.path.realpath(place)
        children[:] = sorted(name for name in children if not name.startswith("."))
        if real in visited:
            children.clear()
        elif "run.json" in files or ("config.yaml" in files and "metrics.jsonl" in files):
            children.clear()
            records.append(_read_run(folder, _name(folder, root)))
        elif manifest := read_manifest(folder):
            waiting = [job for job in manifest.jobs if not (folder / job / "run.json").exists()]
            records += [RunRecord(_name(folder / job, root), "not started") for job in waiting]
        visited.add(real)
    return sorted(records, key=lambda record: record.name)


def _name(folder: Path, root: Path) -> str:
    return folder.name if folder == root else folder.relative_to(root).as_posix()


def _read_run(path: Path, name: str) -> RunRecord:
    folder = RunFolder(path)
    try:
        record = folder.read_record()
        settings = flatten(yaml.load(folder.config_path.read_bytes(), _LOADER))
        run = RunRecord(name, record["status"], record["reason"] or "", record["global_step"])
        run.settings = {key: settings[key] for key in ("algo.name", "env.id", "seed")} | settings
        if run.status == "finished":
            run.score = float(record["metrics"]["eval_return_mean"])
    except (InputError, OSError, yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        return RunRecord(name, "unreadable", cause.replace(f"{folder.path}{os.sep}", ""))
    with suppress(OSError), folder.metrics_path.open("rb") as file:
        for line in file:
            if b'"eval_return_mean"' in line:
                with suppress(ValueError):  # the half line of a run that was killed
                    row = json.loads(line)
                    run.curve[row["global_step"]] = row["eval_return_mean"]
    return run
