"""Runs that differ only in their seed, as reports group them, though none may have finished."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from rl_runner.analysis.grouping import group_runs
from rl_runner.analysis.live.runs import RUNNING, LiveRun, number_in
from rl_runner.analysis.reading import RunRecord
from rl_runner.config.report_settings import RETURN
from rl_runner.errors import InputError

_MOST_PLACES = 80


@dataclass(eq=False)
class Variant:
    label: str
    env: str
    runs: list[LiveRun]

    @property
    def learns(self) -> bool:
        return self.runs[0].learns

    @property
    def is_running(self) -> bool:
        return any(run.status == RUNNING for run in self.runs)

    @property
    def score(self) -> float:
        """As of each run's last checkpoint."""
        scores = [number_in(run.record["metrics"], RETURN) for run in self.runs]
        return fmean([score for score in scores if score is not None] or [-np.inf])

    def curve(self, metric: str) -> np.ndarray:
        """Steps, the mean of the seeds that have got so far, and their number. [3, points]."""
        curves = [curve for run in self.runs if (curve := run.curve(metric)).size]
        if not curves:
            return np.zeros((3, 0))
        places = np.unique(np.concatenate([steps for steps, _ in curves]))
        if len(places) > _MOST_PLACES:
            places = places[np.linspace(0, len(places) - 1, _MOST_PLACES).round().astype(int)]
        # Seeds end their episodes at different steps, so one that is all but there counts too.
        values = np.array([np.interp(places, *curve) for curve in curves])
        reach = np.array([steps[-1] + np.ptp(steps) / (2 * len(steps)) for steps, _ in curves])
        counted = places <= reach[:, None]
        return np.array([places, values.mean(0, where=counted), counted.sum(0)])


class Variants:
    """Grouping is done again only when a config has come, gone or changed."""

    def __init__(self) -> None:
        self._grouped: object = None
        self._variants: list[Variant] = []

    def of(self, runs: list[LiveRun]) -> list[Variant]:
        begun = [run for run in runs if run.record and run.config_stamp]
        if (stamps := [(run, run.config_stamp) for run in begun]) != self._grouped:
            self._grouped, self._variants = stamps, _grouped(begun)
        return self._variants


def _grouped(runs: list[LiveRun]) -> list[Variant]:
    """Of runs with the same settings and seed, the one that was written to last is drawn."""
    by_name = {run.name: run for run in sorted(runs, key=lambda r: r.stamp or (0,), reverse=True)}
    try:
        groups = group_runs(list(map(_as_if_finished, by_name.values()))).groups
    except InputError:  # labels that clash
        return [Variant(run.name, run.settings["env.id"], [run]) for run in runs]
    return [Variant(g.label, g.env, [by_name[run.name] for run in g.runs]) for g in groups]


def _as_if_finished(run: LiveRun) -> RunRecord:
    path = Path(run.path)
    record = RunRecord(run.name, "finished", settings=run.settings, folder=path, record=run.record)
    if record.is_trial:
        study = Path(run.name).parent.parent.parent.name
        record.settings = run.settings | {"label": f"{study} trial {path.parent.name}".lstrip()}
    return record
