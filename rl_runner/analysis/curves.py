"""The numbers of learning curves, whatever draws them."""

import numpy as np

from rl_runner.analysis.grouping import Group
from rl_runner.analysis.reading import RunRecord

MOST_CURVES = 12
_INTERPOLATED_POINTS = 200


def best_of(groups: list[Group], count: int = MOST_CURVES) -> list[Group]:
    """In their order. Controllers are counted apart, since they are there to be beaten."""
    ranked = sorted(groups, key=_rank)
    best = [[group for group in ranked if group.learns is kind][:count] for kind in (True, False)]
    return [group for group in groups if any(group is other for other in best[0] + best[1])]


def _rank(group: Group) -> tuple[bool, float]:
    """Those with no finished run come last, by their latest values."""
    scores = group.scores or [run.curve[max(run.curve)] for run in group.unfinished if run.curve]
    return not group.runs, -np.nan_to_num(np.mean(scores or [-np.inf]), nan=np.inf)


def aligned(runs: list[RunRecord], window: int) -> tuple[np.ndarray, np.ndarray]:
    """Places that all runs have reached, and their values there, [runs, places].

    Runs that were measured at different places, as episodes and times are, are interpolated.
    """
    if not all(run.curve for run in runs):
        return np.zeros(0), np.zeros((len(runs), 0))
    curves = [np.array(sorted(run.curve.items())).T for run in runs]
    places = np.array(sorted(set.intersection(*(set(run.curve) for run in runs))))
    first, last = max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves)
    if 2 * len(places) < min(len(run.curve) for run in runs) and first <= last:
        places = np.unique(np.linspace(first, last, _INTERPOLATED_POINTS))
    return places, np.array(
        [np.interp(places, own, _smoothed(values, window)) for own, values in curves]
    )


def _smoothed(values: np.ndarray, window: int) -> np.ndarray:
    window = min(window, len(values))
    totals = np.convolve(values, np.ones(window))[: len(values)]
    return totals / np.minimum(np.arange(len(values)) + 1, window)
