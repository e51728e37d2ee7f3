"""What the report's tables hold, before any format."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from rl_runner.analysis.groups import Study
from rl_runner.analysis.statistics import (
    PAIR_RESAMPLES,
    RESAMPLES,
    Estimate,
    iqm_with_interval,
    mean_with_interval,
    probability_of_improvement,
)

_MOST_VARIANTS_IN_PAIRS = 10
_NO_INTERVAL = "One seed gives no interval."


@dataclass
class Table:
    """`rows` are for people; `records`, the same unrounded, are the table's CSV file."""

    name: str
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int
    """How many columns, from the left, hold names. The others hold numbers."""
    fields: list[str]
    records: list[list[Any]]


def build_tables(study: Study) -> list[Table]:
    """The summary, even if it is empty, and the other tables that have something to say."""
    scores = _scores_on_every_env(study)
    overall = _across_envs(study, scores)
    ranked = sorted(scores, key=lambda label: -overall[label].value)
    envs = len({group.env for group in study.groups})
    others = [
        _aggregate_table(scores, {label: overall[label] for label in ranked if envs > 1}, study),
        _improvement_table({label: scores[label] for label in ranked}),
        _left_out_table(study),
    ]
    return [_summary_table(study), *(table for table in others if table.rows)]


def _summary_table(study: Study) -> Table:
    names = ["algo", "env", *study.varying_keys]
    rows, records = [], []
    for group in study.groups:
        scores = group.scores
        mean, iqm = mean_with_interval(scores), iqm_with_interval(scores)
        deviation = float(np.std(scores, ddof=1)) if len(scores) > 1 else None
        texts = [group.algo, group.env, *map(group.text, study.varying_keys)]
        steps = " to ".join(dict.fromkeys(f"{f(r.step for r in group.runs):,}" for f in (min, max)))
        digits = _digits_for(max(map(abs, scores)))
        rows.append([*texts, steps, str(len(scores)), _shown(mean, digits), _shown(iqm, digits)])
        median = float(np.median(scores))
        records.append([*texts, len(scores), mean.value, deviation, *mean[1:], median, *iqm])
    return Table(
        "summary",
        "Return in the last evaluation",
        "Each seed counts once, with the mean return of its last evaluation. In brackets are 95% "
        "intervals over seeds: Student's t for the mean, and a percentile bootstrap of "
        f"{RESAMPLES:,} resamples for the interquartile mean (IQM), which is too narrow with fewer "
        f"than about ten seeds. {_NO_INTERVAL}",
        [*names, "steps", "seeds", "mean", "IQM"],
        rows,
        len(names),
        [*names, "seeds", "mean", "std", *_bounds("mean"), "median", "iqm", *_bounds("iqm")],
        records,
    )


def _scores_on_every_env(study: Study) -> dict[str, list[list[float]]]:
    """For each variant that has finished on all the envs, its scores on each."""
    by_label = defaultdict(list)
    for group in study.groups:  # they are sorted by env
        by_label[group.label].append(group.scores)
    envs = {group.env for group in study.groups}
    return {label: scores for label, scores in by_label.items() if len(scores) == len(envs)}


def _across_envs(study: Study, scores: dict[str, list[list[float]]]) -> dict[str, Estimate]:
    pooled: dict[str, list[float]] = defaultdict(list)
    for group in study.groups:
        pooled[group.env] += group.scores
    ranges = [(min(all_runs), max(all_runs)) for all_runs in pooled.values()]

    def normalized(task: list[float], low: float, high: float) -> list[float]:
        return [(score - low) / (high - low) if high > low else 1.0 for score in task]

    return {
        label: iqm_with_interval(*(normalized(t, *r) for t, r in zip(tasks, ranges, strict=True)))
        for label, tasks in scores.items()
    }


def _aggregate_table(
    scores: dict[str, list[list[float]]], overall: dict[str, Estimate], study: Study
) -> Table:
    counts = {label: [len(scores[label]), sum(map(len, scores[label]))] for label in overall}
    is_partial = any(group.label not in scores for group in study.groups)
    return Table(
        "aggregate",
        "Across envs",
        "The IQM of normalised last evaluations: on each env, 0 is the lowest of all runs in this "
        "report and 1 the highest. In brackets is a 95% stratified bootstrap interval, from "
        f"{RESAMPLES:,} resamples of the seeds within each env. {_NO_INTERVAL}"
        + " Variants that lack an env are not compared."
        * is_partial,
        ["variant", "envs", "runs", "IQM"],
        [[label, *map(str, counts[label]), _shown(iqm, 2)] for label, iqm in overall.items()],
        1,
        ["variant", "envs", "runs", "iqm", *_bounds("iqm")],
        [[label, *counts[label], *iqm] for label, iqm in overall.items()],
    )


def _improvement_table(ranked: dict[str, list[list[float]]]) -> Table:
    rows, records = [], []
    for pair in combinations(list(ranked)[:_MOST_VARIANTS_IN_PAIRS], 2):
        counts = [sum(map(len, ranked[label])) for label in pair]
        chance = probability_of_improvement(*(ranked[label] for label in pair))
        rows.append([*pair, *map(str, counts), _shown(chance, 2)])
        records.append([*pair, *counts, *chance])
    is_cut = len(ranked) > _MOST_VARIANTS_IN_PAIRS
    return Table(
        "improvement",
        "Probability of improvement",
        "The chance that a run of X ends above a run of Y on the same env, with ties counting "
        "half, averaged over envs. In brackets is a 95% stratified bootstrap interval, from "
        f"{PAIR_RESAMPLES:,} resamples. {_NO_INTERVAL}"
        + f" Only the {_MOST_VARIANTS_IN_PAIRS} variants with the highest IQM are paired."
        * is_cut,
        ["X", "Y", "runs of X", "runs of Y", "P(X > Y)"],
        rows,
        2,
        ["x", "y", "x_runs", "y_runs", "probability", *_bounds("probability")],
        records,
    )


def _left_out_table(study: Study) -> Table:
    records: list[list[Any]] = [
        [run.name, run.status, run.reason.partition("\n")[0], run.step] for run in study.left_out
    ]
    header = ["run", "status", "reason", "step"]
    rows = [[*record[:-1], f"{record[-1]:,}"] for record in records]
    note = "None of these is part of any average."
    return Table("left_out", "Runs left out", note, header, rows, 3, header, records)


def _bounds(name: str) -> list[str]:
    return [f"{name}_ci_low", f"{name}_ci_high"]


def _digits_for(size: float) -> int:
    """Decimals that give about four significant digits."""
    return min(max(3 - int(np.floor(np.log10(size))), 0), 10) if size > 0 else 1


def _shown(estimate: Estimate, digits: int) -> str:
    value, low, high = (None if number is None else f"{number:.{digits}f}" for number in estimate)
    return f"{value}" if low is None else f"{value} [{low}, {high}]"
