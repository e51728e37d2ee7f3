"""What the figures share: a panel for each env, lines with a band over seeds, and legends."""

import io
import logging
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation
from rich.cells import cell_len

from rl_runner.analysis.letters import advice_for_figure, drawable, families_for
from rl_runner.analysis.statistics import t_margin
from rl_runner.config.report_settings import RETURN, Band

# Okabe and Ito's palette for colour-blind readers, with grey in place of its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^D"  # a single point has no dashes to tell it by
MOST_PANELS = 60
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
BANDS = {
    "ci": "Mean and 95% t interval",
    "stderr": "Mean and standard error",
    "std": "Mean and standard deviation",
    "range": "Mean and range",
    "seeds": "Mean and each seed",
}
_AXIS_NAMES = {
    "global_step": "Environment steps",
    "wall_time": "Wall time (s)",
    RETURN: "Evaluation return",
    "eval_success_rate": "Evaluation success rate",
    "episode_return": "Training return",
}


class Picture(NamedTuple):
    name: str
    png: bytes
    pdf: bytes
    caption: str
    inches_wide: float
    advice: str = ""
    """On letters that could not be drawn."""


class Entry(NamedTuple):
    line: Any
    label: str


def axis_name(metric: str) -> str:
    return _AXIS_NAMES.get(metric, metric.replace("_", " ").capitalize())


@contextmanager
def styled_figure() -> Iterator[Figure]:
    log = logging.getLogger("matplotlib.font_manager")
    level = log.level
    log.setLevel(logging.ERROR)  # it remarks on each font whose weight is not quite normal
    try:
        with matplotlib.rc_context(_STYLE):
            yield Figure(layout="constrained")
    finally:
        log.setLevel(level)


def saved(figure: Figure, name: str, caption: str) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    texts = {text: drawable(text.get_text()) for text in figure.findobj(Text)}
    families = families_for(texts.values())
    for text, letters in texts.items():
        text.set(text=letters, fontfamily=families)
    # The PDF first: its lines of text may be the taller, so its layout fits both.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.set_layout_engine("none")  # laying out is most of the work, and it is done
    figure.savefig(png, format="png", dpi=250 if len(figure.axes) <= 12 else 120)
    advice = advice_for_figure(texts.values())
    return Picture(name, png.getvalue(), pdf.getvalue(), caption, figure.get_figwidth(), advice)


def draw_panels(
    name: str,
    caption: str,
    titles: Sequence[str],
    draw: Callable[[Axes, str], tuple[list[Entry], str]],
) -> Picture:
    """`draw` fills a panel, and gives its legend's entries and title."""
    columns = 2 if len(titles) == 4 else max(min(len(titles), 3 if len(titles) <= 12 else 5), 1)
    rows = max(math.ceil(len(titles) / columns), 1)
    legend_lines = [0] * rows
    with styled_figure() as figure:
        for place, title in enumerate(titles):
            axes = figure.add_subplot(rows, columns, place + 1)
            axes.set_title(
                "\n".join(_lines(title, 30, max_lines=3, placeholder="...")), fontsize=10
            )
            lines = _add_legend(axes, *draw(axes, title))
            legend_lines[place // columns] = max(legend_lines[place // columns], lines)
        if not titles:
            figure.text(0.5, 0.5, "No run has been evaluated yet.", ha="center")
        height = _PANEL_INCHES[1] * rows + _LEGEND_LINE_INCHES * sum(legend_lines)
        figure.set_size_inches(_PANEL_INCHES[0] * columns, height)
        return saved(figure, name, caption)


def draw_seeds(
    axes: Axes, places: Any, values: np.ndarray, band: Band, style: int, as_points: bool = False
) -> Any:
    """The line of the mean of `values`, [seeds, places], with its band."""
    mean, as_points = values.mean(axis=0), as_points or len(places) == 1
    options = line_style(style)
    if as_points:
        options |= {"marker": _MARKERS[style // len(COLOURS) % len(_MARKERS)], "linestyle": ""}
    (line,) = axes.plot(places, mean, zorder=3, **options)
    if len(values) > 1 and band == "seeds":
        options.update(linewidth=0.6, markersize=2.5, alpha=0.35)
        axes.plot(places, values.T, **options)
    elif len(values) > 1:
        low, high = _bounds(values, band)
        if as_points:
            axes.vlines(places, low, high, color=line.get_color(), alpha=0.5)
        else:
            axes.fill_between(places, low, high, color=line.get_color(), alpha=0.16, linewidth=0)
    return line


def follow_the_data(axes: Axes, values: Sequence[np.ndarray]) -> None:
    """With few seeds a band is far wider than anything measured, and would squeeze the curves."""
    numbers = np.concatenate([[], *map(np.ravel, values)])
    if len(numbers) and (margin := 0.08 * np.ptp(numbers)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, numbers.min() - margin), min(high, numbers.max() + margin))


def count_of_seeds(count: int) -> str:
    return f"{count}\N{NO-BREAK SPACE}seed{'s' * (count > 1)}"


def line_style(index: int) -> dict[str, Any]:
    dashes = _DASHES[index // len(COLOURS) % len(_DASHES)]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": dashes, "linewidth": 1.5}


def _bounds(values: np.ndarray, band: Band) -> tuple[np.ndarray, np.ndarray]:
    if band == "range":
        return values.min(axis=0), values.max(axis=0)
    deviation = values.std(axis=0, ddof=1)
    margin = {"ci": t_margin(values), "std": deviation, "stderr": deviation / len(values) ** 0.5}
    return values.mean(axis=0) - margin[band], values.mean(axis=0) + margin[band]


def _add_legend(axes: Axes, entries: list[Entry], title: str) -> int:
    """Below the panel. Returns its height in lines."""
    labels = [_wrapped(entry.label) for entry in entries]
    columns = 2 if max(map(cell_len, labels)) <= _LEGEND_CHARACTERS * 0.4 else 1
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
    return math.ceil(sum(label.count("\n") + 1 for label in labels) / columns) + len(
        title.splitlines()
    )


def _lines(text: str, width: int, **options: Any) -> list[str]:
    """A Chinese letter is as wide as two of ours."""
    text = drawable(" ".join(text.splitlines()).expandtabs(1))
    return textwrap.wrap(text, width * max(len(text), 1) // max(cell_len(text), 1), **options)


def _wrapped(label: str) -> str:
    """A very long label loses its middle: the number of seeds is at its end."""
    lines = _lines(label, _LEGEND_CHARACTERS, break_on_hyphens=False)
    return "\n".join(lines if len(lines) <= 5 else [*lines[:3], "...", lines[-1]])
