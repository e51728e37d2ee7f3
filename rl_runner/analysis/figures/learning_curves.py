"""Learning curves: a panel for each env."""

from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from rl_runner.analysis.curves import MOST_CURVES, aligned, best_of
from rl_runner.analysis.figures.panels import (
    BANDS,
    MOST_PANELS,
    Entry,
    Picture,
    axis_name,
    count_of_seeds,
    draw_panels,
    draw_seeds,
    follow_the_data,
    line_style,
)
from rl_runner.analysis.grouping import Group, Study
from rl_runner.analysis.reading import RunRecord
from rl_runner.config.report_settings import ReportSettings


def draw_curves(study: Study, settings: ReportSettings) -> Picture:
    finished: dict[str, list[Group]] = defaultdict(list)
    for group in study.groups:
        finished[group.env].append(group)
    unfinished: dict[str, list[RunRecord]] = defaultdict(list)
    for run in study.left_out:
        if run.curve and run.settings["env.id"] not in finished and not run.is_trial:
            unfinished[run.settings["env.id"]].append(run)
    all_envs = sorted({*finished, *unfinished})
    envs = all_envs[:MOST_PANELS]
    shown = {env: best_of(finished[env]) for env in envs}
    styles = list(dict.fromkeys(group.label for env in envs for group in shown[env]))
    has_bands = any(len(group.runs) > 1 for group in study.groups)
    smoothing = f"Smoothed over {settings.smooth} points" * (settings.smooth > 1)

    def draw(axes: Axes, env: str) -> tuple[list[Entry], str]:
        entries, measured = [], []
        for group in shown[env]:
            places, values = aligned(group.runs, settings.smooth)
            line = draw_seeds(axes, places, values, settings.band, styles.index(group.label))
            entries.append(Entry(line, _legend_of(group, len(places), settings)))
            measured.append(values)
        for index, run in enumerate(unfinished[env][:MOST_CURVES]):
            places, values = aligned([run], settings.smooth)
            (line,) = axes.plot(places, values[0], marker=".", **line_style(index))
            entries.append(Entry(line, f"{run.name} ({run.status})"))
        follow_the_data(axes, measured)
        axes.set(xlabel=axis_name(settings.x), ylabel=axis_name(settings.y))
        axes.set_xlim(0, max(axes.dataLim.x1, 1) * 1.03)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        # The figure will be copied without its caption, so it says itself what it shows.
        facts = [
            BANDS[settings.band] * any(len(group.runs) > 1 for group in shown[env]),
            smoothing,
            f"Best {len(shown[env])} of {len(finished[env])} variants"
            * (len(shown[env]) < len(finished[env])),
            f"{MOST_CURVES} of {len(unfinished[env])} unfinished runs"
            * (len(unfinished[env]) > MOST_CURVES),
        ]
        return entries, "\n".join(filter(None, facts))

    caption = (
        f"{axis_name(settings.y)}."
        + f" {BANDS[settings.band]} over seeds, where all of them have been measured." * has_bands
        + f" {smoothing}." * bool(smoothing)
        + " A curve ends where the first of its seeds was stopped early."
        * any(group.stopped_early for group in study.groups)
        + " An env with no finished run shows its unfinished ones, each alone." * bool(unfinished)
        + f" Only the first {MOST_PANELS} envs are drawn." * (envs != all_envs)
    )
    return draw_panels("curves", caption, envs, draw)


def _legend_of(group: Group, points: int, settings: ReportSettings) -> str:
    label = f"{group.label}, {count_of_seeds(len(group.runs))}"
    label += f" ({group.stopped_early} stopped early)" * bool(group.stopped_early)
    if not all(run.curve for run in group.runs):
        return f"{label}: not logged"
    return (
        label
        if points
        else f"{label} with no {'step' if settings.x == 'global_step' else 'time'} in common"
    )
