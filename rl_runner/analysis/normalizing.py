"""The scores that stand for 0 and 1 on each env, by which envs can be added up."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from rl_runner.analysis.grouping import Group
from rl_runner.analysis.reading import RunRecord
from rl_runner.analysis.spreadsheets import read_rows
from rl_runner.analysis.statistics import Scores
from rl_runner.errors import InputError, did_you_mean


@dataclass(frozen=True)
class Scale:
    ranges: dict[str, tuple[float, float]]
    meaning: str
    """What 0 and 1 are, as a sentence."""
    source: str = ""
    """The name of the file that has them."""

    @property
    def account(self) -> str:
        return self.meaning + f" They are from {self.source}." * bool(self.source)

    def normalized(self, env: str, scores: Scores) -> np.ndarray:
        low, high = self.ranges[env]
        return (np.asarray(scores, float) - low) / (high - low)


def scale_of_last_scores(groups: list[Group]) -> Scale:
    return _scale_of(groups, lambda run: [run.score], "last evaluation of {}")


def scale_of_whole_curves(groups: list[Group]) -> Scale:
    """Runs end far closer to each other than to where they began, so last scores will not do."""
    return _scale_of(
        groups, lambda run: [*run.curve.values(), run.score], "evaluation of {}, at any time"
    )


def _scale_of(
    groups: list[Group], scores_of: Callable[[RunRecord], Iterable[float]], kind: str
) -> Scale:
    """From the runs that learn, so that adding a controller changes no number of theirs."""
    learned, everyone = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for group in groups:
        scores = [score for run in group.runs for score in scores_of(run)]
        learned[group.env] += scores * group.learns
        everyone[group.env] += scores
    ranges = {}
    for env, scores in everyone.items():
        low, high = min(learned[env] or scores), max(learned[env] or scores)
        if low == high:  # they are all at 1, and the farthest controller is 1 away
            low -= max(abs(score - high) for score in scores) or abs(high) or 1
        ranges[env] = low, high
    runs = "any run that learns" if len({group.learns for group in groups}) > 1 else "any run"
    return Scale(ranges, f"On each env, 0 and 1 are the lowest and highest {kind.format(runs)}.")


def read_reference(file: str, envs: Collection[str]) -> Scale:
    """It must have all of `envs`, since scores on two scales cannot be added up."""
    rows = read_rows(
        "report.reference", file, ["env"], dict.fromkeys(["low", "high"], math.isfinite)
    )
    ranges: dict[str, tuple[float, float]] = {}
    for line, row in rows.items():
        env, low, high = row["env"], row["low"], row["high"]
        if ranges.setdefault(env, (low, high)) != (low, high):
            raise InputError(f"{file}, line {line}: {env} has other scores further up.")
        if env in envs and not 0 < high - low < math.inf:
            raise InputError(f"{file}, line {line}: high is {high:g}, and must be above {low:g}.")
    if missing := sorted(set(envs) - ranges.keys()):
        hint = did_you_mean(missing[0], ranges.keys() - set(envs), only_if_near=True)
        raise InputError(
            f"{file} has no row for {', '.join(missing)}. It needs one for each env of the "
            f"report, under its id. {hint and f'It has a name much like it. {hint}'}".rstrip()
        )
    return Scale(ranges, "0 and 1 are each env's reference scores.", PurePath(file).name)
