"""What the report's tables hold, before any format."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import Any

import numpy as np

from rl_runner.analysis.aggregates import Aggregate
from rl_runner.analysis.grouping import Group, Study
from rl_runner.analysis.statistics import (
    PAIR_RESAMPLES,
    RESAMPLES,
    Estimate,
    iqm_with_interval,
    mean_with_interval,
    probability_of_improvement,
)
from rl_runner.config.costs import cost_in
from rl_runner.config.report_settings import RETURN, UPDATES, is_a_loss
from rl_runner.core.digits import score_text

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
    bold: set[tuple[int, int]] = field(default_factory=set)
    """Rows and columns."""
    ends_in_prose: bool = False
    """Its last column holds whole sentences."""


def build_tables(study: Study, aggregate: Aggregate) -> list[Table]:
    """The summary, even if it is empty, and the other tables that have something to say."""
    study = replace(study, groups=[group for group in study.groups if group.has_scores])
    others = [
        _aggregate_table(aggregate),
        _improvement_table(aggregate.variants),
        _findings_table(study),
        _left_out_table(study),
    ]
    summary = _summary_table(study, aggregate.settings.score)
    _add_limited_costs(summary, study.groups)
    _mark_early_stops(summary, [group.stopped_early for group in study.groups])
    stops = Counter[str]()
    for group in study.groups:
        stops[group.label] += group.stopped_early
    for table in others[:2]:
        labels = [row[: table.text_columns] for row in table.rows]
        _mark_early_stops(table, [sum(stops[label] for label in row) for row in labels])
    return [summary, *(table for table in others if table.rows)]


def _mark_early_stops(table: Table, counts: list[int]) -> None:
    if any(counts):
        table.header, table.fields = (
            [*table.header, "stopped early"],
            [*table.fields, "stopped_early"],
        )
        for row, record, count in zip(table.rows, table.records, counts, strict=True):
            row.append(str(count))
            record.append(count)
        table.note += " A run that was stopped early counts with the score that it had then."


def _add_limited_costs(table: Table, groups: list[Group]) -> None:
    for key in dict.fromkeys(key for group in groups for key in group.runs[0].limits):
        table.header += [key, "limit"]
        table.fields += [key, *_bounds(key), f"{key}_limit"]
        table.note += (
            f" The column {key} has an episode's sum of it, where a run has logged that. Only "
            "variants with the same limit, which they keep, are rivals for bold."
        )
        for row, record, group in zip(table.rows, table.records, groups, strict=True):
            costs, limit = _costs_of(group, key), group.runs[0].limits.get(key)
            mean = mean_with_interval(costs) if costs else None
            row += [shown(mean, costs) if mean else "", "" if limit is None else f"{limit:g}"]
            record += [*(mean or [None] * 3), limit]


def _costs_of(group: Group, key: str) -> list[float]:
    costs = [cost_in(run.record.get("metrics", {}), key) for run in group.runs]
    return costs if np.isfinite(costs).all() else []


def _contest_of(group: Group) -> str:
    """One that breaks a limit has no rival."""
    limits = group.runs[0].limits
    is_broken = any(np.mean(_costs_of(group, key) or [np.inf]) > limits[key] for key in limits)
    return repr((group.env, limits, is_broken and id(group)))


def _summary_table(study: Study, metric: str) -> Table:
    groups = study.groups
    is_named = any(group.is_named for group in groups)
    keys = ["env", *study.varying_keys]
    costs = _differing_costs(groups)
    rows, records, estimates, sign = [], [], [], -1 if is_a_loss(metric) else 1
    for group in groups:
        scores = group.scores
        mean, iqm = mean_with_interval(scores), iqm_with_interval(scores)
        deviation = float(np.std(scores, ddof=1)) if len(scores) > 1 else None
        texts = [group.env, *map(group.text, study.varying_keys)]
        steps = " to ".join(dict.fromkeys(f"{f(r.step for r in group.runs):,}" for f in (min, max)))
        spent = [_COSTS[name](group) if group.learns else None for name in costs]
        counts = [steps, *("" if n is None else f"{n:,.0f}" for n in spent), str(len(scores))]
        name = group.label if group.is_named else group.algo
        rows.append([name, *texts, *counts, shown(mean, scores), shown(iqm, scores)])
        figures = [mean.value, deviation, *mean[1:], float(np.median(scores)), *iqm]
        records.append(
            [group.algo, *texts, len(scores), *figures, *spent, *[group.label] * is_named]
        )
        estimates.append((sign * mean.value, sign * iqm.value))
    bold = _best_cells(list(map(_contest_of, groups)), estimates, len(keys) + len(costs) + 3)
    figure_names = ["mean", "std", *_bounds("mean"), "median", "iqm", *_bounds("iqm")]
    return Table(
        "summary",
        f"{'Return' if metric == RETURN else metric} in the last evaluation",
        " ".join([_summary_note(groups, costs, bool(bold), sign), *study.notes_on_code()]),
        ["variant" if is_named else "algo", *keys, "steps", *costs, "seeds", "mean", "IQM"],
        rows,
        1 + len(keys),
        ["algo", *keys, "seeds", *figure_names, *costs, *["label"] * is_named],
        records,
        bold,
    )


def _best_cells(
    envs: list[str], values: list[tuple[float, float]], first_column: int
) -> set[tuple[int, int]]:
    rivals = defaultdict(list)
    for env, own in zip(envs, values, strict=True):
        rivals[env].append(own)
    highest = {env: np.max(each, axis=0) for env, each in rivals.items() if len(each) > 1}
    return {
        (row, first_column + column)
        for row, env in enumerate(envs)
        for column, best in enumerate(highest.get(env, ()))
        if values[row][column] == best
    }


def _summary_note(groups: list[Group], costs: list[str], has_bold: bool, sign: int) -> str:
    seeds = [len(group.runs) for group in groups]
    intervals = "Student's t for the mean, and a bootstrap for the interquartile mean (IQM)"
    applies = {
        "Each seed counts once.": True,
        f"In brackets are 95% intervals over seeds: {intervals}.": any(n > 1 for n in seeds),
        "The latter is too narrow with so few seeds.": any(1 < n < 10 for n in seeds),
        _NO_INTERVAL: 1 in seeds,
        "A run on data alone counts its updates as steps.": any(
            g.runs[0].is_offline for g in groups
        ),
        "An agent with 0 steps does not learn.": not all(group.learns for group in groups),
        f"The {'highest' if sign > 0 else 'lowest'} on each env is bold.": has_bold,
        f"The variants differ in {' and '.join(costs)}, shown as medians.": costs,
    }
    return " ".join(sentence for sentence, holds in applies.items() if holds)


def _median(values: list[Any]) -> float | None:
    return None if None in values else float(np.median(values))


_COSTS: dict[str, Callable[[Group], float | None]] = {
    "updates": lambda g: _median([r.record.get("metrics", {}).get(UPDATES) for r in g.runs]),
    "seconds": lambda g: _median([run.seconds for run in g.runs]),
}


def _differing_costs(groups: list[Group]) -> list[str]:
    """Time differs a little between any two runs."""
    spent = defaultdict(list)
    for group, name in product(groups, _COSTS):
        if group.learns and (cost := _COSTS[name](group)) is not None:
            spent[name, group.env].append(cost)
    least_gap = {"updates": (1.05, 0), "seconds": (1.25, 2)}
    differing = {
        n
        for (n, _), each in spent.items()
        if max(each) > least_gap[n][0] * min(each) + least_gap[n][1]
    }
    return [name for name in _COSTS if name in differing]


def _aggregate_table(aggregate: Aggregate) -> Table:
    rows, records = [], []
    for label in aggregate.complete:
        tasks = aggregate.scores(label)
        runs, iqm = sum(map(len, tasks)), iqm_with_interval(*tasks)
        rows.append([label, str(len(tasks)), str(runs), shown(iqm)])
        records.append([label, len(tasks), runs, *iqm])
    is_partial = len(rows) < len(aggregate.variants)
    return Table(
        "aggregate",
        "Across envs",
        f"The IQM of normalised last evaluations. {aggregate.scale.account} Envs weigh equally. "
        "In brackets is a 95% stratified bootstrap interval, from "
        f"{RESAMPLES:,} resamples of the seeds within each env."
        + f" {_NO_INTERVAL}" * any(record[-1] is None for record in records)
        + (" Variants that lack an env are not listed." if is_partial else ""),
        ["variant", "envs", "runs", "IQM"],
        rows,
        1,
        ["variant", "envs", "runs", "iqm", *_bounds("iqm")],
        records,
    )


def _improvement_table(ranked: dict[str, dict[str, Group]]) -> Table:
    rows, records = [], []
    for pair in combinations(list(ranked)[:_MOST_VARIANTS_IN_PAIRS], 2):
        if envs := [env for env in ranked[pair[0]] if env in ranked[pair[1]]]:
            first, second = ([ranked[label][env].scores for env in envs] for label in pair)
            counts = [len(envs), sum(map(len, first)), sum(map(len, second))]
            chance = probability_of_improvement(first, second)
            rows.append([*pair, *map(str, counts), shown(chance)])
            records.append([*pair, *counts, *chance])
    is_cut = len(ranked) > _MOST_VARIANTS_IN_PAIRS
    return Table(
        "improvement",
        "Probability of improvement",
        "The chance that a run of X ends above a run of Y on the same env, with ties counting "
        "half, averaged over the envs that both have. In brackets is a 95% stratified bootstrap "
        f"interval, from {PAIR_RESAMPLES:,} resamples."
        + " There is none with one seed, or where all pairs come out alike, as they can by chance."
        * any(record[-1] is None for record in records)
        + f" Only the {_MOST_VARIANTS_IN_PAIRS} variants with the highest IQM are paired." * is_cut,
        ["X", "Y", "envs", "runs of X", "runs of Y", "P(X > Y)"],
        rows,
        2,
        ["x", "y", "envs", "x_runs", "y_runs", "probability", *_bounds("probability")],
        records,
    )


def _findings_table(study: Study) -> Table:
    """Its CSV file has each finding. People get one of each kind for a group."""
    rows, records = [], list[list[Any]]()
    for group in study.groups:
        kinds = defaultdict[str, dict[str, str]](dict)
        for run in group.runs:
            for finding in run.findings:
                records.append([run.name, group.label, group.env, run.settings["seed"], finding])
                kinds[re.split(r" \(|: ", finding)[0]].setdefault(run.name, finding)
        for by_run in kinds.values():
            (name, finding), *_ = by_run.items()
            count = f"{len(by_run)} of {len(group.runs)}"
            rows.append([group.label, group.env, count, f"{name}: {finding}"])
    return Table(
        "findings",
        "Findings",
        "What looked wrong at the end of a run, in the words of the first that had it. "
        "findings.csv has every run's. These runs count in the averages like any other.",
        ["variant", "env", "runs", "finding"],
        rows,
        4,
        ["run", "variant", "env", "seed", "finding"],
        records,
        ends_in_prose=True,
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


def shown(estimate: Estimate, scores: Sequence[float] | None = None) -> str:
    """With the decimals that suit the `scores` from which it was estimated. A share gets two."""
    numbers = [number for number in estimate if number is not None]
    value, *bounds = (score_text(n, scores) if scores else f"{n:.2f}" for n in numbers)
    return f"{value} [{', '.join(bounds)}]" if bounds else value
