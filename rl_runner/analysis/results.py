"""`load_results`: runs as tidy data."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rl_runner.analysis.grouping import group_runs, name_of
from rl_runner.analysis.reading import read_folders, read_for_a_report, rows_of
from rl_runner.config.report_settings import RETURN
from rl_runner.errors import InputError
from rl_runner.storage.paths import user_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(list[dict[str, Any]]):
    """Every logged row of every run, with the run's identity and the settings that vary."""

    runs: list[dict[str, Any]]
    """A row for each run, with all its settings and its last metrics."""

    def scores(self, metric: str = RETURN) -> dict[str, np.ndarray]:
        """For each label, the finished runs' last values as [seeds, envs], with the envs sorted.

        A controller that lacks one of the learners' envs is left out.
        """
        found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for run in sorted(self.runs, key=lambda run: run["seed"]):
            if run["status"] == "finished":
                if metric not in run:
                    raise InputError(f"{run['run']} has no {metric}.")
                found[run["label"]][run["env"]].append(run[metric])
        learners = {run["label"] for run in self.runs if run["learns"]} & found.keys()
        envs = sorted({env for label in learners or found for env in found[label]})
        found = {k: own for k, own in found.items() if k in learners or own.keys() >= set(envs)}
        for label, scores in found.items():
            if len({len(scores[env]) for env in envs}) > 1:
                counts = ", ".join(f"{len(scores[env])} on {env}" for env in envs)
                raise InputError(
                    f"{label} needs as many finished seeds on each env, and has {counts}."
                )
        return {label: np.array([scores[env] for env in envs]).T for label, scores in found.items()}


def load_results(*folders: str | Path) -> Results:
    """The runs in or under these folders."""
    if not folders or not all(isinstance(folder, str | Path) for folder in folders):
        raise InputError('load_results takes folders one by one, as in load_results("a", "b").')
    records = [run for run in read_folders(list(map(user_path, folders))) if run.settings]
    study = group_runs(records)
    labels = {run.name: group.label for group in study.groups for run in group.runs}
    grouped = {run.name: run.settings for group in study.groups for run in group.runs}
    statuses = {run.name: run.status for run in study.left_out}
    results = Results()
    results.runs = []
    for run in records:
        settings = grouped.get(run.name, run.settings)
        identity = {
            "run": run.name,
            "status": statuses.get(run.name, run.status),
            "label": labels.get(run.name, name_of(settings)),
            "algo": settings["algo.name"],
            "env": settings["env.id"],
            "seed": settings["seed"],
        }
        facts = {"learns": run.learns, "findings": run.findings}
        results.runs.append(identity | settings | run.record["metrics"] | facts | identity)
        identity |= {key: settings.get(key) for key in study.varying_keys}
        results.extend(identity | row for row in rows_of(run))
    return results


def curve_figure(folder: Path) -> "Figure":
    """The curves that a report on `folder` would show."""
    from rl_runner.analysis.figures.learning_curves import figure_of_curves  # Matplotlib is slow

    runs, settings = read_for_a_report([folder])
    return figure_of_curves(group_runs(runs), settings)
