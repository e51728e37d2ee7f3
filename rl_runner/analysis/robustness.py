"""A sweep's runs, evaluated in other scenarios than their own: the table and the figure."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from rl_runner.analysis.curves import best_of
from rl_runner.analysis.figures.panels import (
    BANDS,
    MOST_PANELS,
    Entry,
    Picture,
    Styles,
    axis_name,
    draw_panels,
    draw_seeds,
    follow_the_data,
    saved,
)
from rl_runner.analysis.formats import to_csv
from rl_runner.analysis.grouping import Group, Study
from rl_runner.analysis.letters import drawable
from rl_runner.analysis.reading import RunRecord
from rl_runner.analysis.report import write_files
from rl_runner.analysis.statistics import mean_with_interval
from rl_runner.analysis.tables import Table, shown
from rl_runner.config.report_settings import ReportSettings


class Drawn(NamedTuple):
    """The range that `randomize` drew a value from."""

    low: float
    high: float


class Evaluation(NamedTuple):
    group: Group
    run: RunRecord
    scenario: dict[str, str]
    """The values of the keys that were given."""
    metrics: dict[str, float]
    trained_at: dict[str, Any]
    """Those keys' values in training, where they are known."""


def write_evaluations(
    folder: Path, study: Study, evaluations: list[Evaluation], settings: ReportSettings
) -> Table:
    table = _table(study, evaluations, settings.y)
    scored = [each for each in evaluations if settings.y in each.metrics]
    picture = _draw(scored, settings)
    write_files(folder, {"evaluations.csv": to_csv(table)}, [picture])
    table.note = f"{table.note} {picture.advice}".rstrip()
    return table


def _table(study: Study, evaluations: list[Evaluation], metric: str) -> Table:
    keys = list(evaluations[0].scenario)
    metrics = list(dict.fromkeys(name for each in evaluations for name in each.metrics))
    taken = ("seed", *study.varying_keys, *metrics)  # a key can vary in training too
    names = [f"evaluation.{key}" if key in taken else key for key in keys]
    records = [
        [
            *(group.algo, group.env, run.settings["seed"], *map(group.text, study.varying_keys)),
            *(*scenario.values(), *map(found.get, metrics), group.label, run.name),
        ]
        for group, run, scenario, found, _ in evaluations
    ]
    scores = defaultdict(list)
    for each in evaluations:
        if metric in each.metrics:
            scores[(each.group.label, each.group.env, *each.scenario.values())].append(
                each.metrics[metric]
            )
    rows = [
        [*texts, str(len(own)), shown(mean_with_interval(own), own)]
        for texts, own in scores.items()
    ]
    fields = ["algo", "env", "seed", *study.varying_keys, *names, *metrics, "label", "run"]
    note = " ".join(["Means over seeds, with their 95% t intervals.", *study.notes_on_code()])
    header = ["variant", "env", *names, "seeds", "mean"]
    return Table(
        "evaluations", axis_name(metric), note, header, rows, 2 + len(names), fields, records
    )


def _draw(evaluations: list[Evaluation], settings: ReportSettings) -> Picture:
    """The key with the most values is the axis. Each combination of the others has a panel."""
    keys = list(evaluations[0].scenario) if evaluations else []
    values = {key: list(dict.fromkeys(each.scenario[key] for each in evaluations)) for key in keys}
    key = max(keys, key=lambda name: len(values[name]), default="")
    places = _places(values.get(key, [""]))
    is_scale = all(_as_number(text) == place for text, place in places.items())
    titled = [n for n in keys if n != key and (len(values[n]) > 1 or n.startswith("env."))]
    panels = defaultdict(list)
    for each in evaluations:
        others = [f"{name}={each.scenario[name]}" for name in titled]
        panels[", ".join([each.group.env, *others])].append(each)
    styles = Styles()

    def draw(axes: Axes, title: str) -> tuple[list[Entry], list[str]]:
        everyone = list({id(each.group): each.group for each in panels[title]}.values())
        groups = best_of(everyone)
        entries, measured = [], []
        for index, group in enumerate(groups):
            scores: dict[str, dict[float, float]] = defaultdict(dict)
            for each in (each for each in panels[title] if each.group is group):
                scores[each.run.name][places[each.scenario.get(key, "")]] = each.metrics[settings.y]
            shared = sorted(set.intersection(*map(set, scores.values())))
            measured.append(np.array([[own[place] for place in shared] for own in scores.values()]))
            aside = 0 if is_scale else 0.5 * (index - (len(groups) - 1) / 2) / len(groups)
            line = draw_seeds(
                axes,
                np.add(shared, aside),
                measured[-1],
                settings.band,
                styles.of(group.label, group.learns),
                not is_scale,
            )
            line.set(
                marker=line.get_marker() if line.get_marker() != "None" else "o", markersize=3.5
            )
            entries.append(Entry(line, group.label, len(scores)))
        trained = [each.trained_at.get(key) for each in panels[title]]
        entries += _mark_training(axes, trained, None if is_scale else places)
        follow_the_data(axes, measured)
        axes.set(
            xlabel=key.removeprefix("env.").removeprefix("evaluation."),
            ylabel=axis_name(settings.y),
        )
        if not is_scale:
            axes.set_xticks(list(places.values()), [drawable(text[:14]) for text in places])
            axes.set_xlim(-0.5, len(places) - 0.5)
        return entries, [
            f"{BANDS[settings.band]}." * any(len(own) > 1 for own in measured),
            "A panel shows only its best variants." * (len(groups) < len(everyone)),
        ]

    return saved(draw_panels(list(panels)[:MOST_PANELS], draw), "evaluations", "")


def _mark_training(axes: Axes, values: list[Any], places: dict[str, float] | None) -> list[Entry]:
    """Without `places`, the axis is one of numbers."""
    find = _as_number if places is None else places.get
    marks = {find(str(value)) for value in values}
    style: Any = {"color": "0.4", "linestyle": ":", "linewidth": 1}
    lines = [axes.axvline(mark, **style) for mark in marks if mark is not None]
    ranges = sorted({value for value in values if isinstance(value, Drawn) and places is None})
    bars = [  # along the axis, since a shade would pass for one of the bands
        axes.plot(own, [0.02 * row] * 2, "|-", color="0.4", transform=axes.get_xaxis_transform())[0]
        for row, own in enumerate(ranges, start=1)
    ]
    kinds = {"trained here": lines, "trained in this range": bars}
    return [Entry(own[0], label) for label, own in kinds.items() if own]


def _places(texts: list[str]) -> dict[str, float]:
    numbers = {text: number for text in texts if (number := _as_number(text)) is not None}
    return numbers if len(numbers) == len(texts) else {text: n for n, text in enumerate(texts)}


def _as_number(text: str) -> float | None:
    with suppress(ValueError):
        return number if np.isfinite(number := float(text)) else None
    return None
