"""A recording's best, median and worst episode over time, with a panel for each column."""

import io
import math
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from rl_runner.analysis.figures.panels import COLOURS, styled_figure
from rl_runner.analysis.letters import drawable, families_for
from rl_runner.analysis.recordings.columns import Part
from rl_runner.analysis.recordings.steps import Steps
from rl_runner.core.digits import score_text

_MOST_PANELS = {"observation": 64, "action": 24, "info": 23}
_MOST_POINTS, _MOST_WORDS, _FRAMES, _MOST_FILMS = 1000, 8, 8, 3
_TICKS = [1, 2, 5, 10]
_LARGEST = 1e300  # Matplotlib overflows on a wider range
# In inches. Laying out a hundred panels by itself would take Matplotlib many seconds.
_PANEL_HEIGHT, _ABOVE_A_PANEL, _LEFT_OF_A_PANEL, _FILM_HEIGHT = 1.45, 0.55, 0.85, 1.25
_TOP, _BOTTOM, _RIGHT = 0.55, 0.75, 0.25


class _Panel(NamedTuple):
    title: str
    column: int
    jumps: bool = False
    """Its values hold for a step, where a state's would glide."""
    words: dict[str, int] | None = None
    """The level of each text, in a column that has text."""


def draw_episodes(steps: Steps, title: str) -> bytes:
    shown, (panels, notes) = _episodes_to_show(steps), _panels_of(steps)
    curves = [_curves(steps, episode, panels) for episode in shown]
    has_values = np.isfinite(np.concatenate([values for _, values in curves])).any(axis=0)
    fits = has_values & [len(panel.words or ()) <= _MOST_WORDS for panel in panels]
    notes += [panel.title for panel, fit in zip(panels, fits, strict=True) if not fit]
    films = [part for part in steps.observed if part.leaf.image_axes][:_MOST_FILMS]
    parts = (*steps.observed, *steps.chosen)
    notes += [part.name for part in parts if not part.columns and part not in films]
    across = next((n for n, most in ((1, 5), (2, 12), (3, 24), (4, 48)) if sum(fits) <= most), 5)
    width, top = max(9, 3.5 * across), _TOP + len(films) * len(shown) * _FILM_HEIGHT
    height = top + math.ceil(sum(fits) / across) * _PANEL_HEIGHT + _BOTTOM
    cell, longest = (width - _RIGHT) / across, max(steps.episodes[n].length for n in shown)
    with styled_figure() as figure:
        figure.set_layout_engine("none")
        figure.set_size_inches(width, height)
        strips = [(part, episode) for part in films for episode in shown]
        for row, (part, episode) in enumerate(strips):
            _draw_film(figure, steps, part, episode, _TOP + row * _FILM_HEIGHT)
        for place, number in enumerate(np.flatnonzero(fits)):
            left = place % across * cell + _LEFT_OF_A_PANEL
            down = top + place // across * _PANEL_HEIGHT + _ABOVE_A_PANEL
            size = cell - _LEFT_OF_A_PANEL, _PANEL_HEIGHT - _ABOVE_A_PANEL
            axes, panel = _add_axes(figure, left, down, *size), panels[number]
            _draw_panel(axes, panel, [(times, values[:, number]) for times, values in curves])
            axes.set_title(_cut(panel.title, int(11 * size[0])), loc="left", fontsize=9, y=1, pad=4)
            axes.set_xlim(0, longest)
            if place >= sum(fits) - across:
                axes.set_xlabel("Step")
        _add_heading(figure, steps, _cut(title, int(9 * width)), shown)
        if notes:
            note = _cut(f"Recorded, and not drawn: {', '.join(notes)}.", int(14 * width))
            figure.text(0.15 / width, 0.08 / height, note, fontsize=8)
        texts = figure.findobj(Text)
        families = families_for(text.get_text() for text in texts)
        for text in texts:
            text.set_fontfamily(families)
        figure.savefig(png := io.BytesIO(), format="png", dpi=110)
    return png.getvalue()


def _episodes_to_show(steps: Steps) -> dict[int, str]:
    ranked = sorted(steps.episodes, key=lambda number: (-steps.episodes[number].score, number))
    ranks = {len(ranked) // 2: "median", len(ranked) - 1: "worst", 0: "best"}
    differ = steps.episodes[ranked[0]].score != steps.episodes[ranked[-1]].score
    return {ranked[rank]: word * differ for rank, word in sorted(ranks.items())}


def _panels_of(steps: Steps) -> tuple[list[_Panel], list[str]]:
    """And the columns for which there is no room."""
    column, info = {name: number for number, name in enumerate(steps.header())}, steps.info

    def of(parts: list[Part], jumps: bool) -> list[_Panel]:
        return [
            _Panel(n, column[n], jumps or part.is_whole) for part in parts for n in part.columns
        ]

    of_info = [
        _Panel(info.names[n], column[info.names[n]], True, {} if n in info.with_text else None)
        for n in info.in_order()
    ]
    panels, notes = [], []
    kinds = of(steps.observed, False), of(steps.chosen, True), of_info
    for found, (kind, most) in zip(kinds, _MOST_PANELS.items(), strict=True):
        if kind == "info":
            panels.append(_Panel("reward", column["reward"], True))
        panels += found[:most]
        if len(found) > most:
            notes.append(f"{len(found) - most:,} more columns of the {kind}")
    return panels, notes


def _curves(steps: Steps, episode: int, panels: list[_Panel]) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and a column for each panel. Of a long episode, the extremes of each stretch."""
    stretch = math.ceil((steps.episodes[episode].length + 1) / _MOST_POINTS)
    rows, times, points = steps.rows([episode]), [], []
    while some := list(islice(rows, min(stretch, _MOST_POINTS))):
        values = np.array([[_level(row[panel.column], panel) for panel in panels] for row in some])
        extremes = [np.fmin.reduce(values), np.fmax.reduce(values)] if stretch > 1 else [values[0]]
        points += extremes
        times += [some[0][1]] * len(extremes)
    return np.array(times), np.array(points)


def _level(cell: Any, panel: _Panel) -> float:
    if cell is None or len(panel.words or ()) > _MOST_WORDS:
        return math.nan
    if panel.words is not None:
        return float(panel.words.setdefault(str(cell), len(panel.words)))
    return float(cell) if abs(cell) < _LARGEST else math.nan


def _draw_panel(axes: Axes, panel: _Panel, curves: list[tuple[np.ndarray, np.ndarray]]) -> None:
    style = "steps-post" if panel.jumps else "default"
    for rank, (times, values) in enumerate(curves):
        if panel.jumps:  # a line ends at a gap, so the value before it would not hold for its step
            gaps = np.flatnonzero(np.isnan(values[1:]) & ~np.isnan(values[:-1])) + 1
            times = np.insert(times, gaps, times[gaps])
            values = np.insert(values, gaps, values[gaps - 1])
        known = np.pad(~np.isnan(values), 1)
        is_an_end = known[1:-1] & ~(known[:-2] & known[2:])  # a short line would else not show
        axes.plot(
            times,
            values,
            color=COLOURS[rank],
            linewidth=1.5 - 0.35 * rank,  # one that lies on another leaves it in sight
            drawstyle=style,
            marker=".",
            markersize=4,
            markevery=is_an_end.tolist(),
        )
    axes.tick_params(labelsize=7.5)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=_TICKS, integer=True))
    if panel.words is not None:
        axes.set_yticks(range(len(panel.words)), [_cut(word, 11) for word in panel.words])
        return
    is_whole = all((np.nan_to_num(values) % 1 == 0).all() for _, values in curves)
    axes.yaxis.set_major_locator(
        MaxNLocator(5, steps=_TICKS, integer=is_whole, min_n_ticks=2 - is_whole)
    )
    # Matplotlib would write a common factor or offset over the title.
    axes.yaxis.set_major_formatter(lambda value, _: _tick(value, *axes.get_ylim()))


def _tick(value: float, low: float, high: float) -> str:
    """With the digits that tell it from the next."""
    digits = 3 + math.ceil(math.log10(max(abs(low), abs(high)) / (high - low)))
    return f"{0.0 if abs(value) < 1e-9 * (high - low) else value:.{max(digits, 5)}g}"


def _draw_film(figure: Figure, steps: Steps, part: Part, episode: int, down: float) -> None:
    width, height = figure.get_size_inches()
    label = f"{_cut(part.name.removeprefix('observation.'), 14)}\nepisode {episode}"
    figure.text(0.1 / width, 1 - (down + 0.6 * _FILM_HEIGHT) / height, label, size=8, va="center")
    cell = (width - 1.1 - _RIGHT) / _FRAMES
    moments = np.unique(np.linspace(0, steps.episodes[episode].length, _FRAMES).round().astype(int))
    for place, step in enumerate(moments.tolist()):
        axes = _add_axes(figure, 1.1 + place * cell, down + 0.3, cell - 0.05, _FILM_HEIGHT - 0.3)
        frame = steps.spool.arrays(episode, step)[part.name].transpose(part.leaf.image_axes)
        frame = frame[-1] if frame.ndim == 4 else frame.reshape(-1, *frame.shape[-2:])
        # Of a stack of frames, the latest.
        frame = np.moveaxis(frame, 0, -1) if len(frame) == 3 else frame[-1]
        brightest = max(float(part.leaf.space.high.max()), 1)
        axes.imshow(np.clip(frame / brightest, 0, 1), cmap="gray", vmin=0, vmax=1)
        axes.set_title(f"step {step:,}", fontsize=7.5, y=1, pad=2)
        axes.set_axis_off()


def _add_heading(figure: Figure, steps: Steps, title: str, shown: dict[int, str]) -> None:
    height, labels = figure.get_figheight(), []
    figure.text(0.5, 1 - 0.12 / height, title, ha="center", va="top", fontsize=11)
    for episode, rank in shown.items():
        score, _, is_cut = steps.episodes[episode]
        name = f"episode {episode}" + f" ({rank})" * bool(rank)
        labels.append(f"{name}: return {score_text(score)}" + ", cut" * is_cut)
    lines = [Line2D([], [], color=colour) for colour in COLOURS[: len(shown)]]
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 1 - 0.3 / height)}
    figure.legend(
        lines, labels, ncols=len(shown), fontsize=8, handlelength=1, columnspacing=1.2, **place
    )


def _add_axes(figure: Figure, left: float, down: float, width: float, height: float) -> Axes:
    """In inches from the top left corner."""
    across, tall = figure.get_size_inches()
    return figure.add_axes(
        (left / across, 1 - (down + height) / tall, width / across, height / tall)
    )


def _cut(text: str, most: int) -> str:
    """One line. A long one loses its middle, since an index is at its end."""
    text = drawable(" ".join(text.split()))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
