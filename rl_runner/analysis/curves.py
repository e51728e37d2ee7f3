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

from rl_runner.analysis.groups import Group, Study
from rl_runner.analysis.reading import RunRecord
from rl_runner.analysis.statistics import t_margin

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MOST_CURVES, _MOST_PANELS = 10, 60
_PANEL_INCHES = (4.2, 3.1)
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.fontsize": 8,
    "legend.frameon": False,
}


class Curves(NamedTuple):
    png: bytes
    pdf: bytes
    caption: str
    inches_wide: float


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
        "Lines are means over seeds of the evaluation return. Bands are 95% Student's t intervals; "
        "one seed gives none."
        + " An env with no finished run shows its unfinished ones, each alone." * bool(unfinished)
        + f" Only the first {_MOST_PANELS} envs are drawn." * (envs != all_envs)
    )
    shown = {env: _best(finished[env]) for env in envs}
    styles = list(dict.fromkeys(group.label for env in envs for group in shown[env]))
    columns = max(min(len(envs), 3 if len(envs) <= 12 else 5), 1)
    rows = max(math.ceil(len(envs) / columns), 1)
    longest_legend = max((len(shown[env] or unfinished[env]) for env in envs), default=0)
    height = _PANEL_INCHES[1] + 0.16 * min(longest_legend, _MOST_CURVES)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((_PANEL_INCHES[0] * columns, height * rows), layout="constrained")
        for place, env in enumerate(envs, start=1):
            axes = figure.add_subplot(rows, columns, place)
            entries = [_draw_group(axes, group, styles.index(group.label)) for group in shown[env]]
            alone = unfinished[env][:_MOST_CURVES]
            entries += [_draw_unfinished(axes, run, index) for index, run in enumerate(alone)]
            _label(axes, env, entries, len(finished[env] or unfinished[env]))
        if not envs:
            figure.text(0.5, 0.5, "No run has been evaluated yet.", ha="center")
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=200 if len(envs) <= 12 else 100)
        figure.set_layout_engine("none")  # laying out is most of the work, and it is done
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Curves(png.getvalue(), pdf.getvalue(), caption, figure.get_figwidth())


def _best(groups: list[Group]) -> list[Group]:
    best = sorted(groups, key=lambda group: -np.mean(group.scores))[:_MOST_CURVES]
    return [group for group in groups if any(group is other for other in best)]


def _draw_group(axes: Axes, group: Group, style: int) -> tuple[Any, str]:
    """At the steps where every seed was evaluated, so that each point stands on all of them."""
    steps = sorted(set.intersection(*(set(run.curve) for run in group.runs)))
    returns = np.array([[run.curve[step] for step in steps] for run in group.runs])
    colour, dashes = _COLOURS[style % len(_COLOURS)], _DASHES[style // len(_COLOURS) % len(_DASHES)]
    mean, marker = returns.mean(axis=0), "o" if len(steps) == 1 else ""
    (line,) = axes.plot(steps, mean, color=colour, linestyle=dashes, marker=marker, linewidth=1.6)
    if len(returns) > 1:
        low, high = mean - t_margin(returns), mean + t_margin(returns)
        if len(steps) == 1:
            axes.vlines(steps, low, high, color=colour, alpha=0.5)
        else:
            axes.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0)
    return line, f"{group.label}, {len(returns)} seed{'s' * (len(returns) > 1)}"


def _draw_unfinished(axes: Axes, run: RunRecord, style: int) -> tuple[Any, str]:
    colour = _COLOURS[style % len(_COLOURS)]
    (line,) = axes.plot(list(run.curve), list(run.curve.values()), ".:", color=colour)
    return line, f"{run.name} ({run.status})"


def _label(axes: Axes, env: str, entries: list[tuple[Any, str]], total: int) -> None:
    axes.set(title=textwrap.fill(env, 45), xlabel="Environment steps")
    axes.set_ylabel("Evaluation return (mean, 95% t interval)")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    labels = [textwrap.fill(label, 62, max_lines=3) for _, label in entries]
    axes.legend(
        [line for line, _ in entries],
        labels,
        title=f"{len(entries)} of {total}" if len(entries) < total else None,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.17),
        ncols=2 if max(map(len, labels)) <= 24 else 1,
    )
