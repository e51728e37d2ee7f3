"""Learning curves: a panel for each env."""

import io
import math
import textwrap
import warnings
from collections import defaultdict
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation

from rl_runner.analysis.grouping import Group, Study
from rl_runner.analysis.reading import RunRecord
from rl_runner.analysis.statistics import t_margin

# Okabe and Ito's palette for colour-blind readers, with grey in place of its faint yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^D"  # a single point has no dashes to tell it by
_MOST_CURVES, _MOST_PANELS = 10, 60
_PANEL_INCHES = (3.6, 2.7)
_LEGEND_LINE_INCHES, _LEGEND_CHARACTERS = 0.17, 50
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.fontsize": 7.5,
    "legend.title_fontsize": 7.5,
    "legend.frameon": False,
}


class Curves(NamedTuple):
    png: bytes
    pdf: bytes
    caption: str
    inches_wide: float


class _Entry(NamedTuple):
    line: Any
    label: str


def draw_curves(study: Study) -> Curves:
    finished: dict[str, list[Group]] = defaultdict(list)
    for group in study.groups:
        finished[group.env].append(group)
    unfinished: dict[str, list[RunRecord]] = defaultdict(list)
    for run in study.left_out:
        if run.curve and run.settings["env.id"] not in finished:
            unfinished[run.settings["env.id"]].append(run)
    all_envs = sorted({*finished, *unfinished})
    envs = all_envs[:_MOST_PANELS]
    caption = (
        "Lines are means over seeds of the evaluation return, at the steps that all seeds have. "
        "Bands are 95% Student's t intervals; one seed gives none."
        + " A curve ends where the first of its seeds was stopped early."
        * any(group.stopped_early for group in study.groups)
        + " An env with no finished run shows its unfinished ones, each alone." * bool(unfinished)
        + f" Only the first {_MOST_PANELS} envs are drawn." * (envs != all_envs)
    )
    shown = {env: _best(finished[env]) for env in envs}
    styles = list(dict.fromkeys(group.label for env in envs for group in shown[env]))
    columns = 2 if len(envs) == 4 else max(min(len(envs), 3 if len(envs) <= 12 else 5), 1)
    rows = max(math.ceil(len(envs) / columns), 1)
    legend_lines = [0] * rows
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(layout="constrained")
        for place, env in enumerate(envs):
            axes = figure.add_subplot(rows, columns, place + 1)
            entries = [_draw_group(axes, group, styles.index(group.label)) for group in shown[env]]
            alone = unfinished[env][:_MOST_CURVES]
            entries += [_draw_unfinished(axes, run, index) for index, run in enumerate(alone)]
            _label(axes, env)
            title = _legend_title(finished[env], shown[env], len(unfinished[env]))
            lines = _add_legend(axes, entries, title)
            legend_lines[place // columns] = max(legend_lines[place // columns], lines)
        if not envs:
            figure.text(0.5, 0.5, "No run has been evaluated yet.", ha="center")
        height = _PANEL_INCHES[1] * rows + _LEGEND_LINE_INCHES * sum(legend_lines)
        figure.set_size_inches(_PANEL_INCHES[0] * columns, height)
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=250 if len(envs) <= 12 else 120)
        figure.set_layout_engine("none")  # laying out is most of the work, and it is done
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Curves(png.getvalue(), pdf.getvalue(), caption, figure.get_figwidth())


def _best(groups: list[Group]) -> list[Group]:
    best = sorted(groups, key=lambda group: -np.mean(group.scores))[:_MOST_CURVES]
    return [group for group in groups if any(group is other for other in best)]


def _draw_group(axes: Axes, group: Group, style: int) -> _Entry:
    """At the steps where every seed was evaluated, so that each point stands on all of them."""
    steps = sorted(set.intersection(*(set(run.curve) for run in group.runs)))
    returns = np.array([[run.curve[step] for step in steps] for run in group.runs])
    mean = returns.mean(axis=0)
    marker = _MARKERS[style // len(_COLOURS) % len(_MARKERS)] if len(steps) == 1 else ""
    (line,) = axes.plot(steps, mean, marker=marker, **_line_style(style))
    if len(returns) > 1:
        low, high = mean - t_margin(returns), mean + t_margin(returns)
        if len(steps) == 1:
            axes.vlines(steps, low, high, color=line.get_color(), alpha=0.5)
        else:
            axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.16, linewidth=0)
    seeds = f"{len(returns)}\N{NO-BREAK SPACE}seed{'s' * (len(returns) > 1)}"
    seeds += f" ({group.stopped_early} stopped early)" * bool(group.stopped_early)
    return _Entry(line, f"{group.label}, {seeds}{'' if steps else ' with no step in common'}")


def _draw_unfinished(axes: Axes, run: RunRecord, style: int) -> _Entry:
    steps = sorted(run.curve)
    (line,) = axes.plot(steps, [run.curve[s] for s in steps], marker=".", **_line_style(style))
    return _Entry(line, f"{run.name} ({run.status})")


def _line_style(index: int) -> dict[str, Any]:
    dashes = _DASHES[index // len(_COLOURS) % len(_DASHES)]
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": dashes, "linewidth": 1.5}


def _label(axes: Axes, env: str) -> None:
    axes.set_title(textwrap.fill(env, 30, max_lines=3, placeholder="..."), fontsize=10)
    axes.set(xlabel="Environment steps", ylabel="Evaluation return")
    axes.set_xlim(0, max(axes.dataLim.x1, 1) * 1.03)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _legend_title(groups: list[Group], shown: list[Group], unfinished: int) -> str:
    """The figure will be copied without its caption, so it says itself what it shows."""
    parts = []
    if any(len(group.runs) > 1 for group in shown):
        parts.append("Mean and 95% t interval")
    if len(shown) < len(groups):
        parts.append(f"Best {len(shown)} of {len(groups)} variants")
    if unfinished > _MOST_CURVES:
        parts.append(f"{_MOST_CURVES} of {unfinished} unfinished runs")
    return ". ".join(parts)


def _add_legend(axes: Axes, entries: list[_Entry], title: str) -> int:
    """Below the panel. Returns its height in lines."""
    labels = [_wrapped(entry.label) for entry in entries]
    columns = 2 if max(map(len, labels)) <= _LEGEND_CHARACTERS * 0.4 else 1
    below_the_labels = ScaledTranslation(0, -0.39, axes.figure.dpi_scale_trans)
    legend = axes.legend(
        [entry.line for entry in entries],
        ["?"] * len(entries),  # older Matplotlibs drop a label that begins with _
        title=title or None,
        loc="upper center",
        bbox_to_anchor=(0.45, 0),
        bbox_transform=axes.transAxes + below_the_labels,
        ncols=columns,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return math.ceil(sum(label.count("\n") + 1 for label in labels) / columns) + bool(title)


def _wrapped(label: str) -> str:
    """A very long label loses its middle: the number of seeds is at its end."""
    lines = textwrap.wrap(label, _LEGEND_CHARACTERS, break_on_hyphens=False)
    return "\n".join(lines if len(lines) <= 5 else [*lines[:3], "...", lines[-1]])
