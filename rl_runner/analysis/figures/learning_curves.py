"""Learning curves: a panel for each env, and one for each of its scenarios."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rl_runner.analysis.curves import MOST_CURVES, aligned, best_of
from rl_runner.analysis.figures.panels import (
    BANDS,
    MOST_PANELS,
    MOST_STYLES,
    Entry,
    Picture,
    Styles,
    axis_name,
    count_from_zero,
    draw_level,
    draw_panels,
    draw_seeds,
    follow_the_data,
    name_of_x,
    saved,
)
from rl_runner.analysis.grouping import Group, Study
from rl_runner.analysis.reading import RunRecord
from rl_runner.config.report_settings import ReportSettings

_THIN: Any = {"linewidth": 0.8, "alpha": 0.8}
_UNFINISHED: Any = _THIN | {"marker": "x", "markersize": 5}


def draw_curves(study: Study, settings: ReportSettings, styles: Styles) -> Picture:
    groups = study.all_groups
    caption = (
        f"{axis_name(settings.y)}."
        + f" {BANDS[settings.band]} over seeds, where all of them have been measured."
        * any(len(group.runs) > 1 for group in groups)
        + f" {smoothing(settings)}".rstrip()
        + " A curve ends where the first of its seeds was stopped early."
        * any(group.stopped_early for group in groups)
        + " A thin line that ends in a cross is an unfinished run, which is in no mean."
        * any(run.curve for group in groups for run in group.unfinished)
        + " An agent that does not learn is a level line, with a bar for its spread."
        * any(not group.learns for group in groups)
    )
    return saved(figure_of_curves(study, settings, styles), "curves", caption)


def figure_of_curves(
    study: Study, settings: ReportSettings, styles: Styles | None = None
) -> Figure:
    every_panel, styles = _panels(study), Styles() if styles is None else styles
    panels = dict(list(every_panel.items())[:MOST_PANELS])
    shown = _best_in(panels)
    for group in sorted((g for own in shown.values() for g in own), key=lambda g: not g.learns):
        styles.of(group.label)
    stops = Counter[str]()
    for group in study.groups:
        stops[group.label] += group.stopped_early
    first_of_env: dict[str, Axes] = {}
    measured = defaultdict[str, list[np.ndarray]](list)

    def draw(axes: Axes, title: str) -> tuple[list[Entry], list[str]]:
        groups, entries = shown[title], []
        env, runs = groups[0].env, [run for g in groups for run in [*g.runs, *g.unfinished]]
        end = max(max(run.curve or [0]) for run in runs if run.learns) if groups[0].learns else 0
        end = max(end, 1) * 1.03
        for group in groups:
            entry = _draw_group(axes, group, end, settings, styles, measured[env])
            stopped = f"{stops[group.label]} stopped early" * bool(stops[group.label])
            entries += [entry._replace(remark=stopped)] * bool(stopped) + [entry]
        if any(run.curve for group in groups for run in group.unfinished):
            key = Line2D([], [], color="0.3", **_UNFINISHED)
            entries.append(Entry(key, "unfinished run, in no mean"))
        axes.set(xlabel=name_of_x(settings.x, runs), ylabel=axis_name(settings.y))
        count_from_zero(axes, end)
        if not groups[0].learns:
            axes.set(xticks=[], xlabel="")
        if first_of_env.setdefault(env, axes) is not axes:  # its scenarios are there to be compared
            axes.sharey(first_of_env[env])
        axes.autoscale(axis="y")
        follow_the_data(axes, measured[env])
        return entries, [
            f"{BANDS[settings.band]}." * any(len(group.runs) > 1 for group in groups),
            smoothing(settings),
            estimated_updates(runs),
            f"Best {len(groups)} of {len(panels[title])} variants."
            * (len(groups) < len(panels[title])),
            f"The first {MOST_PANELS} of {len(every_panel)} panels."
            * (len(panels) < len(every_panel)),
        ]

    # With as many scenarios for each env, an env has a row.
    per_env = set(Counter(groups[0].env for groups in panels.values()).values())
    columns = min(per_env) if len(per_env) == 1 and 1 < min(per_env) < min(len(panels), 6) else 0
    return draw_panels(list(panels), draw, columns)


def smoothing(settings: ReportSettings) -> str:
    return f"Smoothed over {settings.smooth} points." * (settings.smooth > 1)


def estimated_updates(runs: list[RunRecord]) -> str:
    return "Updates are interpolated between log rows." * any(r.has_estimated_updates for r in runs)


def _panels(study: Study) -> dict[str, list[Group]]:
    """By title. In a scenario's panel, the runs have that scenario's curves."""
    panels = defaultdict(list)
    for group in study.all_groups:
        curves = [run.curve for run in [*group.runs, *group.unfinished]]
        if not (any(curves) or (group.runs and group.learns)):
            continue
        panels[group.env, ""].append(group)
        names = (name for run in [*group.runs, *group.unfinished] for name in run.scenario_curves)
        for name in dict.fromkeys(names):
            start = f"scenarios.{name}."
            keys = [key for key in group.settings if key.startswith(start)]
            changes = ", ".join(f"{key.removeprefix(start)}={group.text(key)}" for key in keys)
            title = f": {name} ({changes})" if changes else f": against {name}"
            panels[group.env, title].append(_in_scenario(group, name))
    return {"".join(key): panels[key] for key in sorted(panels, key=lambda key: key[0])}


def _in_scenario(group: Group, name: str) -> Group:
    runs, unfinished = (
        [replace(run, curve=run.scenario_curves.get(name, {})) for run in own]
        for own in (group.runs, group.unfinished)
    )
    return replace(group, runs=runs, unfinished=unfinished)


def _best_in(panels: dict[str, list[Group]]) -> dict[str, list[Group]]:
    """Fewer in each panel, if the legend would else have two entries that look alike."""
    for count in range(MOST_CURVES, 0, -1):
        shown = {title: best_of(groups, count) for title, groups in panels.items()}
        if len({group.label for groups in shown.values() for group in groups}) <= MOST_STYLES:
            break
    return shown


def _draw_group(
    axes: Axes,
    group: Group,
    end: float,
    settings: ReportSettings,
    styles: Styles,
    measured: list[np.ndarray],
) -> Entry:
    """Adds what it draws to `measured`."""
    style = styles.of(group.label, group.learns)
    for run in (run for run in group.unfinished if run.curve):
        places, values = aligned([run], settings.smooth)
        axes.plot(places, values[0], zorder=2.5, markevery=[-1], **style | _UNFINISHED)
        measured.append(values)
    if not group.runs:
        return Entry(Line2D([], [], **style | _THIN), group.label, 0)
    is_logged = all(run.curve for run in group.runs)
    if is_logged and not group.learns:
        measured.append(scores := np.array([run.curve[max(run.curve)] for run in group.runs]))
        return Entry(draw_level(axes, scores, end, settings.band, style), group.label, len(scores))
    places, values = aligned(group.runs, settings.smooth)
    measured.append(values)
    fault = "" if len(places) else "nothing in common on" if is_logged else "not logged on"
    line = draw_seeds(axes, places, values, settings.band, style)
    return Entry(line, group.label, len(group.runs), fault and f"{fault} {group.env}")
