"""What the figures share: a grid of panels, lines with a band over seeds, and one legend."""

import io
import logging
import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter, MaxNLocator
from rich.cells import cell_len

from rl_runner.analysis.letters import advice_for_figure, drawable, families_for
from rl_runner.analysis.statistics import Curve, t_margin
from rl_runner.config.report_settings import ACTION_ERROR, RETURN, UPDATES, Band

# Okabe and Ito's palette for colour-blind readers, with grey in place of its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^D"  # a single point has no dashes to tell it by
MOST_PANELS, MOST_STYLES = 60, len(COLOURS) * len(_DASHES)
_LONE_PANEL_INCHES, _PANEL_INCHES = (4.2, 2.9), (3.1, 2.4)
_LEGEND_CHARACTERS, _LEGEND_GAP_INCHES = 50, 0.2
_MOST_ROWS_BELOW, _MOST_STRONG_BANDS = 5, 6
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
    "legend.title_fontsize": 7.5,
    "legend.handlelength": 2.8,  # long enough to show its dashes
    "legend.columnspacing": 1.2,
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
    UPDATES: "Updates",
    RETURN: "Evaluation return",
    "eval_success_rate": "Evaluation success rate",
    ACTION_ERROR: "Held-out action error",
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
    numbers: Sequence[list[Any]] = ()
    """What it shows, as the rows of a CSV file."""


class Entry(NamedTuple):
    """Entries with the same label are one in the legend, whatever their panels."""

    line: Any
    label: str
    seeds: int | None = None
    remark: str = ""


Drawing = Callable[[Axes, str], tuple[list[Entry], list[str]]]
"""Fills the panel with that title. Gives its entries, and the facts that a reader needs: a figure
will be copied without its caption."""


class Styles(dict[str, int]):
    """By label, so that a variant looks the same in every panel and figure of a report."""

    def of(self, label: str, learns: bool = True) -> dict[str, Any]:
        index = self.setdefault(label, len(self))
        round_, colour = divmod(index, len(COLOURS))
        return {
            "color": COLOURS[colour],
            "linestyle": _DASHES[(round_ + (0 if learns else 2)) % len(_DASHES)],
            "linewidth": 1.5 if learns else 1.2,
        }


def name_of_x(metric: str, runs: Iterable[Any]) -> str:
    """A run on data alone counts its updates as steps."""
    kinds = {run.is_offline for run in runs if run.learns} if metric == "global_step" else set()
    if True not in kinds:
        return axis_name(metric)
    return "Updates" if len(kinds) == 1 else "Environment steps (updates, for runs on data alone)"


def axis_name(metric: str) -> str:
    own, _, scenario = metric.partition("/") if metric.startswith("eval_") else (metric, "", "")
    name = _AXIS_NAMES.get(own, own.replace("_", " ").capitalize())
    return f"{name} ({scenario})" if scenario else name


@contextmanager
def styled_figure() -> Iterator[Figure]:
    with _style():
        yield Figure(layout="constrained")


@contextmanager
def _style() -> Iterator[None]:
    log = logging.getLogger("matplotlib.font_manager")
    level = log.level
    log.setLevel(logging.ERROR)  # it remarks on each font whose weight is not quite normal
    try:
        with matplotlib.rc_context(_STYLE):
            yield
    finally:
        log.setLevel(level)


def saved(figure: Figure, name: str, caption: str) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    with _style():
        advice = advice_for_figure(_set_fonts(figure))
        # The PDF first: its lines of text may be the taller, so its layout fits both.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        figure.set_layout_engine("none")  # laying out is most of the work, and it is done
        figure.savefig(png, format="png", dpi=250 if len(figure.axes) <= 12 else 120)
    return Picture(name, png.getvalue(), pdf.getvalue(), caption, figure.get_figwidth(), advice)


def _set_fonts(artist: Figure | Legend) -> list[str]:
    """Returns its texts, as they will be drawn."""
    texts = {text: drawable(text.get_text()) for text in artist.findobj(Text)}
    families = families_for(texts.values())
    for text, letters in texts.items():
        text.set(text=letters, fontfamily=families)
    return list(texts.values())


def draw_panels(titles: Sequence[str], draw: Drawing, columns: int = 0) -> Figure:
    """The panels have the same axes, so only the outer ones name them."""
    usual = 2 if len(titles) == 4 else max(min(len(titles), 3 if len(titles) <= 12 else 5), 1)
    columns = columns or usual
    rows = max(math.ceil(len(titles) / columns), 1)
    width, height = _PANEL_INCHES if len(titles) > 1 else _LONE_PANEL_INCHES
    entries, facts = list[Entry](), list[str]()
    with styled_figure() as figure:
        for place, title in enumerate(titles):
            axes = figure.add_subplot(rows, columns, place + 1)
            lines = _lines(title, round(8.5 * width), max_lines=3, placeholder="...")
            axes.set_title("\n".join(lines), fontsize=10)
            own_entries, own_facts = draw(axes, title)
            entries, facts = entries + own_entries, facts + own_facts
            if len(bands := axes.findobj(PolyCollection)) > _MOST_STRONG_BANDS:
                for band in bands:  # together they would hide the lines
                    band.set_alpha(0.11)
            if place % columns:
                axes.set_ylabel("")
            if place + columns < len(titles):
                axes.set_xlabel("")
        if not titles:
            figure.text(0.5, 0.5, "No run has been evaluated yet.", ha="center")
        figure.set_size_inches(width * columns, height * rows)
        figure.align_ylabels()
        if entries:
            _add_legend(figure, entries, " ".join(dict.fromkeys(filter(None, facts))))
        _set_fonts(figure)
    return figure


def draw_seeds(
    axes: Axes,
    places: Any,
    values: np.ndarray,
    band: Band,
    style: dict[str, Any],
    as_points: bool = False,
) -> Any:
    """The line of the mean of `values`, [seeds, places], with its band."""
    bounds = _bounds(values, band) if len(values) > 1 and band != "seeds" else ()
    as_points = as_points or len(places) == 1
    line = draw_curve(axes, Curve(places, values.mean(axis=0), *bounds), style, as_points)
    if len(values) > 1 and band == "seeds":
        thin: Any = {"linewidth": 0.6, "markersize": 2.5, "alpha": 0.35}
        axes.plot(places, values.T, **(_as_points(style) if as_points else style) | thin)
    return line


def draw_level(
    axes: Axes, scores: np.ndarray, end: float, band: Band, style: dict[str, Any]
) -> Any:
    """Its spread is a bar near its end, since a band would lie over every curve."""
    values, is_a_bar = np.c_[scores, scores], len(scores) > 1 and band != "seeds"
    if is_a_bar:
        place = end * (0.99 - 0.015 * len(axes.findobj(LineCollection)))
        axes.vlines(place, *_bounds(scores, band), color=style["color"], linewidth=1.2)
        values = values.mean(axis=0, keepdims=True)
    # One that lies on another starts later, so that the other shows between its dashes.
    alike = sum(np.array_equal(line.get_ydata(), values.mean(axis=0)) for line in axes.lines)
    return draw_seeds(axes, np.array([0.025 * alike * end, end]), values, band, style)


def draw_curve(
    axes: Axes, curve: Curve, style: dict[str, Any], as_points: bool = False, steps: bool = False
) -> Any:
    options = (
        _as_points(style) if as_points else style | ({"drawstyle": "steps-post"} if steps else {})
    )
    (line,) = axes.plot(curve.places, curve.values, zorder=3, **options)
    if curve.low is None or curve.high is None:
        return line
    places, low, high = curve.places, curve.low, curve.high
    if as_points:
        axes.vlines(places, low, high, color=style["color"], alpha=0.5)
    else:
        step: Any = "post" if steps else None
        axes.fill_between(
            places, low, high, step=step, color=style["color"], alpha=0.16, linewidth=0
        )
    return line


def _as_points(style: dict[str, Any]) -> dict[str, Any]:
    return style | {"marker": _MARKERS[_DASHES.index(style["linestyle"])], "linestyle": ""}


def count_from_zero(axes: Axes, end: float) -> None:
    """For a horizontal axis of steps, seconds or updates."""
    axes.set_xlim(0, end)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def follow_the_data(axes: Axes, values: Sequence[np.ndarray]) -> None:
    """With few seeds a band is far wider than anything measured, and would squeeze the curves."""
    numbers = np.concatenate([[], *map(np.ravel, values)])
    if len(numbers) and (margin := 0.08 * np.ptp(numbers)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, numbers.min() - margin), min(high, numbers.max() + margin))


def _bounds(values: np.ndarray, band: Band) -> tuple[np.ndarray, np.ndarray]:
    if band == "range":
        return values.min(axis=0), values.max(axis=0)
    deviation = values.std(axis=0, ddof=1)
    margin = {"ci": t_margin(values), "std": deviation, "stderr": deviation / len(values) ** 0.5}
    return values.mean(axis=0) - margin[band], values.mean(axis=0) + margin[band]


def _add_legend(figure: Figure, entries: list[Entry], facts: str) -> None:
    """Below the panels, in as many columns as fit, or if long, beside a lone one. It adds room."""
    alike: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.seeds is None):
        alike[entry.label].append(entry)
    width, height = figure.get_size_inches()
    if (
        len(alike) > 3
        and len(counts := {entry.seeds for entry in entries} - {None}) == 1
        and all(counts)
    ):
        facts = f"{_seeds([*counts])} each. {facts}".rstrip()
        alike = {k: [e._replace(seeds=None) for e in own] for k, own in alike.items()}

    def add(place: Any, columns: int = 1, inches: float = 0) -> tuple[Legend, np.ndarray]:
        """With the facts wrapped to `inches`, if given. Also returns its size in inches."""
        legend = figure.legend(
            [max((e.line for e in own), key=_has_dashes) for own in alike.values()],
            ["?"] * len(alike),  # older Matplotlibs drop a label that begins with _
            title="\n".join(_lines(facts, round(16 * inches))) or None if inches else None,
            loc=place,
            ncols=columns,
        )
        legend.get_title().set(multialignment="center", color="0.3")
        for text, own in zip(legend.get_texts(), alike.values(), strict=True):
            text.set_text(_wrapped(_label_of(own)))
        _set_fonts(legend)
        return legend, np.divide(legend.get_window_extent().size, figure.dpi)

    trial, (column_width, _) = add("lower center")
    trial.remove()
    rows = math.ceil(len(alike) / max(width // column_width, 1))
    if len(figure.axes) == 1 and rows > _MOST_ROWS_BELOW:
        _, size = add("outside right center", inches=max(column_width, 2))
        width, height = width + size[0], max(height, size[1] + _LEGEND_GAP_INCHES)
    else:
        _, size = add("outside lower center", math.ceil(len(alike) / rows), width)
        height += size[1] + _LEGEND_GAP_INCHES
    figure.set_size_inches(width, height)


def _has_dashes(line: Any) -> bool:
    return line.get_linestyle() != "None"


def _label_of(entries: list[Entry]) -> str:
    label = entries[0].label
    if counts := [entry.seeds for entry in entries if entry.seeds is not None]:
        label += f", {_seeds(counts)}"
    remarks = ", ".join(dict.fromkeys(entry.remark for entry in entries if entry.remark))
    return f"{label} ({remarks})" if remarks else label


def _seeds(counts: list[Any]) -> str:
    span = " to ".join(map(str, sorted({min(counts), max(counts)})))
    text = "no finished seed" if span == "0" else f"{span} seed{'s' * (span != '1')}"
    return text.replace(" ", "\N{NO-BREAK SPACE}")


def _lines(text: str, width: int, **options: Any) -> list[str]:
    """A Chinese letter is as wide as two of ours."""
    text = drawable(" ".join(text.splitlines()).expandtabs(1))
    return textwrap.wrap(text, width * max(len(text), 1) // max(cell_len(text), 1), **options)


def _wrapped(label: str) -> str:
    """A very long label loses its middle: the number of seeds is at its end."""
    lines = _lines(label, _LEGEND_CHARACTERS, break_on_hyphens=False)
    return "\n".join(lines if len(lines) <= 5 else [*lines[:3], "...", lines[-1]])
